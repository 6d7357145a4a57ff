//! Weighs the evidence of one hold. Where two threads fit about as well, it names neither.

use super::named::Named;
use super::waiter::Waiter;
use crate::record::Cause;
use crate::watch::sampler::holder::{Hold, Lock, LockKind, Mention, Motion};

/// By how many points a likely holder must lead every other suspect.
const MARGIN: u32 = 2;
/// A hold must have been followed for this many seconds before it is called a deadlock, or a task's.
const SETTLED: f64 = 0.15;
/// How many threads a deadlock lists.
const MAX_MEMBERS: usize = 8;

pub enum Verdict<'a> {
    Unknown,
    /// This thread held the lock, and whether that is proved.
    Thread(&'a Named<'a>, bool),
    /// No thread did, so a suspended task must have.
    Task,
    Deadlock(Deadlock<'a>),
}

pub struct Deadlock<'a> {
    pub kind: DeadlockKind,
    /// Each thread, and whether it is proved to hold what the one before it waits for.
    pub members: Vec<(&'a Named<'a>, bool)>,
    /// Which of them keeps the stalled thread waiting, if another does and it is known.
    pub holder: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeadlockKind {
    Twice,
    SecondRead,
    Order,
    Join,
}

pub fn weigh<'a>(hold: &Hold, suspects: &'a [Named<'a>], waiter: &Waiter) -> Verdict<'a> {
    if !hold.is_over {
        return while_held(hold, suspects, waiter);
    }
    match owner(&hold.lock, suspects) {
        Some(owner) => Verdict::Thread(owner, true),
        None => after_release(hold, suspects, waiter),
    }
}

fn owner<'a>(lock: &Lock, suspects: &'a [Named<'a>]) -> Option<&'a Named<'a>> {
    suspects.iter().find(|it| lock.owner.is_some_and(|owner| owner.0 == it.seen.tid))
}

fn points_for(mention: Mention) -> u32 {
    match mention {
        Mention::None => 0,
        Mention::Nearby => 1,
        Mention::Shared => 2,
        Mention::InCode => 5,
        Mention::Exact => 7,
    }
}

/// The suspect that leads all others by the margin.
fn leader<'a>(
    suspects: &[&'a Named<'a>],
    points: impl Fn(&Named<'_>) -> u32,
) -> Option<&'a Named<'a>> {
    let best = *suspects.iter().max_by_key(|it| points(it))?;
    let rivals = suspects.iter().filter(|it| points(it) + MARGIN > points(best));
    (rivals.count() == 1).then_some(best)
}

/// `suspects` are those that ran as the lock was released, other than its waiters.
fn after_release<'a>(hold: &Hold, suspects: &'a [Named<'a>], waiter: &Waiter) -> Verdict<'a> {
    let mention = |it: &Named<'_>| it.seen.mention(&hold.lock);
    let points = |it: &Named<'_>| {
        let for_timing = match it.seen.motion {
            // Another thread woke it, which may well have been the waiter as it went on.
            Motion::Still if it.cause() == Some(Cause::Lock) => 1,
            Motion::Still => 3,
            Motion::Stopped => 2,
            _ => 0,
        };
        points_for(mention(it)) + if hold.may_have_timed_out { 0 } else { for_timing }
    };
    let runs_tasks = |it: &Named<'_>| it.seen.motion == Motion::BetweenHandlers;
    let by_task = match waiter.has_locked_itself && waiter.may_be_held_by_task {
        true => Verdict::Task,
        false => Verdict::Unknown,
    };
    // A library's thread that ends a wait, such as a blocking client's, is no line to fix.
    let is_blameable =
        |it: &Named<'_>| !runs_tasks(it) && (!it.is_foreign() || mention(it) == Mention::Exact);
    let is_sure = hold.is_exhaustive && !hold.may_have_timed_out;
    // A thread that gave no stack may have been a worker between two tasks.
    let is_placed = |it: &Named<'_>| it.cause().is_some() || mention(it) > Mention::None;

    let writers: Vec<_> = suspects.iter().filter(|it| it.seen.wrote).collect();
    let releasers: Vec<_> = writers.iter().copied().filter(|it| it.seen.wrote_at_end).collect();
    // Every release writes to the lock. So if one thread wrote, and no other could have unseen, that
    // one released it.
    let is_covered = is_sure && suspects.iter().all(|it| it.seen.had_breakpoint);
    if let ([only], [_], true) = (&writers[..], &releasers[..], is_covered) {
        // A lone write with nothing else to it may be a new waiter's, as a stop wakes the others.
        // Or it may be a task's, on a worker that ran many others during the wait.
        let is_proved = !waiter.is_on_lock || (points(only) > MARGIN && is_placed(only));
        return match is_blameable(only) || (waiter.is_on_lock && !runs_tasks(only)) {
            true => Verdict::Thread(only, is_proved),
            false if runs_tasks(only) => by_task,
            false => Verdict::Unknown,
        };
    }
    // A thread that a breakpoint never saw write is cleared.
    let possible = suspects.iter().filter(|it| it.seen.wrote || !it.seen.had_breakpoint);
    let (possible, others): (Vec<_>, Vec<_>) = possible.partition(|it| is_blameable(it));
    let with_write = |it: &Named<'_>| {
        points(it) + 4 * u32::from(it.seen.wrote) + 4 * u32::from(it.seen.wrote_at_end)
    };
    let Some(best) = leader(&possible, with_write) else {
        let is_tasks = possible.is_empty() && is_sure && others.iter().any(|it| runs_tasks(it));
        return if is_tasks { by_task } else { Verdict::Unknown };
    };
    // With no sign of the lock on it, a thread is named only for want of any other explanation.
    let has_alternative = match waiter.is_on_lock {
        true => waiter.may_be_held_by_task && others.iter().any(|it| runs_tasks(it)),
        false => others.iter().any(|it| it.cause() != Some(Cause::Lock)),
    };
    let has_unseen_rival =
        possible.iter().any(|it| it.cause().is_none() && it.seen.tid != best.seen.tid);
    let needed = match (is_sure && !has_unseen_rival, has_alternative) {
        (true, false) if best.cause() == Some(Cause::Lock) => MARGIN,
        (true, false) => 0,
        (true, true) if waiter.is_on_lock => 3,
        _ => 5,
    };
    if with_write(best) >= needed { Verdict::Thread(best, false) } else { Verdict::Unknown }
}

/// Who holds a lock that has not been released.
enum Held<'a> {
    By(&'a Named<'a>, bool),
    ByNoOtherThread,
    Unclear,
}

fn holder_of<'a>(lock: &Lock, is_lock: bool, suspects: &'a [Named<'a>]) -> Held<'a> {
    if let Some(owner) = owner(lock, suspects) {
        return Held::By(owner, true);
    }
    if !is_lock {
        return Held::Unclear;
    }
    let mention = |it: &Named<'_>| it.seen.mention(lock);
    let is_busy = |it: &&Named<'_>| {
        it.seen.motion != Motion::BetweenHandlers
            && !it.seen.is_waiter_of(lock)
            && !it.is_in_block_on()
    };
    // A thread that computes may be anywhere in its work. One that is blocked shows all that it has.
    let may_hold = |it: &&Named<'_>| match it.cause() {
        _ if mention(it) >= Mention::InCode => true,
        _ if it.is_foreign() => false,
        None | Some(Cause::Cpu) => true,
        Some(Cause::Lock) => it.is_on_lock() && mention(it) >= Mention::Shared,
        Some(_) => mention(it) > Mention::None,
    };
    let possible: Vec<_> = suspects.iter().filter(is_busy).filter(may_hold).collect();
    // Many a thread sleeps, or makes short calls, with an `Arc` of what it will lock later.
    let least = |it: &Named<'_>| match it.cause() {
        Some(Cause::Sleep) => Mention::InCode,
        Some(cause) if cause != Cause::Cpu && it.seen.motion == Motion::Restless => Mention::InCode,
        _ => Mention::Shared,
    };
    match leader(&possible, |it| points_for(mention(it))) {
        Some(best) if mention(best) >= least(best) => Held::By(best, false),
        _ if possible.is_empty() => Held::ByNoOtherThread,
        _ => Held::Unclear,
    }
}

fn while_held<'a>(hold: &Hold, suspects: &'a [Named<'a>], waiter: &Waiter) -> Verdict<'a> {
    let me = suspects.iter().find(|it| it.seen.tid == waiter.tid);
    let is_settled = hold.seconds >= SETTLED && hold.lock.deadline.is_none();
    match holder_of(&hold.lock, waiter.is_on_lock, suspects) {
        Held::By(holder, certain) => {
            let cycle = me.filter(|_| is_settled).and_then(|me| cycle_from(me, suspects));
            cycle.map_or(Verdict::Thread(holder, certain), Verdict::Deadlock)
        }
        Held::ByNoOtherThread if is_settled && hold.is_exhaustive => {
            let is_in_future = |it: &Named<'_>| {
                it.is_in_block_on() && it.seen.mention(&hold.lock) == Mention::Exact
            };
            let may_be_task = waiter.may_be_held_by_task || suspects.iter().any(is_in_future);
            let waiters: Vec<_> =
                suspects.iter().filter(|it| it.seen.is_waiter_of(&hold.lock)).collect();
            match second_read(&waiters, waiter.tid) {
                Some(deadlock) => Verdict::Deadlock(deadlock),
                None if !waiter.has_locked_itself => Verdict::Unknown,
                None if may_be_task => Verdict::Task,
                None => {
                    locked_twice(&waiters, waiter.tid).map_or(Verdict::Unknown, Verdict::Deadlock)
                }
            }
        }
        _ => Verdict::Unknown,
    }
}

/// Follows each thread to the holder of what it waits for, until one comes up again. The first
/// thread may be only a victim of the deadlock that it leads to.
fn cycle_from<'a>(first: &'a Named<'a>, suspects: &'a [Named<'a>]) -> Option<Deadlock<'a>> {
    let mut members = vec![(first, true)];
    while members.len() <= MAX_MEMBERS {
        let last = members[members.len() - 1].0;
        let lock = last.seen.waits_for.filter(|lock| lock.deadline.is_none())?;
        let Held::By(next, certain) = holder_of(&lock, last.is_on_lock(), suspects) else {
            return None;
        };
        if next.seen.motion != Motion::Still {
            return None;
        }
        let Some(start) = members.iter().position(|it| it.0.seen.tid == next.seen.tid) else {
            members.push((next, certain));
            continue;
        };
        members[start].1 &= certain;
        let kind = match &members[start..] {
            [_] => DeadlockKind::Twice,
            cycle if cycle.iter().all(|it| it.0.is_on_lock()) => DeadlockKind::Order,
            _ => DeadlockKind::Join,
        };
        return Some(Deadlock { kind, holder: (members.len() > 1).then_some(1), members });
    }
    None
}

/// A writer waits for a reader, and no reader is anywhere but in the queue behind that writer.
fn second_read<'a>(waiters: &[&'a Named<'a>], tid: i32) -> Option<Deadlock<'a>> {
    let awaits_readers =
        |it: &&&Named<'_>| it.seen.waits_for.is_some_and(|it| it.kind == LockKind::HeldByReaders);
    let writer = *waiters.iter().find(awaits_readers)?;
    let readers = waiters.iter().copied().filter(|it| !it.is_writer()).take(MAX_MEMBERS - 1);
    let members: Vec<_> = readers.chain([writer]).map(|it| (it, false)).collect();
    let holder = (members.len() == 2 && members[0].0.seen.tid != tid).then_some(0);
    (members.len() > 1).then_some(Deadlock { kind: DeadlockKind::SecondRead, members, holder })
}

/// One of the waiters holds the lock. If there are several, nothing says which.
fn locked_twice<'a>(waiters: &[&'a Named<'a>], tid: i32) -> Option<Deadlock<'a>> {
    let members: Vec<_> = waiters.iter().take(MAX_MEMBERS).map(|&it| (it, false)).collect();
    let has_waiter = waiters.iter().any(|it| it.seen.tid == tid);
    has_waiter.then_some(Deadlock { kind: DeadlockKind::Twice, members, holder: None })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Stack;
    use crate::watch::sampler::holder::Suspect;

    const LOCK: Lock = Lock { address: 64, kind: LockKind::Held, owner: None, deadline: None };

    /// A thread that ran as the lock was released.
    fn suspect(tid: i32, motion: Motion, mention: Mention) -> Suspect {
        let mentions = vec![(LOCK.address, mention)];
        Suspect { tid, motion, mentions, ran_at_end: true, ..Suspect::default() }
    }

    fn with_breakpoint(wrote: bool, suspect: Suspect) -> Suspect {
        Suspect { had_breakpoint: true, wrote, wrote_at_end: wrote, ..suspect }
    }

    fn released(suspects: &[Suspect]) -> Hold {
        let suspects = suspects.to_vec();
        Hold { lock: LOCK, is_over: true, is_exhaustive: true, suspects, ..Hold::default() }
    }

    fn verdict(hold: Hold) -> String {
        let name = |it| Named::new((it, &[]), |_| Stack::default());
        let suspects: Vec<_> = hold.suspects.iter().map(name).collect();
        let waiter =
            Waiter { tid: 0, is_on_lock: true, has_locked_itself: true, may_be_held_by_task: true };
        match weigh(&hold, &suspects, &waiter) {
            Verdict::Thread(it, true) => format!("certainly {}", it.seen.tid),
            Verdict::Thread(it, false) => format!("likely {}", it.seen.tid),
            Verdict::Task => "a task".to_owned(),
            Verdict::Deadlock(_) => "a deadlock".to_owned(),
            Verdict::Unknown => "unknown".to_owned(),
        }
    }

    #[test]
    fn only_the_one_write_that_nothing_else_could_explain_is_proof() {
        let holder = with_breakpoint(true, suspect(1, Motion::Still, Mention::Exact));
        let other = suspect(2, Motion::Restless, Mention::None);
        let beside = |other| released(&[holder.clone(), other]);
        let alone = || beside(with_breakpoint(false, other.clone()));
        assert_eq!(verdict(alone()), "certainly 1");
        let unseen = with_breakpoint(true, suspect(1, Motion::Still, Mention::None));
        assert_eq!(verdict(released(&[unseen])), "likely 1");
        // A new waiter writes too, and a thread with no breakpoint may have.
        assert_eq!(verdict(beside(with_breakpoint(true, other.clone()))), "likely 1");
        assert_eq!(verdict(beside(other.clone())), "likely 1");
        assert_eq!(verdict(Hold { is_exhaustive: false, ..alone() }), "likely 1");
        assert_eq!(verdict(Hold { may_have_timed_out: true, ..alone() }), "likely 1");
    }

    #[test]
    fn a_thread_that_never_wrote_is_cleared_however_well_it_fits() {
        let fitting = suspect(1, Motion::Still, Mention::Exact);
        assert_eq!(verdict(released(std::slice::from_ref(&fitting))), "likely 1");
        assert_eq!(verdict(released(&[with_breakpoint(false, fitting)])), "unknown");
    }

    #[test]
    fn of_two_threads_that_fit_as_well_neither_is_named() {
        let twins = |mention| {
            released(&[
                suspect(1, Motion::Running, mention),
                suspect(2, Motion::Running, Mention::Nearby),
            ])
        };
        assert_eq!(verdict(twins(Mention::Nearby)), "unknown");
        assert_eq!(verdict(twins(Mention::Exact)), "likely 1");
    }

    #[test]
    fn timing_alone_counts_only_if_every_thread_was_followed_and_the_wait_did_not_time_out() {
        let hold = || released(&[suspect(1, Motion::Still, Mention::None)]);
        assert_eq!(verdict(hold()), "likely 1");
        assert_eq!(verdict(Hold { is_exhaustive: false, ..hold() }), "unknown");
        assert_eq!(verdict(Hold { may_have_timed_out: true, ..hold() }), "unknown");
    }

    #[test]
    fn a_worker_that_was_idle_released_it_for_a_task() {
        let worker = suspect(1, Motion::BetweenHandlers, Mention::Exact);
        assert_eq!(verdict(released(&[with_breakpoint(true, worker.clone())])), "a task");
        assert_eq!(verdict(released(std::slice::from_ref(&worker))), "a task");
        assert_eq!(
            verdict(released(&[worker, suspect(2, Motion::Still, Mention::Exact)])),
            "likely 2"
        );
    }
}

//! Says who held the lock that a stall waited for, and what to do about that.
//!
//! [`named`] gives the suspects their lines, [`verdict`] weighs the evidence, and [`advice`] has
//! the words.

mod advice;
mod named;
mod verdict;
mod waiter;

use std::collections::BTreeMap;

pub use waiter::review_holder;

use crate::record::{Holder, Site, Stack, Stall};
use crate::target::unwind::RawStack;
use crate::watch::sampler::holder::{AwaitedHold, Evidence, LockKind};
use named::Named;
use verdict::Verdict;
use waiter::Waiter;

/// What one thread, or with no holder a suspended task, has made a stall wait.
#[derive(Default)]
struct Share {
    holder: Option<Holder>,
    waiter: Waiter,
    seconds: f64,
    holds: usize,
}

fn holds(evidence: &Evidence) -> impl Iterator<Item = &AwaitedHold> {
    evidence.past.iter().chain(&evidence.current)
}

/// The stacks that [`add_holder`] will want named.
pub fn stacks_to_name(evidence: &Evidence) -> impl Iterator<Item = &RawStack> {
    let suspects = holds(evidence).flat_map(|it| named::relevant(&it.hold));
    let of_suspects = suspects.flat_map(|(_, places)| places).map(|place| &*place.stack);
    of_suspects.chain(holds(evidence).map(|it| &*it.stack))
}

/// Whether a wait with this stack may be the one at the stall's site. A handler can wait for several
/// things in turn.
fn is_at_site(stack: &Stack, site: Option<&Site>) -> bool {
    let is_site = |site: &Site| {
        stack.frames.iter().any(|frame| (&frame.file, frame.line) == (&site.file, site.line))
    };
    stack.truncated || stack.frames.is_empty() || site.is_none_or(is_site)
}

/// Adds to a lock stall its holder or its deadlock, and better advice if that gives any.
///
/// `stacks` are the stall's own, and `tid` is its thread's. `moves_tasks` says that the thread runs
/// only tasks that can move to another, which therefore keep no ordinary guard across an await.
pub fn add_holder(
    stall: &mut Stall,
    stacks: &[Stack],
    (tid, moves_tasks): (i32, bool),
    evidence: &Evidence,
    name: impl Fn(&RawStack) -> Stack,
) {
    let mut shares = BTreeMap::new();
    let at_site = holds(evidence).filter(|it| is_at_site(&name(&it.stack), stall.site.as_ref()));
    for &AwaitedHold { ref hold, seconds, .. } in Vec::from_iter(at_site) {
        let suspects: Vec<_> = named::relevant(hold).map(|it| Named::new(it, &name)).collect();
        let is_signal = hold.lock.kind == LockKind::Signal;
        let waiter = Waiter::new(tid, moves_tasks || stall.pool.is_some(), stacks, is_signal);
        let holder = match verdict::weigh(hold, &suspects, &waiter) {
            Verdict::Unknown => continue,
            Verdict::Thread(suspect, certain) => Some(suspect.holder(certain, !waiter.is_on_lock)),
            Verdict::Task => None,
            Verdict::Deadlock(_) if !stall.ongoing => continue,
            Verdict::Deadlock(deadlock) => {
                let members = deadlock.members.iter().map(|(suspect, certain)| Holder {
                    doing: Some(advice::waiting(suspect, deadlock.kind).to_owned()),
                    ..suspect.holder(*certain, false)
                });
                stall.deadlock = members.collect();
                let holder = deadlock.holder.map(|index| stall.deadlock[index].clone());
                stall.holder = holder.map(|it| Holder { awaited: !waiter.is_on_lock, ..it });
                stall.fix = advice::for_deadlock(deadlock.kind).to_owned();
                return;
            }
        };
        let key = holder.as_ref().map(|holder| holder.tid);
        let share = shares.entry(key).or_insert(Share { waiter, ..Share::default() });
        (share.seconds, share.holds) = (share.seconds + seconds, share.holds + 1);
        // The longest hold comes first, and gives the line if it has a stack.
        share.holder = share.holder.take().filter(|it| !it.stack.frames.is_empty()).or(holder);
    }
    // Where the lock passed through many hands, no one of them is to blame. But one thread that
    // takes it back again and again has most of the holds that are kept.
    let all = evidence.seconds + evidence.current.as_ref().map_or(0.0, |it| it.seconds);
    let kept: f64 = holds(evidence).map(|it| it.seconds).sum();
    let is_main = |it: &Share| it.seconds * 3.0 >= all || (it.holds > 2 && it.seconds * 2.0 > kept);
    let longest = shares.into_values().max_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let Some(Share { holder, waiter, .. }) = longest.filter(is_main) else { return };
    let fix = match &holder {
        Some(holder) => advice::for_holder(holder),
        None => Some(advice::for_task(stall.ongoing)),
    };
    // Where a library took the lock, the application has no critical section to change.
    if let Some(fix) = fix.filter(|_| waiter.has_locked_itself) {
        stall.fix = fix.to_owned();
    }
    (stall.held_by_task, stall.holder) = (holder.is_none(), holder);
}

//! Rules out the stalls of a thread that was not working for its scheduler.
//!
//! A scheduler such as tokio does not say when a thread stops working for it. A thread that has
//! handed its work over, or has returned to its caller, looks stuck until its stack is read.

use std::collections::HashSet;

use crate::heartbeat::Activity;
use crate::heartbeat::scheduler::{FrameName, Scheduler, StackContext};
use crate::record::Stack;
use crate::sys::clock::Stamp;
use crate::watch::episode::{Update, is_one_call, seconds_in};

/// A scheduler drops all its tasks in one turn. Unless one call is proved to have blocked, that turn
/// is no stall until it has lasted this many seconds.
const SLOW_SHUTDOWN: f64 = 1.0;

#[derive(Default)]
pub struct StallFilter {
    /// The stalls that were ruled out, and that the watchdog still takes to be going on.
    ruled_out: HashSet<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// No stack speaks against the stall.
    Confirmed,
    /// It is too early to tell, so this update is passed over.
    Undecided,
    /// The thread has left its scheduler. The update now holds only the stall that came before.
    Shortened,
    /// The thread has left its scheduler, and what came before was no stall.
    RuledOut,
}

impl StallFilter {
    /// `stacks` are the update's samples with their names. Those taken outside the scheduler are
    /// removed from both.
    pub fn check(
        &mut self,
        scheduler: &dyn Scheduler,
        update: &mut Update,
        stacks: &mut Vec<Stack>,
    ) -> Verdict {
        if self.ruled_out.contains(&update.id) {
            self.ruled_out.retain(|&id| id != update.id || update.is_ongoing);
            return Verdict::RuledOut;
        }
        let is_named = update.activity() != Some(Activity::UNNAMED);
        let contexts: Vec<_> = stacks.iter_mut().map(|stack| locate(scheduler, stack)).collect();
        let scheduled: Vec<_> = contexts.iter().map(|&it| is_scheduled(it, is_named)).collect();
        if !is_named && may_be_ordinary_shutdown(scheduler, update, &contexts) {
            return if update.is_ongoing { Verdict::Undecided } else { Verdict::RuledOut };
        }
        if !scheduled.contains(&Some(false)) {
            let is_inside = is_named
                || !scheduler.borrows_thread()
                || scheduled.contains(&Some(true))
                || scheduler.shutdown_began().is_some_and(|began| began <= update.start);
            // This may be the caller's own work, which must never be taken for a proved hang.
            if !is_inside {
                drop_proof(update);
            }
            return Verdict::Confirmed;
        }
        if std::mem::take(&mut update.is_ongoing) {
            self.ruled_out.insert(update.id);
        }
        let [mut for_samples, mut for_stacks] = [scheduled.iter(), scheduled.iter()];
        update.samples.retain(|_| for_samples.next() == Some(&Some(true)));
        stacks.retain(|_| for_stacks.next() == Some(&Some(true)));
        shorten_to_samples(update);
        let is_stall = update.duration > update.limits.threshold.seconds();
        if is_stall { Verdict::Shortened } else { Verdict::RuledOut }
    }

    /// Forgets a stall whose last update will never come.
    pub fn forget(&mut self, id: u64) {
        self.ruled_out.remove(&id);
    }
}

/// Where the stack stands, or None if it cannot tell. Inside the scheduler, `handler_frames` is cut
/// to leave out the scheduler's callers.
fn locate(scheduler: &dyn Scheduler, stack: &mut Stack) -> Option<StackContext> {
    let names = stack.frames.iter().map(|frame| FrameName {
        function: frame.function.as_deref().unwrap_or_default(),
        file: frame.file.as_deref().unwrap_or_default(),
    });
    let names: Vec<_> = names.collect();
    let is_legible = !stack.truncated && names.iter().any(|name| name.function.contains("::"));
    let context = scheduler.locate(&names);
    if let StackContext::Scheduled(frames) | StackContext::ShuttingDown(frames) = context {
        stack.handler_frames = frames;
    }
    (is_legible || context != StackContext::Outside).then_some(context)
}

/// Whether a stack shows work for the scheduler, or None if it cannot tell.
fn is_scheduled(context: Option<StackContext>, is_named: bool) -> Option<bool> {
    match context? {
        StackContext::Scheduled(_) | StackContext::ShuttingDown(_) => Some(true),
        StackContext::HandedOver => Some(false),
        // A named future is surely being polled, by whatever executor.
        StackContext::Outside => (!is_named).then_some(false),
    }
}

/// Whether the turn looks like the dropping of many tasks, none of them slow.
fn may_be_ordinary_shutdown(
    scheduler: &dyn Scheduler,
    update: &Update,
    contexts: &[Option<StackContext>],
) -> bool {
    let (mut polling, mut dropping) = (0.0, 0.0);
    for (sample, context) in update.samples.iter().zip(contexts) {
        match context {
            Some(StackContext::Scheduled(_)) => polling += sample.seconds,
            Some(StackContext::ShuttingDown(_)) => dropping += sample.seconds,
            _ => {}
        }
    }
    // A turn is timed up to the last visit in it, so it may have gone on a little longer.
    let reaches =
        |began: Stamp| (began - update.start - update.limits.threshold).seconds() < update.duration;
    // A turn that computes and has no stack yet may be a shutdown that has not shown itself.
    let is_unplaced = update.is_ongoing
        && update.time.cpu > update.time.blocked
        && update.samples.iter().all(|it| it.stack.addresses.is_empty());
    let is_shutdown =
        dropping > 0.0 || is_unplaced || scheduler.shutdown_began().is_some_and(reaches);
    (is_shutdown && dropping >= polling)
        && update.duration < SLOW_SHUTDOWN
        && !is_one_call(update.in_long_calls, update.time)
}

/// Leaves an unnamed stall no more than suspected.
fn drop_proof(update: &mut Update) {
    (update.in_long_calls, update.limits.max_polls) = (0.0, None);
}

fn shorten_to_samples(update: &mut Update) {
    let time = &mut update.time;
    let before = time.cpu + time.blocked;
    [time.cpu, time.blocked] = [false, true].map(|blocked| seconds_in(&update.samples, blocked));
    let share = (time.cpu + time.blocked) / before.max(f64::MIN_POSITIVE);
    (time.run_queue, time.paused) = (time.run_queue * share, time.paused * share);
    update.duration *= share;
    // Any proof may have rested on the time that was cut.
    drop_proof(update);
}

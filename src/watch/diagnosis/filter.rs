//! Rules out the stalls of a thread that was not working for its scheduler.
//!
//! A scheduler such as tokio does not say when a thread stops working for it. A thread that has
//! handed its work over, or has returned to its caller, looks stuck until its stack is read.

use std::collections::HashSet;

use crate::heartbeat::Activity;
use crate::heartbeat::scheduler::{FrameName, Scheduler, StackContext};
use crate::record::Stack;
use crate::watch::episode::{Update, seconds_in};

#[derive(Default)]
pub struct StallFilter {
    /// The stalls that were ruled out, and that the watchdog still takes to be going on.
    ruled_out: HashSet<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// No stack speaks against the stall.
    Confirmed,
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
        let scheduled: Vec<_> =
            stacks.iter_mut().map(|stack| is_scheduled(scheduler, stack, is_named)).collect();
        if !scheduled.contains(&Some(false)) {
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

/// Whether the stack shows work for the scheduler, or None if it cannot tell. If it does,
/// `handler_frames` is cut to leave out the scheduler's callers.
fn is_scheduled(scheduler: &dyn Scheduler, stack: &mut Stack, is_named: bool) -> Option<bool> {
    let names = stack.frames.iter().map(|frame| FrameName {
        function: frame.function.as_deref().unwrap_or_default(),
        file: frame.file.as_deref().unwrap_or_default(),
    });
    let names: Vec<_> = names.collect();
    let is_legible = !stack.truncated && names.iter().any(|name| name.function.contains("::"));
    match scheduler.locate(&names) {
        StackContext::Scheduled(handler_frames) => {
            stack.handler_frames = handler_frames;
            Some(true)
        }
        StackContext::HandedOver => Some(false),
        // A named future is surely being polled, by whatever executor.
        StackContext::Outside => (is_legible && !is_named).then_some(false),
    }
}

fn shorten_to_samples(update: &mut Update) {
    let time = &mut update.time;
    let before = time.cpu + time.blocked;
    [time.cpu, time.blocked] = [false, true].map(|blocked| seconds_in(&update.samples, blocked));
    let share = (time.cpu + time.blocked) / before.max(f64::MIN_POSITIVE);
    (time.run_queue, time.paused) = (time.run_queue * share, time.paused * share);
    update.duration *= share;
    // Any proof may have rested on the time that was cut.
    (update.in_long_calls, update.limits.max_polls) = (0.0, None);
}

//! Finds the waits for a CPU that a foreign worker makes outside any stall that is timed.
//!
//! A worker with no hooks does not say when it wakes, and a turn that ends while the watchdog has no
//! CPU either looks short. In both cases the thread's run-queue time still shows the wait.

use super::Reading;
use crate::heartbeat::reading::is_misreported_sleep;
use crate::heartbeat::{StallInterval, StallKind};
use crate::sys::clock::{Stamp, Ticks};

#[derive(Clone, Copy, Default)]
pub struct Delays {
    last: Option<Reading>,
    /// Time before this has been counted in a stall, or was not the worker's.
    counted_until: Stamp,
}

impl Delays {
    /// Takes in the next reading. The dispatch in progress began at `busy_since`, and any wait
    /// since then belongs to it.
    pub fn follow(
        &mut self,
        after: Reading,
        busy_since: Stamp,
        threshold: Ticks,
    ) -> Option<StallInterval> {
        if self.last.is_some_and(|last| after.at <= last.at) {
            return None;
        }
        let before = self.last.replace(after).filter(|_| !after.is_wake_up)?;
        let waited =
            Ticks::from(after.schedstat.run_queue.saturating_sub(before.schedstat.run_queue));
        let end = after.at.min(busy_since);
        // A wait is reported once it ends, so one that is longer than the interval began before it.
        let start = (end - waited).max(before.at).min(after.at - waited).max(self.counted_until);
        let is_real =
            !before.is_idle || !is_misreported_sleep(waited, after.at - before.at, threshold);
        let kind = StallKind::SchedulingDelay;
        (end - start > threshold && is_real).then_some(StallInterval { start, end, kind })
    }

    pub fn skip_until(&mut self, time: Stamp) {
        self.counted_until = self.counted_until.max(time);
    }

    /// Says that readings are missing. Many short waits in the gap would look like one long one.
    pub fn note_gap(&mut self) {
        self.last = None;
    }
}

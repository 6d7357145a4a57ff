//! A thread's readings of its own clocks, and what they say of a stall.
//!
//! A thread takes one at a checkpoint when [`OwnReading::is_stale`] says so. So every stall has
//! one at its end and one shortly before its start, whether or not the watchdog could run.

use std::time::Duration;

use crate::sys::clock::{Stamp, Ticks};
use crate::sys::procfs::Schedstat;
use crate::sys::thread::Switches;
use crate::sys::usage::Usage;

/// How many readings are published. They reach back to the start of a backlog that has just opened.
pub const KEPT_READINGS: u64 = 8;
pub(super) const WORDS: usize = 8;
/// An idle spell is short if this many fit in a threshold.
const SHORT_SPELLS_PER_THRESHOLD: u64 = 7;
/// A wait for a CPU that fills a whole idle spell is believed up to this length.
const MAX_WHOLE_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default)]
pub struct OwnReading {
    pub usage: Usage,
    /// How often the thread has stopped being idle, and for how long in all it has not been idle.
    pub wakes: u64,
    pub busy: Ticks,
    /// Whether it was taken on waking, so that the thread has judged the wait before it.
    pub is_wake_up: bool,
}

/// A dispatch's time by its thread's own readings. The rest of it was spent blocked, stopped, or
/// without a CPU that the hypervisor had taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OwnTime {
    pub cpu: Ticks,
    pub run_queue: Ticks,
    pub blocking: Blocking,
}

/// Whether a thread blocked during a stretch of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    RuledOut,
    Possible,
    Seen,
}

/// Linux 6.18 now and then reports a whole sleep as a wait for a CPU.
pub fn is_misreported_sleep(waited: Ticks, idle_for: Ticks, threshold: Ticks) -> bool {
    waited > MAX_WHOLE_WAIT.into() && idle_for - waited < threshold
}

impl OwnReading {
    /// Whether the next reading is due, at a checkpoint that comes `gap` after the last. It is due
    /// sooner after a long gap, which may hold a wait for a CPU that is not the next handler's.
    #[inline]
    pub(super) fn is_stale(&self, now: Stamp, gap: Ticks, threshold: Ticks) -> bool {
        let age = (now - self.usage.at).0;
        age >= threshold.0 / 2 || (age >= threshold.0 / 4 && gap.0 >= threshold.0 / 8)
    }

    /// The time of the dispatch that began at `start` and has ended with this reading.
    pub(super) fn own_time(&self, earlier: &Self, start: Stamp) -> OwnTime {
        let ([cpu, run_queue], length) = (self.since(earlier), self.usage.at - start);
        let run_queue = run_queue.min(length);
        let blocking = match self.usage.blocks_since(&earlier.usage) {
            0 => Blocking::RuledOut,
            // Each idle spell before the dispatch may have been a block.
            blocks if blocks <= self.wakes - earlier.wakes => Blocking::Possible,
            _ => Blocking::Seen,
        };
        // Earlier handlers are taken to have computed, unless this one can have done nothing else.
        let others = match blocking {
            Blocking::RuledOut => Ticks::ZERO,
            _ => self.busy - earlier.busy - length,
        };
        OwnTime { cpu: (cpu - others).min(length - run_queue), run_queue, blocking }
    }

    /// How long the thread waited for a CPU in the idle spell that has ended with this reading.
    pub(super) fn wake_up_delay(&self, earlier: &Self, idle_for: Ticks, threshold: Ticks) -> Ticks {
        let [cpu, run_queue] = self.since(earlier);
        let (busy, blocks) = (self.busy - earlier.busy, self.usage.blocks_since(&earlier.usage));
        // It may have woken and found nothing to do, as tokio's workers do. Each such wake-up may
        // have had a short wait of its own.
        let other_waits =
            blocks.saturating_sub(self.wakes - earlier.wakes).saturating_mul(threshold.0 / 4);
        let delay = (run_queue - (busy - cpu) - Ticks(other_waits)).min(idle_for);
        // A thread that computed while it was marked idle was not waiting for work.
        let is_elsewhere = (cpu - busy).0 > threshold.0 / 2;
        let is_misreported = blocks > 0 && is_misreported_sleep(delay, idle_for, threshold);
        if is_elsewhere || is_misreported { Ticks::ZERO } else { delay }
    }

    /// Whether the thread's idle spells since `earlier` were short on average, or there were none.
    pub(super) fn has_short_spells(&self, earlier: &Self, threshold: Ticks) -> bool {
        let idle = (self.usage.at - earlier.usage.at) - (self.busy - earlier.busy);
        let spells = (self.wakes - earlier.wakes).max(1);
        idle.0 < spells.saturating_mul(threshold.0 / SHORT_SPELLS_PER_THRESHOLD)
    }

    /// The CPU time and the run-queue time since `earlier`.
    fn since(&self, earlier: &Self) -> [Ticks; 2] {
        self.usage.time_since(&earlier.usage).map(Ticks::from)
    }

    pub(super) fn pack(&self) -> [u64; WORDS] {
        let Usage { at, cpu, schedstat, switches } = self.usage;
        let [cpu, run_queue] = [cpu, schedstat.run_queue].map(|time| time.as_nanos() as u64);
        let (wakes, busy, is_wake_up) = (self.wakes, self.busy.0, self.is_wake_up.into());
        [at.0, cpu, run_queue, schedstat.switches, switches.voluntary, wakes, busy, is_wake_up]
    }

    /// The count of involuntary switches is not published, and reads zero.
    pub(super) fn unpack(words: [u64; WORDS]) -> Self {
        let [at, cpu, run_queue, switches, voluntary, wakes, busy, is_wake_up] = words;
        let [cpu, run_queue] = [cpu, run_queue].map(Duration::from_nanos);
        let (schedstat, switches) =
            (Schedstat { run_queue, switches }, Switches { voluntary, involuntary: 0 });
        Self {
            usage: Usage { at: Stamp(at), cpu, schedstat, switches },
            wakes,
            busy: Ticks(busy),
            is_wake_up: is_wake_up != 0,
        }
    }
}

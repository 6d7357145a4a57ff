//! Where a thread's time went: on a CPU, blocked, or waiting for a CPU.
//!
//! The watchdog, the worker pools and `testing` all split time by the one rule in [`Split::of`].

use std::time::Duration;

use super::clock::Stamp;
use super::procfs::{Schedstat, ThreadFiles};
use super::thread::{self, Switches};

/// How often a reading is tried before one that a context switch has interrupted is accepted.
const MAX_TRIES: u32 = 4;
/// A reading that takes longer than this is taken to have been interrupted.
const MAX_READING_TIME: Duration = Duration::from_micros(100);

/// The parts of a stretch of one thread's time, in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Split {
    pub cpu: f64,
    pub blocked: f64,
    pub run_queue: f64,
}

impl Split {
    /// Splits `elapsed`, given the CPU time and the run-queue time that the kernel reports for it.
    ///
    /// The kernel has no clock for blocking, so that is what the other two leave over. If the
    /// thread never blocked, the remainder went to the hypervisor or to a wait that the kernel has
    /// not reported yet. Both are time spent waiting for a CPU.
    pub fn of(elapsed: f64, cpu: f64, run_queue: f64, has_blocked: bool) -> Self {
        let off_cpu = (elapsed - cpu).max(0.0);
        let blocked = if has_blocked { (off_cpu - run_queue).max(0.0) } else { 0.0 };
        Self { cpu, blocked, run_queue: off_cpu - blocked }
    }
}

/// The kernel's running totals for a thread, as that thread read them at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub at: Stamp,
    pub cpu: Duration,
    pub schedstat: Schedstat,
    pub switches: Switches,
}

impl Usage {
    /// Reads the calling thread's totals again. `files` are its own. A total that cannot be read
    /// keeps its value from `self`.
    ///
    /// Asking for a CPU clock is apt to end the thread's time slice. A reading with a switch in the
    /// middle would pass that wait for a CPU off as blocking, so it is taken again.
    pub fn read_again(&self, files: &ThreadFiles) -> Self {
        let mut retries = 1..MAX_TRIES;
        loop {
            let began = Stamp::now();
            let (cpu, switches) =
                (files.tid.cpu_time().unwrap_or(self.cpu), thread::own_switches());
            // A thread that has not left its CPU has not waited for one.
            let has_left = switches != self.switches || self.at == Stamp(0);
            let schedstat =
                has_left.then(|| files.schedstat().ok()).flatten().unwrap_or(self.schedstat);
            let at = Stamp::now();
            if at - began < MAX_READING_TIME.into() || retries.next().is_none() {
                return Self { at, cpu, schedstat, switches };
            }
        }
    }

    /// How often the thread has blocked since `earlier`.
    pub fn blocks_since(&self, earlier: &Self) -> u64 {
        self.switches.voluntary - earlier.switches.voluntary
    }

    /// The CPU time and the reported run-queue time since `earlier`.
    pub fn time_since(&self, earlier: &Self) -> [Duration; 2] {
        let run_queue = self.schedstat.run_queue.saturating_sub(earlier.schedstat.run_queue);
        [self.cpu.saturating_sub(earlier.cpu), run_queue]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_that_no_clock_explains_is_blocking_only_if_the_thread_blocked() {
        let parts = |split: Split| [split.cpu, split.blocked, split.run_queue];
        assert_eq!(parts(Split::of(20.0, 4.0, 6.0, true)), [4.0, 10.0, 6.0]);
        assert_eq!(parts(Split::of(20.0, 4.0, 6.0, false)), [4.0, 0.0, 16.0]);
        assert_eq!(parts(Split::of(20.0, 4.0, 60.0, true)), [4.0, 0.0, 16.0]);
    }
}

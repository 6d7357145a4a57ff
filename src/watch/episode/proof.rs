//! Proves that an unnamed dispatch was one long poll, and not many short ones.

use std::collections::VecDeque;
use std::time::Duration;

use crate::record::TimeSplit;
use crate::sys::clock::{Stamp, Ticks};
use crate::watch::detector::Reading;

/// The time that a thread is known to have spent in single calls, each longer than the threshold.
///
/// A thread that is blocked now, and whose CPU clock has stood still since an earlier reading, has
/// been in one call since that reading.
#[derive(Clone, Copy, Debug, Default)]
pub struct LongCalls {
    /// The CPU clock during the newest call, and the latest that the call can have begun.
    call: Option<(Duration, Stamp)>,
    in_newest_call: Ticks,
    in_earlier_calls: Ticks,
}

impl LongCalls {
    /// Takes in the newest reading, for a stall that began at `start`.
    pub fn follow(&mut self, readings: &VecDeque<Reading>, start: Stamp, threshold: Ticks) {
        let Some(last) = readings.back().filter(|it| it.status.is_some_and(|it| it.is_blocked))
        else {
            return;
        };
        if self.call.is_none_or(|(cpu, _)| cpu != last.cpu) {
            let first = readings.iter().find(|it| it.cpu == last.cpu).unwrap_or(last);
            let before = readings.iter().rfind(|it| it.at < first.at);
            let began = before.and_then(|before| start_of_only_block(before, last));
            self.call = Some((last.cpu, began.unwrap_or(first.at).min(first.at).max(start)));
            self.in_earlier_calls += std::mem::take(&mut self.in_newest_call);
        }
        let length = self.call.map(|(_, first_seen)| last.at - first_seen);
        self.in_newest_call = length.filter(|&length| length > threshold).unwrap_or_default();
    }

    pub fn seconds(&self) -> f64 {
        (self.in_earlier_calls + self.in_newest_call).seconds()
    }
}

/// If a thread has blocked just once since `before`, it did so when it stopped computing or waiting
/// for a CPU.
fn start_of_only_block(before: &Reading, blocked: &Reading) -> Option<Stamp> {
    let (earlier, later) = (before.status?, blocked.status?);
    let queued = blocked.schedstat.run_queue.saturating_sub(before.schedstat.run_queue);
    let is_only = !earlier.is_blocked && later.voluntary_switches == earlier.voluntary_switches + 1;
    is_only.then(|| before.at + (blocked.cpu.saturating_sub(before.cpu) + queued).into())
}

/// Whether long calls took most of the blocked time, which proves that one of them is to blame.
pub fn is_one_call(in_long_calls: f64, time: TimeSplit) -> bool {
    in_long_calls > time.blocked / 2.0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::watch::detector::RunStatus;

    /// Whether 40 ms of blocking are proved by a reading each millisecond, given its CPU clock.
    fn is_proved(cpu_at: impl Fn(u64) -> u64) -> bool {
        let ticks = |ms| Ticks::from(Duration::from_millis(ms));
        let (mut calls, mut readings) = (LongCalls::default(), VecDeque::new());
        for ms in 0..40 {
            readings.push_back(Reading {
                at: Stamp(0) + ticks(ms),
                cpu: Duration::from_micros(cpu_at(ms)),
                status: Some(RunStatus { is_blocked: true, ..RunStatus::default() }),
                ..Reading::default()
            });
            calls.follow(&readings, Stamp(0), ticks(10));
        }
        is_one_call(calls.seconds(), TimeSplit { blocked: 0.040, ..TimeSplit::default() })
    }

    #[test]
    fn long_calls_are_proof_and_short_ones_are_not() {
        assert!(is_proved(|_| 7));
        assert!(is_proved(|ms| ms / 20));
        assert!(!is_proved(|ms| ms / 5));
    }

    #[test]
    fn one_long_call_proves_nothing_of_the_many_short_ones_around_it() {
        assert!(!is_proved(|ms| ms.max(12)));
    }
}

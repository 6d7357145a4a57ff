//! Splits a stall's time into CPU, blocked, run-queue and paused.
//!
//! The loop makes no system call for this. The watchdog reads each thread's clocks from outside,
//! and the interval between two readings is shared out here. What neither clock explains is told by
//! whether the thread was seen to block, and whether the watchdog lost the same time.

use std::time::Duration;

use crate::sys::clock::{Stamp, Ticks};
use crate::watch::record::TimeSplit;

/// A watchdog that loses less than this was just as likely late as stopped.
const CLEAR_PAUSE: f64 = 0.25;
/// Time lost in shorter spells than this is the hypervisor's doing, which is starvation.
const LEAST_PAUSE: f64 = 0.05;

/// A thread's running totals at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub at: Stamp,
    pub cpu: Duration,
    pub run_queue: Duration,
    /// How often it was given a CPU, and how often it stopped being idle.
    pub switches: u64,
    pub wakes: u64,
    /// Time not idle, if the heartbeat could be read.
    pub busy: Option<Ticks>,
    pub absence: Absence,
    /// Only read while a dispatch is overdue.
    pub state: Option<State>,
}

#[derive(Clone, Copy, Debug)]
pub struct State {
    pub blocked: bool,
    pub voluntary_switches: u64,
}

/// Time in which the watchdog neither ran, waited for a CPU, nor meant to sleep.
#[derive(Clone, Copy, Debug, Default)]
pub struct Absence {
    pub total: Ticks,
    /// The part of it lost while asleep, when no lock can have held the watchdog up.
    pub asleep: Ticks,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Account {
    time: TimeSplit,
    /// Run-queue time that was inferred before the kernel had added it to its own total.
    presumed: f64,
    /// The part of that which may instead be a block that ended before the first look.
    doubtful: f64,
    /// Paused time that a wait for a CPU may yet explain.
    briefly_paused: f64,
    /// Whether the thread's state was ever read.
    pub observed: bool,
}

impl Account {
    /// Adds the part of the time between two readings that lies in `start..end`.
    pub fn add(&mut self, before: &Reading, after: &Reading, start: Stamp, end: Stamp) {
        let whole = (after.at - before.at).seconds();
        let inside = (after.at.min(end) - before.at.max(start)).seconds();
        let busy =
            after.busy.zip(before.busy).map_or(whole, |(after, before)| (after - before).seconds());
        let queued = after.run_queue.saturating_sub(before.run_queue).as_secs_f64();
        let absent = (after.absence.total - before.absence.total).seconds();
        let [first, last] = [before, after]
            .map(|reading| reading.state.filter(|_| (start..=end).contains(&reading.at)));
        let switched =
            first.zip(last).is_some_and(|(a, b)| a.voluntary_switches != b.voluntary_switches);
        let seen_blocked = switched || [first, last].iter().flatten().any(|state| state.blocked);
        self.observed |= first.is_some() || last.is_some();

        if after.cpu > before.cpu {
            // The thread has run, so the kernel has added up any wait that it was in.
            let blocked =
                (std::mem::take(&mut self.doubtful) - queued).clamp(0.0, self.presumed.max(0.0));
            self.presumed -= blocked;
            self.time.run_queue -= blocked;
            self.time.blocked += blocked;
        }

        let mut left = inside;
        let mut take = |most: f64| {
            let taken = most.clamp(0.0, left);
            left -= taken;
            taken
        };
        // A suspended machine can charge the whole gap to whichever thread was running.
        let frozen = (after.absence.asleep - before.absence.asleep).seconds();
        self.time.paused += take(if frozen > CLEAR_PAUSE { frozen } else { 0.0 });
        // Other handlers in the interval are taken to have computed throughout.
        let cpu =
            take(after.cpu.saturating_sub(before.cpu).as_secs_f64() - (busy - inside).max(0.0));
        self.time.cpu += cpu;
        // Awake, the watchdog can lose a short time to a lock, which says nothing of other threads.
        let absent = if absent > CLEAR_PAUSE { absent } else { frozen };
        let lost_together = absent.min(inside - cpu - queued);
        if absent < LEAST_PAUSE {
            // Not seen at its end, the thread most likely lost its CPU as the watchdog did.
            self.time.run_queue +=
                take(if last.is_none() && !seen_blocked { lost_together } else { 0.0 });
        } else if frozen <= CLEAR_PAUSE && (absent > CLEAR_PAUSE || !seen_blocked) {
            let paused = take(lost_together);
            self.time.paused += paused;
            self.briefly_paused += if absent > CLEAR_PAUSE { 0.0 } else { paused };
        }
        // A thread seen blocked gets the benefit of no doubt: it may have queued outside the stall.
        let outside = whole - inside;
        // What was presumed earlier is in `queued` too.
        let queued_now =
            take(queued - if seen_blocked { outside } else { self.presumed.max(0.0).min(queued) });
        self.time.run_queue += queued_now;
        self.move_earlier_time_to_queue(queued - outside - queued_now);
        let left_its_cpu =
            after.switches.saturating_sub(before.switches) > after.wakes - before.wakes;
        // A dispatch that has ended has run, so the kernel has added up all of its time in the queue.
        if seen_blocked || (last.is_none() && (first.is_none() || left_its_cpu)) {
            self.time.blocked += left;
        } else {
            // Runnable with a clock that stands still: queued as yet, or the hypervisor's.
            self.time.run_queue += left;
            self.presumed += left;
            if first.is_none() && left_its_cpu {
                self.doubtful += left;
            }
        }
    }

    /// The kernel adds up a wait for a CPU only when it ends, so part of it can lie in the past.
    fn move_earlier_time_to_queue(&mut self, reported: f64) {
        let confirmed = reported.clamp(0.0, self.presumed.max(0.0));
        let unpaused = (reported - confirmed).clamp(0.0, self.briefly_paused.max(0.0));
        let moved = (reported - confirmed - unpaused).clamp(0.0, self.time.blocked.max(0.0));
        self.presumed -= confirmed;
        self.time.blocked -= moved;
        self.briefly_paused -= unpaused;
        self.time.paused -= unpaused;
        self.time.run_queue += moved + unpaused;
    }

    pub fn so_far(&self) -> TimeSplit {
        self.time
    }

    /// The split, scaled to add up to `duration`. Time that no reading covers at all is blocked.
    pub fn over(&self, duration: f64) -> TimeSplit {
        let TimeSplit { cpu, blocked, run_queue, paused } = self.time;
        let total = cpu + blocked + run_queue + paused;
        if total <= 0.0 {
            return TimeSplit { blocked: duration, ..self.time };
        }
        let [cpu, blocked, run_queue, paused] =
            [cpu, blocked, run_queue, paused].map(|part| part * duration / total);
        TimeSplit { cpu, blocked, run_queue, paused }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticks(ms: u64) -> Ticks {
        Duration::from_millis(ms).into()
    }

    /// Totals in milliseconds: time, CPU, run queue, busy and the watchdog's absence. The state is
    /// `b`locked, `r`unnable, `R`unnable
    /// having been off its CPU, or not read: `-`, and `+` having been off its CPU. The result is CPU, blocked, run queue and paused.
    fn split(stall: std::ops::Range<u64>, readings: &[([u64; 5], char)]) -> [u64; 4] {
        let reading = |&([at, cpu, run_queue, busy, absent], state): &([u64; 5], char)| Reading {
            at: Stamp(0) + ticks(at),
            cpu: Duration::from_millis(cpu),
            run_queue: Duration::from_millis(run_queue),
            switches: u64::from(state == 'R' || state == '+'),
            wakes: 0,
            busy: Some(ticks(busy)),
            absence: Absence { total: ticks(absent), asleep: ticks(absent) },
            state: (state != '-' && state != '+')
                .then_some(State { blocked: state == 'b', voluntary_switches: 0 }),
        };
        let mut account = Account::default();
        for pair in readings.windows(2) {
            let [start, end] = [stall.start, stall.end].map(|ms| Stamp(0) + ticks(ms));
            account.add(&reading(&pair[0]), &reading(&pair[1]), start, end);
        }
        let time = account.over((stall.end - stall.start) as f64 / 1e3);
        [time.cpu, time.blocked, time.run_queue, time.paused]
            .map(|seconds| (seconds * 1e3).round() as u64)
    }

    #[test]
    fn the_cpu_of_other_handlers_is_not_the_stalls() {
        let readings = [([0; 5], '-'), ([9, 4, 0, 9, 0], 'b'), ([24, 6, 0, 24, 0], '-')];
        assert_eq!(split(4..22, &readings), [0, 18, 0, 0]);
    }

    #[test]
    fn a_runnable_thread_whose_clock_stands_still_is_starved_before_the_kernel_says_so() {
        let readings = [
            ([0; 5], '-'),
            ([5, 2, 0, 5, 0], 'r'),
            ([40, 2, 0, 40, 0], 'r'),
            ([51, 3, 47, 50, 0], '-'),
        ];
        assert_eq!(split(0..40, &readings[..3]), [2, 0, 38, 0]);
        assert_eq!(split(0..50, &readings), [3, 0, 47, 0]);
    }

    #[test]
    fn waiting_for_a_cpu_after_a_short_sleep_is_not_blocking() {
        let readings = [
            ([0; 5], '-'),
            ([2, 0, 0, 2, 0], 'b'),
            ([30, 0, 0, 30, 0], 'r'),
            ([41, 0, 37, 40, 0], '-'),
        ];
        assert_eq!(split(0..40, &readings), [0, 4, 36, 0]);
    }

    #[test]
    fn a_block_that_ended_before_the_first_look_is_told_from_the_hypervisor_and_the_queue() {
        let start = ([0; 5], '-');
        assert_eq!(
            split(0..12, &[start, ([5, 1, 0, 5, 0], 'R'), ([12, 8, 0, 12, 0], 'R')]),
            [8, 4, 0, 0]
        );
        assert_eq!(
            split(0..12, &[start, ([5, 1, 0, 5, 0], 'r'), ([12, 8, 0, 12, 0], 'r')]),
            [8, 0, 4, 0]
        );
        assert_eq!(
            split(0..12, &[start, ([5, 1, 0, 5, 0], 'R'), ([12, 8, 4, 12, 0], 'R')]),
            [8, 0, 4, 0]
        );
    }

    #[test]
    fn a_sleep_that_a_starved_watchdog_missed_is_still_blocking() {
        let readings = [([0; 5], '-'), ([10, 0, 0, 10, 0], 'r'), ([62, 0, 12, 62, 0], '+')];
        assert_eq!(split(0..62, &readings), [0, 50, 12, 0]);
    }

    #[test]
    fn a_clock_that_jumps_is_a_pause_even_if_the_thread_is_charged_for_it() {
        for cpu in [1, 300_001] {
            let readings = [([0; 5], '-'), ([300_001, cpu, 0, 300_001, 300_000], '-')];
            assert_eq!(split(0..300_001, &readings), [1, 0, 0, 300_000]);
        }
    }

    #[test]
    fn a_late_watchdog_does_not_turn_a_sleep_into_a_pause() {
        let readings = [([0; 5], '-'), ([5, 0, 0, 5, 0], 'b'), ([31, 0, 0, 30, 25], '-')];
        assert_eq!(split(0..30, &readings), [0, 30, 0, 0]);
    }

    #[test]
    fn a_watchdog_that_waits_for_a_lock_does_not_turn_a_sleep_into_a_pause() {
        let absence = Absence { total: ticks(40), asleep: Ticks::ZERO };
        let after = Reading { at: Stamp(0) + ticks(50), absence, ..Reading::default() };
        let mut account = Account::default();
        account.add(&Reading::default(), &after, Stamp(0), after.at);
        assert_eq!(account.so_far().paused, 0.0);
    }

    #[test]
    fn a_brief_loss_of_every_cpu_is_starvation_and_a_longer_one_a_pause() {
        assert_eq!(split(0..14, &[([0; 5], '-'), ([14, 1, 0, 14, 13], '-')]), [1, 0, 13, 0]);
        assert_eq!(split(0..101, &[([0; 5], '-'), ([101, 1, 0, 101, 100], '-')]), [1, 0, 0, 100]);
    }

    #[test]
    fn a_quota_that_stops_the_watchdog_too_is_starvation() {
        let readings = [([0; 5], '-'), ([94, 3, 90, 93, 88], '-')];
        assert_eq!(split(0..93, &readings), [3, 0, 90, 0]);
    }
}

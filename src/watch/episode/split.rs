//! Splits a stall's time into CPU, blocked, run-queue and paused.
//!
//! The watchdog reads a thread's clocks from outside, and [`Split::of`] shares out the interval
//! between two readings. This adds what only an outside reader has to deal with: an interval that
//! lies partly outside the stall, waits that the kernel reports late, and a process that stood still.

use std::ops::Range;
use std::time::Duration;

use crate::heartbeat::reading::{Blocking, OwnTime};
use crate::record::TimeSplit;
use crate::sys::clock::Stamp;
use crate::sys::usage::Split;
use crate::watch::detector::{Reading, RunStatus};
use crate::watch::sampler::Absences;

/// How much longer than it asked a sleep may take on a healthy machine.
const TIMER_SLACK: Duration = Duration::from_millis(1);

/// The time between two readings, in seconds.
struct Interval<'a> {
    before: &'a Reading,
    after: &'a Reading,
    /// The status at each end, if it was read and lies in the stall.
    first: Option<RunStatus>,
    last: Option<RunStatus>,
    inside: f64,
    /// The time spent in other handlers.
    busy_outside: f64,
    cpu: f64,
    /// The waits for a CPU that ended in the interval, whenever they began.
    queued: f64,
    switches: u64,
    wakes: u64,
}

impl<'a> Interval<'a> {
    fn new(before: &'a Reading, after: &'a Reading, start: Stamp, end: Stamp) -> Self {
        let whole = (after.at - before.at).seconds();
        let inside = (after.at.min(end) - before.at.max(start)).seconds();
        let busy =
            after.busy.zip(before.busy).map_or(whole, |(after, before)| (after - before).seconds());
        let [first, last] = [before, after]
            .map(|reading| reading.status.filter(|_| (start..=end).contains(&reading.at)));
        let (earlier, later) = (before.schedstat, after.schedstat);
        Self {
            before,
            after,
            first,
            last,
            inside,
            busy_outside: (busy - inside).max(0.0),
            cpu: after.cpu.saturating_sub(before.cpu).as_secs_f64(),
            queued: later.run_queue.saturating_sub(earlier.run_queue).as_secs_f64(),
            switches: later.switches.saturating_sub(earlier.switches),
            wakes: after.wakes.saturating_sub(before.wakes),
        }
    }

    /// Whether the thread blocked during the part of the interval that lies in the stall.
    fn blocking(&self) -> Blocking {
        if [self.first, self.last].iter().flatten().any(|status| status.is_blocked) {
            return Blocking::Seen;
        }
        if let (Some(before), Some(after)) = (self.before.status, self.after.status) {
            // Blocks outside the stall do not count. Each idle spell is usually one, and the thread
            // may be in another at the second reading.
            let elsewhere = (self.wakes + u64::from(self.after.is_idle || after.is_blocked))
                .saturating_sub(self.before.is_idle.into());
            let blocks = after.voluntary_switches.saturating_sub(before.voluntary_switches);
            return match self.first.and(self.last) {
                _ if blocks == 0 => Blocking::RuledOut,
                Some(_) if blocks > elsewhere => Blocking::Seen,
                _ => Blocking::Possible,
            };
        }
        // Without both statuses, only the count of times that it got a CPU is left. Waking from
        // idleness usually explains one, and any more may be returns from a block.
        let was_seen = self.first.or(self.last).is_some();
        let is_explained = self.switches <= if was_seen { self.wakes } else { 0 };
        if is_explained { Blocking::RuledOut } else { Blocking::Possible }
    }

    /// The most times that the thread can have blocked in the stall's part of the interval, if each
    /// idle spell was one block.
    fn blocks(&self) -> u64 {
        match (self.before.status, self.after.status) {
            (Some(before), Some(after)) => {
                after.voluntary_switches.saturating_sub(before.voluntary_switches + self.wakes)
            }
            (None, Some(after)) => self.switches + u64::from(after.is_blocked),
            // Getting a CPU once may be the return from a block that has been counted.
            (_, None) => self.switches.saturating_sub(1),
        }
    }

    /// The reported run-queue time that may lie in the stall. If that is unclear, all of it counts.
    fn queued_inside(&self) -> f64 {
        // The thread got a CPU just once, to come out of idleness, so it waited before the stall.
        let has_only_woken = self.before.is_idle
            && self.switches == 1
            && self.last.is_some_and(|status| status.is_blocked);
        if has_only_woken { 0.0 } else { self.queued }
    }
}

/// A stall's time so far. The kernel reports a wait for a CPU only once it has ended, so some of
/// the time is provisional, and a later report moves it. Time that may be either is never held
/// against the handler.
#[derive(Clone, Copy, Debug, Default)]
pub struct TimeAccount {
    time: TimeSplit,
    /// Run-queue time that the kernel has yet to report.
    unreported: f64,
    /// Time counted as blocked that may turn out to be a wait for a CPU which has not ended yet.
    doubtful: f64,
    /// The blocked time up to the last reading that found the thread blocked. No later wait for a
    /// CPU can reach back past that, though Linux 6.18 now and then reports a whole sleep as one.
    certain: f64,
    /// The time off the CPU in which the thread is known not to have blocked, and that in which the
    /// watchdog lost its CPU too. The kernel does not report what the hypervisor takes.
    not_blocked: f64,
    lost_together: f64,
    blocks: u64,
}

impl TimeAccount {
    /// Adds the part of the time between two readings that lies in `stall`.
    pub fn add(
        &mut self,
        before: &Reading,
        after: &Reading,
        stall: Range<Stamp>,
        absences: &Absences,
    ) {
        let interval = Interval::new(before, after, stall.start, stall.end);
        let blocking = interval.blocking();
        self.blocks += interval.blocks();

        let (start, end) = (before.at.max(stall.start), after.at.min(stall.end));
        // A suspended machine can charge the whole gap to whichever thread was running.
        let paused = absences.paused.seconds_in(start, end).min(interval.inside);
        // Other handlers in the interval are taken to have computed throughout.
        let cpu = (interval.cpu - interval.busy_outside).clamp(0.0, interval.inside - paused);
        self.time.paused += paused;
        let mut off_cpu = interval.inside - paused - cpu;
        if blocking == Blocking::RuledOut && interval.first.and(interval.last).is_some() {
            self.not_blocked += off_cpu;
        } else if blocking == Blocking::Possible {
            let lost =
                absences.stolen.seconds_in(start, end).min(off_cpu - interval.queued).max(0.0);
            self.time.run_queue += lost;
            self.lost_together += lost;
            off_cpu -= lost;
        }
        if blocking != Blocking::Seen && !after.status.is_some_and(|status| status.is_blocked) {
            // If those handlers were waiting for a CPU instead, this one computed for longer.
            let unsure = (interval.cpu - cpu).clamp(0.0, off_cpu.max(0.0));
            self.time.run_queue += unsure;
            off_cpu -= unsure;
        }

        let mut reported = interval.queued_inside();
        reported -= take(&mut self.unreported, reported);
        let split = Split::of(cpu + off_cpu, cpu, reported, blocking != Blocking::RuledOut);
        self.unreported += (split.run_queue - reported).max(0.0);
        self.move_to_run_queue((reported - split.run_queue).max(0.0));
        self.time.cpu += split.cpu;
        self.time.blocked += split.blocked;
        self.time.run_queue += split.run_queue;
        if interval.last.is_some_and(|status| status.is_blocked) {
            self.certain = self.time.blocked;
        }

        if interval.cpu > 0.0 {
            // It has run, so earlier waits have been reported, or were the hypervisor's doing.
            (self.unreported, self.doubtful) = (self.unreported.min(off_cpu), 0.0);
        }
        if interval.last.is_some_and(|status| !status.is_blocked) {
            // The wait that it may be in now can be as long as all its time off the CPU.
            self.doubtful +=
                if interval.cpu > 0.0 { off_cpu - self.unreported } else { split.blocked };
        }
    }

    /// Moves time that earlier intervals counted as blocked to the run queue, now that the kernel has
    /// reported it as a wait for a CPU.
    fn move_to_run_queue(&mut self, reported: f64) {
        let unblocked = (self.time.blocked - self.certain).clamp(0.0, reported);
        self.time.blocked -= unblocked;
        self.time.run_queue += unblocked;
    }

    /// The split as it stands. Time that is still in doubt is not held against the handler.
    pub fn so_far(&self) -> TimeSplit {
        let TimeSplit { blocked, run_queue, .. } = self.time;
        let doubtful = self.doubtful.min(blocked - self.certain).max(0.0);
        TimeSplit { blocked: blocked - doubtful, run_queue: run_queue + doubtful, ..self.time }
    }

    /// The split, scaled to add up to `duration`. If no reading covers it at all, it is blocked.
    pub fn over(&self, duration: f64) -> TimeSplit {
        let TimeSplit { cpu, blocked, run_queue, paused } = self.so_far();
        let total = cpu + blocked + run_queue + paused;
        if total <= 0.0 {
            return TimeSplit { blocked: duration, ..self.time };
        }
        let [cpu, blocked, run_queue, paused] =
            [cpu, blocked, run_queue, paused].map(|part| part * duration / total);
        TimeSplit { cpu, blocked, run_queue, paused }
    }

    /// Corrects the split of a thread that was seen in a sleep of `timeout`. If that was its only
    /// block, any more blocked time is a timer that the machine was late with.
    pub fn limited_by(&self, timeout: Duration, time: TimeSplit) -> TimeSplit {
        let late = time.blocked - timeout.saturating_add(TIMER_SLACK).as_secs_f64();
        let late = if self.blocks <= 1 { late.max(0.0) } else { 0.0 };
        TimeSplit { blocked: time.blocked - late, run_queue: time.run_queue + late, ..time }
    }

    /// Corrects the split of a stall that has ended, and that was seen in a sleep of this `length`.
    /// If the sleep fits, it was slept whole, even if the kernel reported it as a wait for a CPU.
    pub fn with_sleep_of(length: Duration, time: TimeSplit) -> TimeSplit {
        let misreported = length.as_secs_f64() - time.blocked;
        let moved = if (0.0..=time.run_queue).contains(&misreported) { misreported } else { 0.0 };
        TimeSplit { blocked: time.blocked + moved, run_queue: time.run_queue - moved, ..time }
    }

    /// The split of a dispatch that its thread has timed, which does not depend on the watchdog. To
    /// the thread's clocks a pause or the hypervisor looks like blocking, and a misreported sleep
    /// like a wait for a CPU. Any evidence that the watchdog has corrects that.
    pub fn corrected_by(&self, own: OwnTime, duration: f64, paused: f64) -> TimeSplit {
        let mut left = duration;
        let [paused, cpu] = [paused, own.cpu.seconds()].map(|part| take(&mut left, part));
        let run_queue = own.run_queue.seconds().max(self.not_blocked);
        let blocked = match own.blocking {
            Blocking::RuledOut => 0.0,
            Blocking::Possible => left - run_queue - self.lost_together,
            Blocking::Seen => left - run_queue,
        };
        let blocked = take(&mut left, blocked.max(self.certain));
        TimeSplit { cpu, blocked, run_queue: left, paused }
    }
}

/// Takes up to `wanted` out of `from`, and returns how much that was.
fn take(from: &mut f64, wanted: f64) -> f64 {
    let taken = wanted.min(*from);
    *from -= taken;
    taken
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::clock::Ticks;
    use crate::sys::procfs::Schedstat;

    fn ticks(ms: u64) -> Ticks {
        Duration::from_millis(ms).into()
    }

    /// Returns the CPU, blocked, run-queue and paused milliseconds of a stall.
    ///
    /// Each reading has five totals in milliseconds: time, CPU, run queue, busy and the watchdog's
    /// absence, which is a pause if it is long. Its text starts with the status: `b`locked, `r`unnable or not read (`-`). Since the
    /// last reading, the thread has blocked once for each `v`, got a CPU for each `s`, and stopped
    /// being idle for each `w`. An `i` says that it is idle now.
    fn split(stall: std::ops::Range<u64>, readings: &[([u64; 5], &str)]) -> [u64; 4] {
        let (mut events, mut absences, mut absent_so_far) = (String::new(), Absences::default(), 0);
        let reading = |&([at, cpu, run_queue, busy, absent], state): &([u64; 5], &str)| {
            events += state;
            let lost = absent - std::mem::replace(&mut absent_so_far, absent);
            let spans = if lost > 50 { &mut absences.paused } else { &mut absences.stolen };
            spans.add(Stamp(0) + ticks(at - lost)..Stamp(0) + ticks(at));
            let [voluntary_switches, switches, wakes] =
                ['v', 's', 'w'].map(|event| events.matches(event).count() as u64);
            Reading {
                at: Stamp(0) + ticks(at),
                cpu: Duration::from_micros(cpu * 1_000 + switches),
                schedstat: Schedstat { run_queue: Duration::from_millis(run_queue), switches },
                is_idle: state.contains('i'),
                is_wake_up: false,
                wakes,
                busy: Some(ticks(busy)),
                status: (!state.starts_with('-')).then_some(RunStatus {
                    is_blocked: state.starts_with('b'),
                    voluntary_switches,
                }),
            }
        };
        let mut account = TimeAccount::default();
        for pair in readings.iter().map(reading).collect::<Vec<_>>().windows(2) {
            let [start, end] = [stall.start, stall.end].map(|ms| Stamp(0) + ticks(ms));
            account.add(&pair[0], &pair[1], start..end, &absences);
        }
        let time = account.over((stall.end - stall.start) as f64 / 1e3);
        [time.cpu, time.blocked, time.run_queue, time.paused]
            .map(|seconds| (seconds * 1e3).round() as u64)
    }

    const START: ([u64; 5], &str) = ([0; 5], "-");

    #[test]
    fn a_sleep_that_fits_the_stall_was_slept_whole_though_the_watchdog_saw_only_its_start() {
        let blocked = |asked| {
            let time = TimeSplit { blocked: 2.0, run_queue: 3.0, ..TimeSplit::default() };
            TimeAccount::with_sleep_of(Duration::from_secs(asked), time).blocked
        };
        assert_eq!([1, 4, 6].map(blocked), [2.0, 4.0, 2.0]);
    }

    #[test]
    fn the_cpu_of_other_handlers_is_not_the_stalls() {
        let readings = [START, ([9, 4, 0, 9, 0], "bv"), ([24, 6, 0, 24, 0], "-s")];
        assert_eq!(split(4..22, &readings), [0, 18, 0, 0]);
    }

    #[test]
    fn a_runnable_thread_whose_clock_stands_still_is_starved_before_the_kernel_says_so() {
        let readings =
            [START, ([5, 2, 0, 5, 0], "r"), ([40, 2, 0, 40, 0], "r"), ([51, 3, 47, 50, 0], "-s")];
        assert_eq!(split(0..40, &readings[..3]), [2, 0, 38, 0]);
        assert_eq!(split(0..50, &readings), [3, 0, 47, 0]);
    }

    #[test]
    fn waiting_for_a_cpu_after_a_short_sleep_is_not_blocking() {
        let readings =
            [START, ([2, 0, 0, 2, 0], "bv"), ([30, 0, 0, 30, 0], "r"), ([41, 0, 37, 40, 0], "-s")];
        assert_eq!(split(0..40, &readings), [0, 3, 37, 0]);
    }

    #[test]
    fn a_sleep_that_was_seen_stays_one_though_the_kernel_reports_it_as_a_wait_for_a_cpu() {
        let readings = [
            START,
            ([10, 0, 0, 10, 0], "bv"),
            ([48, 0, 0, 48, 0], "b"),
            ([58, 0, 52, 57, 0], "-s"),
        ];
        assert_eq!(split(0..57, &readings), [0, 48, 9, 0]);
    }

    #[test]
    fn a_block_that_ended_before_the_first_look_is_told_from_the_hypervisor_and_the_queue() {
        assert_eq!(
            split(0..12, &[START, ([5, 1, 0, 5, 0], "rs"), ([12, 8, 0, 12, 0], "r")]),
            [8, 4, 0, 0]
        );
        assert_eq!(
            split(0..12, &[START, ([5, 1, 0, 5, 0], "r"), ([12, 8, 0, 12, 0], "r")]),
            [8, 0, 4, 0]
        );
        assert_eq!(
            split(0..12, &[START, ([5, 1, 0, 5, 0], "rs"), ([12, 8, 4, 12, 0], "rs")]),
            [8, 0, 4, 0]
        );
    }

    #[test]
    fn a_sleep_that_a_starved_watchdog_missed_is_still_blocking() {
        let readings = [START, ([10, 0, 0, 10, 0], "r"), ([62, 0, 12, 62, 0], "-ss")];
        assert_eq!(split(0..62, &readings), [0, 50, 12, 0]);
    }

    #[test]
    fn a_wait_that_was_presumed_is_not_taken_again_from_the_sleep_after_it() {
        let readings = [
            START,
            ([30, 0, 0, 30, 0], "r"),
            ([70, 0, 30, 70, 0], "bsv"),
            ([80, 0, 30, 80, 0], "bsv"),
        ];
        assert_eq!(split(0..80, &readings), [0, 50, 30, 0]);
    }

    #[test]
    fn a_long_wait_to_come_out_of_idleness_is_not_taken_from_the_sleep_after_it() {
        let readings = [([0; 5], "-i"), ([40, 0, 60, 35, 0], "bswv"), ([55, 0, 60, 50, 0], "-s")];
        assert_eq!(split(5..55, &readings), [0, 50, 0, 0]);
    }

    #[test]
    fn what_the_hypervisor_took_is_not_blocking() {
        // Before the watchdog could look, from a thread that never left its CPU.
        assert_eq!(split(0..24, &[START, ([24, 1, 0, 24, 0], "-")]), [1, 0, 23, 0]);
        // From both threads, after which the watchdog took the loop's CPU for a moment.
        let readings = [START, ([24, 0, 0, 24, 24], "rs"), ([25, 1, 0, 25, 24], "-")];
        assert_eq!(split(0..25, &readings), [1, 0, 24, 0]);
        // And then a neighbour had the CPU for as long again.
        let readings =
            [START, ([12, 0, 0, 12, 0], "r"), ([13, 1, 0, 13, 0], "r"), ([25, 1, 12, 25, 0], "-s")];
        assert_eq!(split(0..25, &readings), [1, 0, 24, 0]);
    }

    #[test]
    fn a_thread_that_was_only_preempted_did_not_block() {
        // It is in a later wait, which the kernel has not reported, when the late watchdog looks.
        let readings = [([0; 5], "r"), ([50, 12, 4, 50, 0], "rs")];
        assert_eq!(split(0..16, &readings)[1], 0);
    }

    #[test]
    fn a_late_watchdog_does_not_stretch_a_brief_block_over_the_wait_after_it() {
        let seen = [START, ([5, 0, 5, 5, 0], "bsv")];
        let ended = [&seen[..], &[([70, 0, 35, 36, 0], "bsv")]].concat();
        assert_eq!(split(0..36, &ended), [0, 1, 35, 0]);
        let going_on = [&seen[..], &[([35, 0, 5, 35, 0], "r")]].concat();
        assert_eq!(split(0..35, &going_on), [0, 0, 35, 0]);
    }

    #[test]
    fn the_blocks_of_idleness_around_a_starved_handler_are_not_its_own() {
        // Its own CPU time cannot be told from that of the handlers after it, which were starved too.
        let readings = [([0; 5], "r"), ([50, 3, 30, 50, 0], "rsswvv")];
        assert_eq!(split(0..33, &readings)[1], 0);
        // Its wait is reported together with theirs.
        let readings = [([0; 5], "r"), ([20, 0, 0, 20, 0], "rswvv"), ([60, 1, 32, 60, 0], "rss")];
        assert_eq!(split(1..32, &readings)[1], 0);
    }

    #[test]
    fn a_clock_that_jumps_is_a_pause_even_if_the_thread_is_charged_for_it() {
        for cpu in [1, 300_001] {
            let readings = [START, ([300_001, cpu, 0, 300_001, 300_000], "-")];
            assert_eq!(split(0..300_001, &readings), [1, 0, 0, 300_000]);
        }
    }

    #[test]
    fn a_late_watchdog_does_not_turn_a_sleep_into_a_pause() {
        let readings = [START, ([5, 0, 0, 5, 0], "bv"), ([31, 0, 0, 30, 25], "-s")];
        assert_eq!(split(0..30, &readings), [0, 30, 0, 0]);
    }

    #[test]
    fn a_brief_loss_of_every_cpu_is_starvation_and_a_longer_one_a_pause() {
        assert_eq!(split(0..14, &[START, ([14, 1, 0, 14, 13], "-")]), [1, 0, 13, 0]);
        assert_eq!(split(0..101, &[START, ([101, 1, 0, 101, 100], "-")]), [1, 0, 0, 100]);
    }
}

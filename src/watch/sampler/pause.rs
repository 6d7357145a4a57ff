//! Keeps the evidence that the whole process stood still, which no thread's clocks can show.

use std::ops::Range;
use std::time::Duration;

use crate::sys::clock::{Stamp, Ticks};
use crate::sys::usage::Usage;

/// If the watchdog wakes later than this, it reads its own clocks to find out why.
const SLACK: Duration = Duration::from_micros(500);
/// If it oversleeps by more than this for no reason, the machine was suspended.
const MIN_SUSPENSION: Duration = Duration::from_millis(250);
/// How many spans of each kind are kept.
const MAX_SPANS: usize = 16;

/// What the kernel shows of the watchdog's own thread.
pub trait WatchdogClocks: Send {
    /// The thread's totals, given the last that were read.
    fn usage(&mut self, last: &Usage) -> Usage;

    /// How long ago a stop or a freeze began, if there has been one since the last call.
    fn since_new_stop(&mut self) -> Option<Duration>;
}

/// The newest spans of time of one kind.
#[derive(Clone, Debug, Default)]
pub struct Spans([Range<Stamp>; MAX_SPANS]);

impl Spans {
    pub fn add(&mut self, span: Range<Stamp>) {
        self.0.rotate_right(1);
        self.0[0] = span.start.max(self.0[1].end)..span.end;
    }

    pub fn newest(&self) -> Range<Stamp> {
        self.0[0].clone()
    }

    /// The seconds of `start..end` that the spans cover.
    pub fn seconds_in(&self, start: Stamp, end: Stamp) -> f64 {
        self.0.iter().map(|span| (span.end.min(end) - span.start.max(start)).seconds()).sum()
    }
}

/// The times in which the watchdog neither ran, waited for a CPU or a lock, nor meant to sleep.
#[derive(Clone, Debug, Default)]
pub struct Absences {
    /// The process was stopped or frozen, or the machine was suspended.
    pub paused: Spans,
    /// The watchdog's timer was late, as it is when the hypervisor has taken the CPU.
    pub stolen: Spans,
}

pub struct PauseDetector {
    pub absences: Absences,
    clocks: Box<dyn WatchdogClocks>,
    usage: Usage,
    /// How often the watchdog has slept since `usage` was read, and how late it has woken in all.
    sleeps: u64,
    unread: Ticks,
    /// The last moment at which the watchdog is known to have been running.
    last_ran: Stamp,
}

impl PauseDetector {
    pub fn new(mut clocks: Box<dyn WatchdogClocks>) -> Self {
        let (usage, (absences, sleeps, unread)) =
            (clocks.usage(&Usage::default()), Default::default());
        Self { absences, clocks, usage, sleeps, unread, last_ran: usage.at }
    }

    /// Runs `sleep`, which returns the moment at which it should have ended, if it knows one.
    pub fn sleep(&mut self, sleep: impl FnOnce() -> Option<Stamp>) {
        self.note_stop();
        // Reading the clocks in every round would be a quarter of the watchdog's cost.
        if self.unread > SLACK.into() {
            self.read_clocks();
        }
        let (start, due) = (Stamp::now(), sleep());
        let now = Stamp::now();
        let due = due.unwrap_or(now).max(start);
        self.sleeps += 1;
        self.unread += now - due;
        if self.note_stop() || now - due <= SLACK.into() {
            return;
        }
        // If it has blocked more often than it has slept, something else held it up.
        let (waited, was_held_up) = self.read_clocks();
        let overslept = due..now - waited;
        match overslept.end - due {
            _ if was_held_up || overslept.is_empty() => {}
            time if time > MIN_SUSPENSION.into() => self.absences.paused.add(overslept),
            _ => self.absences.stolen.add(overslept),
        }
    }

    /// Notes a stop that has just ended, and returns whether there was one.
    pub fn note_stop(&mut self) -> bool {
        let (age, now) = (self.clocks.since_new_stop(), Stamp::now());
        let last_ran = std::mem::replace(&mut self.last_ran, now);
        let Some(age) = age else { return false };
        self.absences.paused.add(last_ran.max(now - Ticks::from(age))..now);
        self.read_clocks();
        true
    }

    /// Returns the run-queue time since the last reading, and whether it has waited for a lock.
    fn read_clocks(&mut self) -> (Ticks, bool) {
        let usage = self.clocks.usage(&self.usage);
        let before = std::mem::replace(&mut self.usage, usage);
        self.unread = Ticks::ZERO;
        let sleeps = std::mem::take(&mut self.sleeps);
        (usage.time_since(&before)[1].into(), usage.blocks_since(&before) > sleeps)
    }
}

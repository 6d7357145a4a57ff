//! Measures the time that the watchdog itself has lost, which is the evidence for a pause.

use std::sync::Arc;
use std::time::Duration;

use crate::sys::clock::{Stamp, Ticks};
use crate::target::Thread;

/// If the watchdog is later than this, it reads its own clocks to find out why.
const SLACK: Duration = Duration::from_micros(500);

/// The total time in which the watchdog neither ran, waited for a CPU, nor meant to sleep.
#[derive(Clone, Copy, Debug, Default)]
pub struct Absence {
    pub total: Ticks,
    /// The part that was lost while asleep, when no lock can have held the watchdog up.
    pub asleep: Ticks,
}

pub struct PauseDetector {
    watchdog: Arc<dyn Thread>,
    /// The moment from which the watchdog counts as late.
    expected: Stamp,
    /// The sum of its CPU time and run-queue time, when they were last read.
    explained: Duration,
    /// The most that this sum can have grown since.
    unread: Ticks,
    absence: Absence,
}

impl PauseDetector {
    pub fn new(watchdog: Arc<dyn Thread>) -> Self {
        let (explained, unread, absence) = Default::default();
        Self { watchdog, expected: Stamp::now(), explained, unread, absence }
    }

    /// Runs `sleep`, which returns the moment at which it should have ended, if it knows one.
    pub fn sleep(&mut self, sleep: impl FnOnce() -> Option<Stamp>) {
        self.absence(Stamp::now());
        // Reading the clocks in every round would be a quarter of the watchdog's cost.
        if self.unread > SLACK.into() {
            self.newly_explained();
        }
        let (start, due) = (Stamp::now(), sleep());
        let (now, before) = (Stamp::now(), self.absence.total);
        self.expected = due.unwrap_or(now).max(start);
        let overslept = self.absence(now).total - before;
        self.absence.asleep += overslept;
    }

    /// The absence up to `now`. The watchdog calls this often while it is awake.
    pub fn absence(&mut self, now: Stamp) -> Absence {
        let late = now - std::mem::replace(&mut self.expected, now);
        self.unread += late;
        if late > SLACK.into() {
            let explained = Ticks::from(self.newly_explained());
            self.absence.total += late - explained;
            // Any wait since `now` is in `explained` too, and must not be found late again.
            self.expected = Stamp::now();
        }
        self.absence
    }

    fn newly_explained(&mut self) -> Duration {
        self.unread = Ticks::ZERO;
        let total = self.watchdog.cpu_time().unwrap_or_default()
            + self.watchdog.schedstat().unwrap_or_default().run_queue;
        total.saturating_sub(std::mem::replace(&mut self.explained, total))
    }
}

//! The thread that drives the first stages: detector, sampler and episode.
//!
//! It waits for neither the loader's lock, standard error, the binary's file nor the user's
//! callbacks. What it finds goes to the analyst through a queue.

mod idle;
mod monitor;
mod outbox;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::SyncSender;

use super::analyst::Message;
use super::detector::DetectorId;
use super::episode::Output;
use super::sampler::PauseDetector;
use super::state::{Request, WatchState};
use crate::heartbeat::waker::WATCHDOG;
use crate::sys::clock::Stamp;
use crate::target::unwind::Unwinder;
use idle::IdleThreads;
use monitor::{Monitor, Tools, Visit};
use outbox::Outbox;

/// The watchdog parks after this many rounds in a row in which every loop stayed idle.
const QUIET_ROUNDS: u64 = 4;

pub struct Watchdog {
    tools: Tools,
    active: Vec<Monitor>,
    idle: IdleThreads,
    newest: DetectorId,
}

/// When the next round is due.
pub struct Schedule {
    /// A loop needs no visit while the watchdog is parked, since it wakes the watchdog itself.
    pub for_loops: Option<Stamp>,
    pub for_others: Option<Stamp>,
    /// Whether every loop has been idle since the last round.
    is_quiet: bool,
}

impl Watchdog {
    pub fn new(
        watch: Arc<WatchState>,
        unwinder: Unwinder,
        pauses: PauseDetector,
        analyst: SyncSender<Message>,
    ) -> Self {
        let outbox = Outbox::new(watch.clone(), analyst);
        let tools = Tools { watch, unwinder, pauses, output: Output::default(), outbox };
        Self {
            tools,
            active: Vec::new(),
            idle: IdleThreads::default(),
            newest: DetectorId::default(),
        }
    }

    /// Runs until the watch is told to stop.
    pub fn run(mut self) {
        let (watch, mut quiet_rounds) = (self.tools.watch.clone(), 0u64);
        while !watch.is_stopping.load(Ordering::Acquire) {
            let Schedule { for_loops, for_others, is_quiet } = self.round();
            quiet_rounds = if is_quiet { quiet_rounds + 1 } else { 0 };
            let all_idle = || self.active.iter().all(Monitor::may_park) && self.idle.may_park();
            let is_parked = quiet_rounds >= QUIET_ROUNDS && WATCHDOG.parking.may_park(all_idle);
            if is_parked {
                self.active.iter_mut().for_each(Monitor::park);
            }
            let deadline = earliest(for_loops.filter(|_| !is_parked), for_others);
            watch.watchdog_due.store(deadline.map_or(u64::MAX, |it| it.0), Ordering::Relaxed);
            self.pauses().sleep(|| {
                match deadline {
                    Some(deadline) => {
                        std::thread::park_timeout((deadline - Stamp::now()).duration())
                    }
                    None => std::thread::park(),
                }
                earliest(deadline, WATCHDOG.take_needed_since())
            });
            watch.watchdog_due.fetch_min(Stamp::now().0, Ordering::Relaxed);
            WATCHDOG.parking.cancel();
        }
    }

    pub fn pauses(&mut self) -> &mut PauseDetector {
        &mut self.tools.pauses
    }

    /// Visits every thread that may need it, and sends what it finds to the analyst.
    pub fn round(&mut self) -> Schedule {
        let (requests, mut flushes) =
            (std::mem::take(&mut *self.tools.watch.requests.lock()), vec![]);
        for request in requests {
            match request {
                Request::Dismiss(detector, start) => detector.dismiss(start),
                Request::Flush(flush) => flushes.push(flush),
            }
        }
        let mut schedule = self.visit_all();
        schedule.for_others = earliest(schedule.for_others, self.tools.outbox.end_round(flushes));
        schedule
    }

    fn visit_all(&mut self) -> Schedule {
        let (tools, began) = (&mut self.tools, Stamp::now());
        let added = tools.watch.detectors.added_since(&mut self.newest).into_iter();
        self.active.extend(added.map(Monitor::new).chain(self.idle.take_changed()));
        let [for_loops, for_others] = self.idle.next_visits(began);
        let mut schedule = Schedule { for_loops, for_others, is_quiet: true };
        // Pool threads always register. They are skipped if no group has a policy, as when the
        // watch runs only to answer health checks.
        let is_on = !tools.watch.policies.lock().is_empty();
        let mut index = 0;
        while let Some(monitor) = self.active.get_mut(index) {
            let is_loop = monitor.is_loop();
            let visit = match is_on || is_loop {
                // A panic here must lose one stall at most, and not stop the watch.
                true => catch_unwind(AssertUnwindSafe(|| monitor.visit(tools))).ok(),
                false => None,
            };
            let Visit { next, is_quiet, is_retired } = visit.unwrap_or_else(|| {
                tools.watch.count_dropped((is_on || is_loop).into());
                monitor.skip(tools)
            });
            if is_retired {
                self.active.swap_remove(index).retire(tools);
                continue;
            }
            let soonest = if is_loop { &mut schedule.for_loops } else { &mut schedule.for_others };
            *soonest = earliest(*soonest, Some(next));
            schedule.is_quiet &= is_quiet || !is_loop;
            match monitor.idle_mark().filter(|_| is_quiet) {
                Some(mark) => self.idle.add(self.active.swap_remove(index), mark),
                None => index += 1,
            }
        }
        schedule
    }
}

fn earliest(a: Option<Stamp>, b: Option<Stamp>) -> Option<Stamp> {
    a.into_iter().chain(b).min()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::heartbeat::waker::WatchdogWaker;

    #[test]
    fn a_wake_up_dates_from_when_the_watchdog_was_first_needed() {
        let waker = WatchdogWaker::default();
        waker.set_thread(Some(std::thread::current()));
        waker.wake_as_of(Stamp(7));
        waker.wake_as_of(Stamp(1));
        assert_eq!([waker.take_needed_since(), waker.take_needed_since()], [Some(Stamp(1)), None]);
    }
}

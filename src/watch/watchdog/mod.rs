//! The thread that drives the first stages: detector, sampler and episode.
//!
//! It sleeps until a loop's timer fires, and polls only the threads that have none running. It waits
//! for neither the loader's lock, standard error, the binary's file nor the user's callbacks. What it
//! finds goes to the analyst through a queue. It allocates only once it has found something, and
//! the [`Standby`] thread covers for it if that holds it up.

mod hang;
mod idle;
mod inquiries;
mod monitor;
mod outbox;
mod sleep;
mod standby;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::SyncSender;

pub use sleep::WakeSources;
pub use standby::Standby;

use super::analyst::Message;
use super::detector::DetectorId;
use super::sampler::PauseDetector;
use super::state::{Request, WatchState};
use crate::heartbeat::timer::overdue_after;
use crate::heartbeat::waker::WATCHDOG;
use crate::sys::clock::{Stamp, Ticks};
use crate::target::unwind::Unwinder;
use idle::IdleThreads;
use monitor::{Monitor, Visit, VisitContext};
use outbox::Outbox;

/// The watchdog parks after this many rounds in a row in which every polled loop stayed idle.
const QUIET_ROUNDS: u64 = 4;

pub struct Watchdog {
    context: VisitContext,
    sources: WakeSources,
    standby: Arc<Standby>,
    active: Vec<Monitor>,
    idle: IdleThreads,
    newest: DetectorId,
}

/// When the next round is due.
#[derive(Default)]
pub struct Schedule {
    /// These loops need no visit while the watchdog is parked, since they wake it themselves.
    for_polled_loops: Option<Stamp>,
    /// These loops need no visit if the watchdog waits on their timers.
    for_timed_loops: Option<Stamp>,
    for_others: Option<Stamp>,
    /// Whether any polled loop has been busy since the last round.
    is_busy: bool,
    /// The shortest time between two polls of a foreign worker, if there is one.
    turn_period: Option<Ticks>,
}

impl Schedule {
    /// When to wake, and whether the loops' timers may wake the watchdog sooner.
    pub fn deadline(&self, now: Stamp, is_parked: bool) -> (Option<Stamp>, bool) {
        let deadline = earliest(self.for_polled_loops.filter(|_| !is_parked), self.for_others);
        // A watchdog that has to poll anyway would only be woken twice as often by the timers.
        match deadline.zip(self.for_timed_loops) {
            Some((deadline, timed)) if deadline <= timed + Ticks((timed - now).0 / 2) => {
                (Some(deadline.min(timed)), false)
            }
            _ => (deadline, true),
        }
    }
}

impl Watchdog {
    pub fn new(
        watch: Arc<WatchState>,
        unwinder: Unwinder,
        pauses: PauseDetector,
        analyst: SyncSender<Message>,
        (sources, standby): (WakeSources, Arc<Standby>),
    ) -> Self {
        let outbox = Outbox::new(watch.clone(), analyst);
        let context = VisitContext::new(watch, unwinder, pauses, outbox);
        let (active, idle, newest) = Default::default();
        Self { context, sources, standby, active, idle, newest }
    }

    /// Runs until the watch is told to stop.
    pub fn run(mut self) {
        let (watch, mut quiet_rounds) = (self.context.watch.clone(), 0u64);
        let mut turn_period: Option<Ticks> = None;
        while !watch.is_stopping.load(Ordering::Acquire) {
            turn_period.inspect(|&period| self.standby.take_over_after(Some(period + period)));
            let schedule = self.round();
            quiet_rounds = if schedule.is_busy { 0 } else { quiet_rounds + 1 };
            let all_idle = || self.active.iter().all(Monitor::may_park) && self.idle.may_park();
            let is_parked = quiet_rounds >= QUIET_ROUNDS && WATCHDOG.parking.may_park(all_idle);
            let now = Stamp::now();
            let (deadline, for_loop_timers) = schedule.deadline(now, is_parked);
            if turn_period.is_some_and(|period| deadline.is_none_or(|it| it - now > period)) {
                self.standby.take_over_after(None);
            }
            turn_period = schedule.turn_period;
            watch.watchdog_due.store(deadline.map_or(u64::MAX, |it| it.0), Ordering::Relaxed);
            self.context.pauses.sleep(|| {
                self.sources.wait(deadline, for_loop_timers);
                let timers = self.active.iter().filter(|_| for_loop_timers);
                let fired = timers.filter_map(|it| it.detector.timer()?.due_after(now)).min();
                earliest(earliest(deadline, fired), WATCHDOG.take_needed_since())
            });
            watch.watchdog_due.fetch_min(Stamp::now().0, Ordering::Relaxed);
            WATCHDOG.parking.cancel();
        }
    }

    #[cfg(test)]
    pub fn pauses(&mut self) -> &mut PauseDetector {
        &mut self.context.pauses
    }

    /// Visits every thread that may need it, and sends what it finds to the analyst.
    pub fn round(&mut self) -> Schedule {
        let (requests, mut flushes) =
            (std::mem::take(&mut *self.context.watch.requests.lock()), vec![]);
        for request in requests {
            match request {
                Request::Dismiss(detector, start) => detector.dismiss(start),
                Request::Flush(flush) => flushes.push(flush),
            }
        }
        for detector in self.context.watch.detectors.added_since(&mut self.newest) {
            self.standby.add(&detector);
            let has_timer = detector.timer().is_some_and(|timer| self.sources.add(timer));
            self.active.push(Monitor::new(detector, has_timer));
            // Moving threads between the two lists must not allocate.
            self.active.reserve(self.idle.len());
            self.idle.reserve(self.active.len());
        }
        let mut schedule = self.visit_all();
        let retry = self.context.outbox.end_round(flushes);
        let after_stop = self.context.last_visit_for_stop();
        schedule.for_others = earliest(schedule.for_others, earliest(retry, after_stop));
        schedule
    }

    fn visit_all(&mut self) -> Schedule {
        let (context, began) = (&mut self.context, Stamp::now());
        self.active.extend(self.idle.take_changed());
        let [for_polled_loops, for_others] = self.idle.next_visits(began);
        let mut schedule = Schedule { for_polled_loops, for_others, ..Schedule::default() };
        // Pool threads always register. They are skipped if no group has a policy, as when the
        // watch runs only to answer health checks.
        let is_on = !context.watch.policies.lock().is_empty();
        let mut index = 0;
        context.begin_round();
        while let Some(monitor) = self.active.get_mut(index) {
            let is_loop = monitor.is_loop();
            let visit = match is_on || is_loop {
                // A panic here must lose one stall at most, and not stop the watch.
                true => catch_unwind(AssertUnwindSafe(|| monitor.visit(context))).ok(),
                false => None,
            };
            let visit = visit.unwrap_or_else(|| {
                context.watch.count_dropped((is_on || is_loop).into());
                monitor.skip(context)
            });
            if visit.is_retired {
                self.standby.remove(&monitor.detector);
                self.active.swap_remove(index).retire(context);
                continue;
            }
            schedule.add(monitor, &visit);
            match monitor.idle_mark().filter(|_| visit.is_quiet) {
                Some(mark) => self.idle.add(self.active.swap_remove(index), mark),
                None => index += 1,
            }
        }
        schedule
    }
}

impl Schedule {
    fn add(&mut self, monitor: &Monitor, visit: &Visit) {
        let soonest = match monitor.is_loop() {
            false => &mut self.for_others,
            true if visit.is_timed => &mut self.for_timed_loops,
            true => {
                self.is_busy |= !visit.is_quiet;
                &mut self.for_polled_loops
            }
        };
        *soonest = earliest(*soonest, Some(visit.next));
        self.for_others = earliest(self.for_others, visit.next_chore);
        if monitor.detector.scheduler().is_some() {
            let period = overdue_after(monitor.detector.identity().watch_group.threshold());
            self.turn_period = earliest(self.turn_period, Some(period));
        }
    }
}

fn earliest<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::heartbeat::waker::WatchdogWaker;

    #[test]
    fn a_wake_up_dates_from_when_the_watchdog_was_first_needed() {
        let waker = WatchdogWaker::default();
        waker.wake_as_of(Stamp(7));
        waker.wake_as_of(Stamp(1));
        assert_eq!([waker.take_needed_since(), waker.take_needed_since()], [Some(Stamp(1)), None]);
    }
}

//! The watchdog's visit to one thread. It carries data from stage to stage, and the tracker makes
//! the decisions.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::outbox::Outbox;
use crate::heartbeat::Beat;
use crate::record::Cause;
use crate::sys::clock::Stamp;
use crate::target::Target;
use crate::target::unwind::Unwinder;
use crate::watch::detector::{Detector, Findings, IdleMark, State};
use crate::watch::episode::{Limits, Observation, Output, Tracker};
use crate::watch::sampler::{PauseDetector, Sampler, Stacks};
use crate::watch::state::WatchState;

/// A loop that finds work this soon after a stop is taken to have had it waiting.
const AFTER_STOP: Duration = Duration::from_millis(50);

/// What all visits share.
pub struct VisitContext {
    pub watch: Arc<WatchState>,
    pub pauses: PauseDetector,
    pub outbox: Outbox,
    unwinder: Unwinder,
    findings: Findings,
    output: Output,
    /// When this round began, and when the one before it did.
    rounds: [Stamp; 2],
    /// The end of the last stop that was counted for an idle foreign worker. Such workers share
    /// their work and wake each other, so one stall stands for them all.
    stop_of_workers: Stamp,
}

impl VisitContext {
    pub fn new(
        watch: Arc<WatchState>,
        unwinder: Unwinder,
        pauses: PauseDetector,
        outbox: Outbox,
    ) -> Self {
        let (findings, output, rounds, stop_of_workers) = Default::default();
        Self { watch, pauses, outbox, unwinder, findings, output, rounds, stop_of_workers }
    }

    pub fn begin_round(&mut self) {
        self.rounds = [Stamp::now(), self.rounds[0]];
    }

    /// When the loops need their last visit for the newest stop, if they have not had it yet.
    pub fn last_visit_for_stop(&self) -> Option<Stamp> {
        Some(self.pauses.absences.paused.newest().end + AFTER_STOP.into())
            .filter(|&due| due > self.rounds[0])
    }

    fn recent_stop(&self) -> Option<Range<Stamp>> {
        Some(self.pauses.absences.paused.newest())
            .filter(|it| it.end + AFTER_STOP.into() > self.rounds[1])
    }
}

/// The first three stages, for one thread.
pub struct Monitor {
    pub detector: Arc<dyn Detector>,
    /// Whether the thread has a timer that the watchdog can wait on.
    has_timer: bool,
    /// There is none until the detector knows its thread.
    sampler: Option<Box<Sampler>>,
    tracker: Tracker,
    last_beat: Option<Beat>,
}

/// What a visit found.
pub struct Visit {
    /// When the thread could next become overdue.
    pub next: Stamp,
    /// Whether its timer will fire in time for that.
    pub is_timed: bool,
    /// When it needs a visit in any case, to update an episode or to release a profiler.
    pub next_chore: Option<Stamp>,
    /// Whether the thread has been idle since the last visit, and will say when it no longer is.
    pub is_quiet: bool,
    pub is_retired: bool,
}

impl Monitor {
    pub fn new(detector: Arc<dyn Detector>, has_timer: bool) -> Self {
        let tracker = Tracker::new(detector.identity().created);
        Self { detector, has_timer, sampler: None, tracker, last_beat: None }
    }

    pub fn is_loop(&self) -> bool {
        self.detector.identity().role.loop_number().is_some()
    }

    pub fn visit(&mut self, context: &mut VisitContext) -> Visit {
        let (limits, stack_floor) = (self.limits(), self.bind(&*context.watch.target));
        context.findings.clear();
        let (mut state, now) = (self.poll(context), Stamp::now());
        let is_unchanged = self.last_beat.replace(state.beat) == Some(state.beat);
        if self.tracker.is_eventful(now, &state, &context.findings, limits) {
            let (overdue, mut stacks) =
                (self.tracker.overdue(now, state.beat, limits), Stacks::default());
            self.sample(overdue, stack_floor, &mut stacks, context);
            // Poll again: the stacks belong to the dispatch only if the thread is still in it.
            state = self.poll(context);
            let read_at = self.tracker.last_reading().map(|reading| reading.at);
            if context.findings.stalls.iter().any(|stall| Some(stall.end) > read_at) {
                let reading = self.sampler.as_mut().map(|sampler| sampler.read(&*self.detector));
                reading.into_iter().for_each(|reading| self.tracker.add_reading(reading));
            }
            self.observe(overdue, stacks, state, context);
        }
        self.check_stop(state, context);
        self.detector.end_visit();
        let release = self.sampler.as_mut().and_then(|sampler| sampler.release_profiler_by(now));
        let (beat, now) = (state.beat, Stamp::now());
        let says_when_it_wakes = beat.is_idle() && !state.needs_polling;
        let timer = self.detector.timer();
        Visit {
            next: self.tracker.next_visit(now, beat, limits),
            is_timed: self.has_timer
                && (says_when_it_wakes || timer.is_some_and(|it| it.is_set(now, limits.threshold))),
            next_chore: self.tracker.next_update(now).into_iter().chain(release).min(),
            is_quiet: is_unchanged && says_when_it_wakes && timer.is_none(),
            is_retired: state.is_retired,
        }
    }

    /// Replaces a visit that panicked or was not wanted. It forgets the thread's open episodes, and
    /// asks the analyst to end their records.
    pub fn skip(&mut self, context: &mut VisitContext) -> Visit {
        *self = Self::new(self.detector.clone(), self.has_timer);
        self.act_on_output(context);
        context.outbox.abandon(&self.detector);
        context.findings.clear();
        let is_retired = self.detector.poll(&mut context.findings).is_retired;
        let next = Stamp::now() + self.limits().threshold;
        Visit { next, is_timed: false, next_chore: None, is_quiet: false, is_retired }
    }

    pub fn retire(self, context: &mut VisitContext) {
        let last = self.tracker.last_reading().map(|reading| reading.schedstat);
        context.watch.loops.retire(&self.detector, last.unwrap_or_default());
        context.outbox.abandon(&self.detector);
        context.watch.detectors.remove(self.detector.identity().id);
    }

    /// Whether the watchdog may park without missing a stall of this thread.
    pub fn may_park(&self) -> bool {
        !self.is_loop() || self.has_timer || Some(self.detector.state().beat) == self.last_beat
    }

    /// A mark that shows when the thread needs another visit, if it needs none until it moves.
    pub fn idle_mark(&self) -> Option<IdleMark> {
        let beat = self.last_beat.filter(|beat| beat.is_idle() && self.tracker.is_at_rest())?;
        self.sampler.as_ref().filter(|it| !it.has_profiler())?;
        self.detector.idle_mark(beat)
    }

    fn limits(&self) -> Limits {
        Limits {
            threshold: self.detector.identity().watch_group.threshold(),
            is_loop: self.is_loop(),
            max_polls: self.detector.scheduler().and_then(|it| it.max_polls_per_turn()),
        }
    }

    /// Gets ready to sample the thread, and returns the floor of its stack.
    fn bind(&mut self, target: &dyn Target) -> u64 {
        let Some(binding) = self.detector.binding() else { return u64::MAX };
        // Loop 0 can turn out to run on another thread than the one that built it.
        self.sampler.take_if(|sampler| sampler.thread.tid() != binding.thread.tid());
        if self.sampler.is_none() {
            let mut sampler = Sampler::new(binding.thread);
            self.is_loop().then(|| sampler.prepare(target, self.limits().threshold));
            self.sampler = Some(sampler.into());
        }
        binding.stack_floor
    }

    fn poll(&mut self, context: &mut VisitContext) -> State {
        let state = self.detector.poll(&mut context.findings);
        // An overdue thread is read with its status, which a reading with none would only blur.
        let is_overdue = self.tracker.overdue(Stamp::now(), state.beat, self.limits()).is_some();
        let readings =
            context.findings.readings.drain(..).filter(|it| it.status.is_some() || !is_overdue);
        readings.for_each(|reading| self.tracker.add_reading(reading));
        state
    }

    fn sample(
        &mut self,
        overdue: Option<Beat>,
        floor: u64,
        stacks: &mut Stacks,
        context: &mut VisitContext,
    ) {
        let VisitContext { watch, unwinder, .. } = context;
        let Some(sampler) = &mut self.sampler else { return };
        let reading = overdue.map(|_| sampler.read(&*self.detector));
        overdue.inspect(|beat| sampler.read_faults(beat.since));
        reading.inspect(|&reading| self.tracker.add_reading(reading));
        // This comes first, since a handler that has just blocked may hold the allocator's lock. The
        // stack is copied before anything is allocated.
        if reading.and_then(|reading| reading.status).is_some_and(|status| status.is_blocked) {
            sampler.collect_blocked(unwinder, floor, stacks);
        }
        watch.count_dropped(sampler.collect_running(unwinder, floor, stacks));
        if let Some(blocked) = &stacks.blocked {
            watch.target.sources().blocked.store(blocked.is_ok(), Ordering::Relaxed);
        }
    }

    fn observe(
        &mut self,
        overdue: Option<Beat>,
        stacks: Stacks,
        state: State,
        context: &mut VisitContext,
    ) {
        context.pauses.note_stop();
        let (findings, absences) = (&context.findings, &context.pauses.absences);
        let is_on_lock =
            matches!(&stacks.blocked, Some(Ok((_, wait))) if wait.cause == Cause::Lock);
        let observation = Observation { overdue, stacks, findings, state, absences };
        self.tracker.observe(observation, self.limits(), &mut context.output);
        self.act_on_output(context);
        if let Some(beat) = overdue.filter(|beat| is_on_lock && beat.since == state.beat.since)
            && let Some(wait) = self.sampler.as_ref().and_then(|sampler| sampler.last_blocked())
        {
            context.outbox.inquiries.open(&*self.detector, beat.since, wait);
        }
    }

    /// Reports the work that waited for a loop which was idle while the process was stopped.
    fn check_stop(&mut self, state: State, context: &mut VisitContext) {
        let Some(stop) = context.recent_stop().filter(|_| self.is_loop()) else { return };
        let Some(stall) = self.tracker.stall_in(stop, state.beat, self.limits()) else { return };
        if self.detector.scheduler().is_some()
            && std::mem::replace(&mut context.stop_of_workers, stall.end) == stall.end
        {
            return;
        }
        self.detector.add_lag(stall.start, stall.end);
        self.tracker.report(stall, self.limits(), &context.pauses.absences, &mut context.output);
        self.act_on_output(context);
    }

    fn act_on_output(&mut self, VisitContext { watch, output, outbox, .. }: &mut VisitContext) {
        let (stop, period) =
            (std::mem::take(&mut output.stop_sampling), output.profile_period.take());
        if let Some(sampler) = &mut self.sampler {
            stop.then(|| sampler.stop());
            period.inspect(|&period| sampler.profile(&*watch.target, period));
        }
        outbox.note_overwritten(&self.detector, std::mem::take(&mut output.lost));
        output.updates.drain(..).for_each(|update| outbox.send(&self.detector, update));
    }
}

//! The watchdog's visit to one thread. It carries data from stage to stage, and the tracker makes
//! the decisions.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::outbox::Outbox;
use crate::heartbeat::Beat;
use crate::sys::clock::Stamp;
use crate::target::unwind::Unwinder;
use crate::watch::detector::{Detector, Finished, IdleMark};
use crate::watch::episode::{Limits, Observation, Output, Plan, Tracker};
use crate::watch::sampler::{PauseDetector, Reading, Sampler, Stacks};
use crate::watch::state::WatchState;

/// What all visits share.
pub struct Tools {
    pub watch: Arc<WatchState>,
    pub unwinder: Unwinder,
    pub pauses: PauseDetector,
    pub output: Output,
    pub outbox: Outbox,
}

/// The first three stages, for one thread.
pub struct Monitor {
    pub detector: Arc<dyn Detector>,
    /// There is none until the detector knows its thread.
    sampler: Option<Sampler>,
    tracker: Tracker,
    last_beat: Option<Beat>,
}

/// What a visit found.
pub struct Visit {
    pub next: Stamp,
    /// Whether the thread has been idle since the last visit, and will say when it no longer is.
    pub is_quiet: bool,
    pub is_retired: bool,
}

impl Monitor {
    pub fn new(detector: Arc<dyn Detector>) -> Self {
        Self { detector, sampler: None, tracker: Tracker::default(), last_beat: None }
    }

    pub fn is_loop(&self) -> bool {
        self.detector.identity().role.loop_number().is_some()
    }

    pub fn visit(&mut self, tools: &mut Tools) -> Visit {
        let (limits, mut finished) = (self.limits(), Finished::default());
        let (first, now) = (self.detector.poll(&mut finished), Stamp::now());
        let is_unchanged = self.last_beat.replace(first.beat) == Some(first.beat);
        if let Some(plan) = self.tracker.plan(now, first.beat, &finished, limits) {
            let stacks = self.sample(plan, tools);
            // Poll again: the stacks belong to the dispatch only if the thread is still in it.
            let state = self.detector.poll(&mut finished);
            let read_at = self.sampler.as_ref().map(|sampler| sampler.last_reading.at);
            if finished.stalls.iter().any(|stall| Some(stall.end) > read_at) {
                self.read(true, tools);
            }
            let observation = Observation { overdue: plan.overdue, stacks, finished, state };
            self.tracker.observe(observation, limits, &mut tools.output);
            self.act_on_output(tools);
        }
        self.sampler.iter_mut().for_each(|sampler| sampler.release_profiler_by(now));
        Visit {
            next: self.tracker.next_visit(now, first.beat, limits),
            is_quiet: is_unchanged && first.beat.is_idle() && !first.needs_polling,
            is_retired: first.is_retired,
        }
    }

    /// Replaces a visit that panicked or was not wanted. It forgets the thread's open episodes, and
    /// asks the analyst to end their records.
    pub fn skip(&mut self, tools: &mut Tools) -> Visit {
        *self = Self::new(self.detector.clone());
        self.act_on_output(tools);
        tools.outbox.abandon(&self.detector);
        let is_retired = self.detector.poll(&mut Finished::default()).is_retired;
        Visit { next: Stamp::now() + self.limits().threshold, is_quiet: false, is_retired }
    }

    pub fn retire(self, tools: &mut Tools) {
        let last = self.sampler.map(|sampler| sampler.last_reading.schedstat);
        tools.watch.loops.retire(&self.detector, last.unwrap_or_default());
        tools.outbox.abandon(&self.detector);
        tools.watch.detectors.remove(self.detector.identity().id);
    }

    /// Whether the watchdog may park without missing a stall of this thread.
    pub fn may_park(&self) -> bool {
        !self.is_loop() || Some(self.detector.state().beat) == self.last_beat
    }

    /// Releases the profiler, which the watchdog will not be awake to do later.
    pub fn park(&mut self) {
        self.sampler.iter_mut().for_each(|sampler| sampler.release_profiler_by(Stamp(u64::MAX)));
    }

    /// A mark that shows when the thread needs another visit, if it needs none until it moves.
    pub fn idle_mark(&self) -> Option<IdleMark> {
        let beat = self.last_beat.filter(|&beat| self.tracker.is_at_rest(beat))?;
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

    fn sample(&mut self, plan: Plan, tools: &mut Tools) -> Stacks {
        let (mut stacks, absence) = (Stacks::default(), tools.pauses.absence(Stamp::now()));
        let Some(binding) = self.detector.binding() else { return stacks };
        // Loop 0 can turn out to run on another thread than the one that built it.
        self.sampler.take_if(|sampler| sampler.thread.tid() != binding.thread.tid());
        let sampler = self.sampler.get_or_insert_with(|| {
            let mut sampler = Sampler::new(binding.thread);
            if self.detector.identity().role.loop_number().is_some() {
                sampler.prepare(&*tools.watch.target);
            }
            self.tracker.change_thread(sampler.first_reading(absence));
            sampler
        });
        let (unwinder, floor) = (&mut tools.unwinder, binding.stack_floor);
        // Unwinding allocates, and a handler that has just blocked may hold the allocator's lock.
        let is_blocked_first = plan.overdue.is_some() && sampler.is_blocked_while_profiled();
        if !is_blocked_first {
            tools.watch.count_dropped(sampler.collect_running(unwinder, floor, &mut stacks));
        }
        let reading @ Reading { status, .. } =
            sampler.read(&*self.detector, plan.with_status, &mut tools.pauses);
        self.tracker.add_reading(reading);
        if plan.overdue.is_some() && status.is_some_and(|status| status.is_blocked) {
            sampler.collect_blocked(unwinder, floor, &mut stacks);
        }
        if is_blocked_first {
            tools.watch.count_dropped(sampler.collect_running(unwinder, floor, &mut stacks));
        }
        if let Some(blocked) = &stacks.blocked {
            tools.watch.target.sources().blocked.store(blocked.is_ok(), Ordering::Relaxed);
        }
        stacks
    }

    fn read(&mut self, with_status: bool, tools: &mut Tools) {
        if let Some(sampler) = &mut self.sampler {
            self.tracker.add_reading(sampler.read(&*self.detector, with_status, &mut tools.pauses));
        }
    }

    fn act_on_output(&mut self, Tools { watch, output, outbox, .. }: &mut Tools) {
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

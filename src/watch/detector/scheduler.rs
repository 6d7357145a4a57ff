//! The detector of a worker of another scheduler, such as tokio.
//!
//! The worker's heartbeat is exact only inside named futures. The rest of its time is one unnamed
//! dispatch, and this detector reports each of its [`Turns`] as a dispatch. It also keeps the lag of
//! every dispatch longer than the threshold, which the worker leaves out of its own totals.

use std::time::Duration;

use parking_lot::Mutex;

use super::delays::Delays;
use super::heartbeat::HeartbeatDetector;
use super::turns::{Turns, WorkerReading};
use super::{Binding, Detector, Findings, Identity, Reading, State};
use crate::heartbeat::lag::LagTotals;
use crate::heartbeat::scheduler::{ForeignWorker, Scheduler};
use crate::heartbeat::timer::{WatchdogTimer, overdue_after};
use crate::heartbeat::{Activity, Beat};
use crate::sys::clock::{Stamp, Ticks};

/// The least time between two searches for threads that have taken a worker over.
const DISCOVERY_GAP: Duration = Duration::from_millis(100);
/// How often the counters are read again if the beat changes meanwhile.
const MAX_TRIES: usize = 3;

pub struct SchedulerDetector {
    published: HeartbeatDetector,
    /// Nothing allocates while this is locked.
    history: Mutex<PollHistory>,
}

/// What the watchdog's polls have shown.
#[derive(Clone, Copy, Default)]
struct PollHistory {
    /// The published dispatch that the last poll fell in.
    dispatch: Dispatch,
    turns: Turns,
    delays: Delays,
    /// The start of a dispatch or turn in which the thread was not working for the scheduler.
    dismissed: Option<Stamp>,
    /// The lag of the long dispatches that have ended.
    lag: LagTotals,
    /// The end of the last long gap between polls that has been counted as busy.
    busy_gap_end: Stamp,
    /// The time up to the last poll that has not been counted as busy, as a point on the clock.
    not_busy: Stamp,
    /// The last poll at which that had grown by much. All the time since is in the lag already.
    busy_since: Stamp,
    /// The start of the last backlog that was ended here, and not by the thread.
    ended_backlog: Option<Stamp>,
    wants_discovery: bool,
    is_discovery_due: bool,
    next_discovery: Stamp,
}

#[derive(Clone, Copy, Default)]
struct Dispatch {
    since: Stamp,
    last_poll: Stamp,
    /// The scheduler's count at the first poll that fell wholly inside it.
    first_count: Option<u64>,
    lag: LagTotals,
}

impl SchedulerDetector {
    pub fn new(published: HeartbeatDetector) -> Self {
        Self { published, history: Mutex::default() }
    }

    fn worker(&self) -> &ForeignWorker {
        self.published.heartbeat.foreign().expect("this detector is made for a foreign worker")
    }

    /// Reads the heartbeat and the counters, during one dispatch unless dispatches are very short.
    fn read(&self) -> WorkerReading {
        let (heartbeat, worker, mut retries) =
            (&self.published.heartbeat, self.worker(), 1..MAX_TRIES);
        loop {
            // Another thread retires a worker, which may be in the middle of anything.
            let is_retired = heartbeat.is_retired();
            let mut published = State { is_retired, ..self.published.state() };
            let (progress, many_turns) = (worker.scheduler.progress(), worker.last_many_turns());
            let (since_checkpoint, now) = (worker.change_until(progress), Stamp::now());
            if heartbeat.beat() != published.beat && retries.next().is_some() {
                continue;
            }
            if is_retired {
                published.beat.activity = Activity::IDLE;
            }
            let (threshold, clocks) = (self.identity().watch_group.threshold(), None);
            return WorkerReading {
                published,
                progress,
                since_checkpoint,
                many_turns,
                clocks,
                now,
                threshold,
            };
        }
    }

    /// As [`Self::read`], with the thread's clocks if nothing else shows how it spends its time.
    fn read_with_clocks(&self, history: &PollHistory) -> WorkerReading {
        let first = self.read();
        let is_needed = first.published.beat.activity == Activity::UNNAMED
            && !history.turns.is_still_parked(first.progress);
        let Some(binding) = is_needed.then(|| self.binding()).flatten() else { return first };
        // The clocks come first, so that none of their time can belong to a later turn.
        let clocks = binding.thread.cpu_time().ok().zip(binding.thread.schedstat().ok());
        WorkerReading { clocks, ..self.read() }
    }

    /// Adds the dispatches that ended before the reading to the lag, and to `findings` if they were
    /// stalls.
    fn finish_dispatches(
        &self,
        history: &mut PollHistory,
        reading: &WorkerReading,
        findings: &mut Findings,
    ) {
        let (first, followed) = (findings.stalls.len(), history.dispatch);
        self.published.read_stalls(&reading.published, findings);
        let mut end = reading.many_turns.filter(|it| it.start == followed.since).map(|it| it.end);
        for stall in findings.stalls[first..].iter().filter(|it| it.kind.is_dispatch()) {
            if stall.start == followed.since {
                end = Some(stall.end);
            } else {
                history.lag = history.lag.plus(&LagTotals::busy_from(stall.start).at(stall.end));
            }
        }
        history.turns.hand_over(findings);
        findings.stalls[first..].iter().for_each(|stall| history.delays.skip_until(stall.end));
        findings.stalls.retain(|it| !it.kind.is_dispatch() || history.dismissed != Some(it.start));
        let since = reading.published.beat.since;
        if since != followed.since || reading.published.is_retired {
            let end = end.unwrap_or(followed.last_poll);
            if end - followed.since > reading.threshold {
                history.lag = history.lag.plus(&followed.lag.at(end));
            }
            history.dispatch = Dispatch { since, ..Dispatch::default() };
        }
    }

    /// Adds the thread's own readings and the poll's to `findings`, with the delays that they show.
    fn add_readings(
        &self,
        history: &mut PollHistory,
        poll: &WorkerReading,
        findings: &mut Findings,
    ) {
        let (first, beat) = (findings.readings.len(), history.beat(poll));
        if !self.published.read_readings(&poll.published, findings) {
            history.delays.note_gap();
        }
        for own in &mut findings.readings[first..] {
            own.busy = own.busy.map(|busy| busy + history.lag.busy());
        }
        findings.readings.extend(poll.clocks.map(|(cpu, schedstat)| Reading {
            at: poll.now,
            cpu,
            schedstat,
            is_idle: beat.is_idle(),
            is_wake_up: false,
            wakes: self.wakes(),
            busy: self.polled_lag(history, poll).map(|lag| lag.busy()),
            status: None,
        }));
        if history.dismissed == Some(beat.since) {
            history.delays.skip_until(poll.now);
        }
        let busy_since = if beat.is_idle() { poll.now } else { beat.since };
        for &reading in &findings.readings[first..] {
            if let Some(delay) = history.delays.follow(reading, busy_since, poll.threshold) {
                self.add_uncounted_lag(history, delay.start, delay.end);
                findings.stalls.push(delay);
            }
        }
    }

    fn add_uncounted_lag(&self, history: &PollHistory, start: Stamp, end: Stamp) {
        if (history.busy_gap_end..history.busy_since).contains(&start) {
            self.published.add_lag(start, end.min(history.busy_since));
        }
    }

    /// The lag of all dispatches, long and short.
    fn polled_lag(&self, history: &PollHistory, reading: &WorkerReading) -> Option<LagTotals> {
        let (since, followed) = (reading.published.beat.since, history.dispatch);
        let short_dispatches = self.published.heartbeat.lag()?.at(since);
        let current = history.dispatch_lag(reading, short_dispatches.oldest());
        let total = current.plus(&short_dispatches).plus(&history.lag);
        // The next poll adds a long dispatch that has just ended. Until then it must not vanish.
        let has_just_ended =
            followed.since != since && followed.last_poll - followed.since > reading.threshold;
        Some(if has_just_ended { total.plus(&followed.lag) } else { total })
    }

    fn lag_at(&self, now: Stamp) -> Option<LagTotals> {
        let history = *self.history.lock();
        self.polled_lag(&history, &WorkerReading { now, ..self.read() })
    }
}

impl Detector for SchedulerDetector {
    fn identity(&self) -> &Identity {
        self.published.identity()
    }

    fn poll(&self, findings: &mut Findings) -> State {
        let mut history = self.history.lock();
        let reading = self.read_with_clocks(&history);
        let has_moved = history.follow(&reading);
        self.finish_dispatches(&mut history, &reading, findings);
        let state = history.state(&reading);
        if let Some(backlog) = reading.published.backlog.filter(|_| state.backlog.is_none())
            && history.ended_backlog.replace(backlog.start) != Some(backlog.start)
        {
            findings.stalls.push(backlog);
        }
        if !state.is_retired {
            let oldest = self.published.heartbeat.lag().and_then(|lag| lag.oldest());
            history.advance_lag(&reading, oldest);
            if let Some(lag) = self.polled_lag(&history, &reading) {
                history.note_busy_time(lag.busy(), &reading);
            }
            self.add_readings(&mut history, &reading, findings);
        }
        findings.stalls.sort_unstable_by_key(|stall| stall.end);
        history.plan_discovery(has_moved, state.beat, &reading);
        state
    }

    fn end_visit(&self) {
        if std::mem::take(&mut self.history.lock().is_discovery_due) {
            self.worker().scheduler.discover_workers();
        }
    }

    fn stand_in(&self) {
        if let Some(mut history) = self.history.try_lock() {
            let reading = self.read_with_clocks(&history);
            history.wants_discovery |= history.follow(&reading);
        }
    }

    fn state(&self) -> State {
        let history = *self.history.lock();
        history.state(&self.read())
    }

    fn lag(&self, now: Stamp) -> Option<LagTotals> {
        Some(self.lag_at(now)?.plus(&self.published.added_lag()))
    }

    fn busy(&self, now: Stamp) -> Option<Ticks> {
        self.lag_at(now).map(|lag| lag.busy())
    }

    fn add_lag(&self, start: Stamp, end: Stamp) {
        self.add_uncounted_lag(&self.history.lock(), start, end);
    }

    fn wakes(&self) -> u64 {
        self.published.wakes()
    }

    fn binding(&self) -> Option<Binding> {
        self.published.binding()
    }

    fn timer(&self) -> Option<&WatchdogTimer> {
        self.published.timer()
    }

    fn scheduler(&self) -> Option<&dyn Scheduler> {
        Some(&*self.worker().scheduler)
    }

    fn dismiss(&self, start: Stamp) {
        // The request may be older than what the polls have found since.
        let mut history = self.history.lock();
        history.dismissed = history.dismissed.max(Some(start));
    }
}

impl PollHistory {
    /// Takes in the counters. Returns whether they have moved without the thread, in which case
    /// another thread may be doing the work.
    fn follow(&mut self, reading: &WorkerReading) -> bool {
        let (beat, progress) = (reading.published.beat, reading.progress);
        let is_new_turn = self.turns.follow(reading);
        if beat.is_idle() || beat.activity == Activity::UNNAMED || beat.since != self.dispatch.since
        {
            return is_new_turn;
        }
        // No worker parks, or ends a turn, in the middle of its own poll.
        let first_count = *self.dispatch.first_count.get_or_insert(progress.count);
        let is_handed_over = progress.is_parked() || progress.count != first_count;
        if is_handed_over {
            self.dismissed = Some(beat.since);
        }
        is_handed_over
    }

    /// Discovery allocates. So it waits until the turn that called for it has ended or has been
    /// sampled, in case that turn holds the allocator's lock.
    fn plan_discovery(&mut self, has_moved: bool, beat: Beat, reading: &WorkerReading) {
        let is_overdue = reading.now - beat.since >= overdue_after(reading.threshold);
        let is_safe = (has_moved && self.wants_discovery) || beat.is_idle() || is_overdue;
        self.wants_discovery |= has_moved;
        if self.wants_discovery && is_safe && reading.now >= self.next_discovery {
            (self.wants_discovery, self.is_discovery_due) = (false, true);
            self.next_discovery = reading.now + DISCOVERY_GAP.into();
        }
    }

    /// The published beat, corrected for turns, parking and dismissal.
    fn beat(&self, reading: &WorkerReading) -> Beat {
        let Beat { mut since, activity } = reading.published.beat;
        let is_unnamed = activity == Activity::UNNAMED;
        if is_unnamed {
            since = self.turns.start(reading).unwrap_or(reading.now);
        }
        let is_idle = (is_unnamed && reading.progress.is_parked()) || self.dismissed == Some(since);
        Beat { since, activity: if is_idle { Activity::IDLE } else { activity } }
    }

    fn state(&self, reading: &WorkerReading) -> State {
        let (published, beat) = (reading.published, self.beat(reading));
        // In each of these cases the thread would end its backlog at its next checkpoint.
        let is_over = published.is_retired
            || beat.activity != published.beat.activity
            || (beat != published.beat && reading.now - published.beat.since > reading.threshold);
        let backlog = published.backlog.filter(|_| !is_over);
        State { beat, backlog, needs_polling: !published.beat.is_idle(), ..published }
    }

    fn advance_lag(&mut self, reading: &WorkerReading, oldest: Option<Stamp>) {
        let lag = self.dispatch_lag(reading, oldest);
        if lag.busy() - self.dispatch.lag.busy() > reading.threshold {
            self.busy_gap_end = reading.now;
        }
        (self.dispatch.lag, self.dispatch.last_poll) = (lag, reading.now);
    }

    fn note_busy_time(&mut self, busy: Ticks, reading: &WorkerReading) {
        let earlier = std::mem::replace(&mut self.not_busy, reading.now - busy);
        if (self.not_busy - earlier).0 > reading.threshold.0 / 4 {
            self.busy_since = reading.now;
        }
    }

    /// The lag of the published dispatch so far. The thread is taken to have gone on since the last
    /// poll as that poll found it. `oldest` is the oldest work as of the dispatch's start.
    fn dispatch_lag(&self, reading: &WorkerReading, oldest: Option<Stamp>) -> LagTotals {
        let (since, beat) = (reading.published.beat.since, self.beat(reading));
        let has_parked = beat.activity == Activity::UNNAMED && reading.since_checkpoint.has_parked;
        let oldest =
            oldest.filter(|_| !reading.since_checkpoint.has_turned).unwrap_or(since).min(since);
        let mut lag = LagTotals::default();
        if self.dispatch.since == since && self.dispatch.last_poll >= since {
            lag = self.dispatch.lag;
        } else if !beat.is_idle() && !has_parked {
            lag.advance(since, Some(oldest));
        }
        let oldest = if beat.since == since { oldest } else { beat.since };
        lag.advance(reading.now, (!beat.is_idle()).then_some(oldest));
        lag
    }
}

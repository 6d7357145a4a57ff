//! The watchdog's visit to one thread.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Tools;
use super::episode::Episode;
use super::split::{Absence, Reading, State};
use crate::heartbeat::unmarked::Lookout;
use crate::heartbeat::{Activity, Beat, Heartbeat, RING_SIZE, Role, Span, SpanKind};
use crate::sys::clock::{Stamp, Ticks};
use crate::sys::procfs::{Schedstat, Status, ThreadFiles};
use crate::watch::capture::{self, BlockedSample, RunningSample, RunningSampler, Wait};
use crate::watch::unwind::RawStack;

/// Readings kept, which must reach back to the start of a stall when it is first seen.
const READINGS: usize = 16;
const LONGEST_READING: Duration = Duration::from_micros(400);
const SHORTEST_INTERVAL: Duration = Duration::from_micros(250);
const LONGEST_INTERVAL: Duration = Duration::from_millis(50);
/// A perf event and its ring are closed after this long without use.
const KEEP_SAMPLER: Duration = Duration::from_secs(2);

/// Sampling begins early, so that a stall just over the threshold has a stack.
pub fn overdue_after(threshold: Ticks) -> Ticks {
    Ticks(threshold.0 / 2)
}

pub struct Watched {
    pub heartbeat: Arc<Heartbeat>,
    thread: Option<Arc<ThreadFiles>>,
    lookout: Lookout,
    readings: VecDeque<Reading>,
    last_beat: Option<Beat>,
    /// The next finished stall to read from the ring.
    next_finished: u64,
    dispatch: Option<Episode>,
    backlog: Option<Episode>,
    /// A backlog that began before this has been reported as finished.
    backlog_ended: Stamp,
    /// With when it was last used.
    sampler: Option<(RunningSampler, Stamp)>,
    last_blocked: Option<BlockedSample>,
    /// When the overdue dispatch is next sampled.
    next_sample: Stamp,
}

/// What was read from the thread at one moment. Only an overdue one has a status or a blocked stack.
struct Look {
    reading: Reading,
    status: Option<Status>,
    running: Vec<RunningSample>,
    blocked: Option<std::io::Result<Option<BlockedSample>>>,
}

/// What a visit found.
pub struct Visit {
    /// When to come again. For an idle loop this is the soonest that it could become overdue.
    pub next: Stamp,
    /// Whether it has been idle since the last visit.
    pub quiet: bool,
}

impl Watched {
    pub fn new(heartbeat: Arc<Heartbeat>) -> Self {
        Self {
            heartbeat,
            thread: None,
            lookout: Lookout::default(),
            readings: VecDeque::new(),
            last_beat: None,
            next_finished: 0,
            dispatch: None,
            backlog: None,
            backlog_ended: Stamp(0),
            sampler: None,
            last_blocked: None,
            next_sample: Stamp(0),
        }
    }

    /// For a thread whose stalls so far are not to be reported.
    pub fn from_now_on(heartbeat: Arc<Heartbeat>) -> Self {
        Self { next_finished: heartbeat.finished(), ..Self::new(heartbeat) }
    }

    /// Forgets all that is in progress, and has the records of it ended as they stand.
    pub fn start_afresh(&mut self, tools: &Tools) -> Visit {
        for id in self.open_episodes().filter(|it| it.was_sent).filter_map(|it| it.id) {
            tools.watch.unrecorded.lock().ended.push(id);
        }
        *self = Self::from_now_on(self.heartbeat.clone());
        Visit { next: Stamp::now() + self.heartbeat.watch_group.threshold(), quiet: false }
    }

    /// Closes the perf event, which the watchdog will not be awake to do later.
    pub fn rest(&mut self) {
        self.sampler.take_if(|_| self.dispatch.is_none());
    }

    pub fn visit(&mut self, tools: &mut Tools) -> Visit {
        let is_silent = self.lookout.look(&self.heartbeat);
        let (beat, now) = (self.heartbeat.beat(), Stamp::now());
        let threshold = self.heartbeat.watch_group.threshold();
        let is_idle = beat.activity == Activity::IDLE;
        let quiet = self.last_beat.replace(beat) == Some(beat) && is_idle;
        let next = if is_idle { now } else { beat.since } + overdue_after(threshold);
        // An unmarked thread that is retired, or found to be elsewhere, goes idle with no new stamp.
        let same_dispatch =
            !is_idle && self.dispatch.as_ref().is_some_and(|episode| episode.start == beat.since);
        // A stall goes on as one, even if the threshold is raised meanwhile.
        let is_overdue = next <= now || same_dispatch;
        if same_dispatch && now < self.next_sample {
            return Visit { next: self.next_sample, quiet };
        }
        // Other threads bring the watchdog round far more often than a worker's long limit needs.
        let is_fresh = self.readings.back().is_some_and(|last| (now - last.at).0 < threshold.0 / 8);
        if self.has_news()
            || is_overdue
            || !(is_fresh || (quiet && self.read_since(beat)))
            || self.thread.is_none()
        {
            self.examine(is_overdue.then_some(beat), tools);
        }
        self.sampler
            .take_if(|(_, used)| self.dispatch.is_none() && now - *used > KEEP_SAMPLER.into());
        let next = if self.dispatch.is_some() { self.next_sample } else { next };
        Visit { next, quiet: quiet && !is_silent }
    }

    /// Whether the watchdog may park without leaving a stall of this thread's unseen.
    pub fn is_at_rest(&self) -> bool {
        self.heartbeat.role.loop_number().is_none()
            || (self.heartbeat.beat().activity == Activity::IDLE
                && self.heartbeat.finished() == self.next_finished)
    }

    /// After a quiet visit: whether the next has nothing to do unless the thread itself stirs.
    pub fn may_lie_dormant(&self) -> bool {
        self.sampler.is_none()
            && self.thread.is_some()
            && self.heartbeat.unmarked().is_none()
            && !self.has_news()
            && self.last_beat.is_some_and(|beat| self.read_since(beat))
    }

    pub fn last_schedstat(&self) -> Schedstat {
        let Reading { run_queue, switches, .. } = self.readings.back().copied().unwrap_or_default();
        Schedstat { run_queue, switches }
    }

    fn open_episodes(&self) -> impl Iterator<Item = &Episode> {
        self.dispatch.iter().chain(&self.backlog)
    }

    fn has_news(&self) -> bool {
        self.open_episodes().next().is_some()
            || self.heartbeat.finished() > self.next_finished
            || (self.heartbeat.is_retired() && self.heartbeat.backlog().is_some())
    }

    /// The watchdog may then miss a whole stall, and only the thread's count of its blocks, from
    /// before and after, tells blocking from being preempted. It costs too much to read otherwise.
    fn is_short_of_cpu(&self) -> bool {
        self.readings.front().zip(self.readings.back()).is_some_and(|(oldest, newest)| {
            newest.run_queue.saturating_sub(oldest.run_queue) * 8
                > (newest.at - oldest.at).duration()
        })
    }

    /// Without the thread's state, a block that has not ended yet looks like a wait for a CPU.
    fn may_have_blocked(&self) -> bool {
        self.last_beat.is_some_and(|beat| {
            beat.activity != Activity::IDLE
                && (Stamp::now() - beat.since).0 > self.heartbeat.watch_group.threshold().0 / 8
        })
    }

    fn read_since(&self, beat: Beat) -> bool {
        self.readings.back().is_some_and(|last| last.at > beat.since)
    }

    /// Everything is read from the thread before its heartbeat is read again, so that what is kept
    /// is known to belong to the dispatch that it is kept for.
    fn examine(&mut self, overdue: Option<Beat>, tools: &mut Tools) {
        let mut look = self.look(overdue.is_some(), tools);
        let (beat, backlog) = (self.heartbeat.beat(), self.heartbeat.backlog());
        let overdue = overdue
            .filter(|overdue| overdue.since == beat.since && beat.activity != Activity::IDLE);

        self.read_finished(overdue, &mut look.running, tools);
        if let Some(mut ended) =
            self.dispatch.take_if(|episode| overdue.is_none_or(|beat| beat.since != episode.start))
        {
            // The thread has not noted it, so it ended short of the threshold by the thread's clock.
            self.stop_sampling();
            ended.account_for(&self.readings, ended.end);
            tools.report_if_counted(&mut ended, &self.heartbeat);
        }
        if let Some(beat) = overdue {
            self.follow_dispatch(beat, &mut look, tools);
        }
        if let Some(span) = backlog.filter(|_| self.heartbeat.has_moved_on()) {
            self.finish(span, &mut look.running, tools);
        }
        if let Some(span) = backlog.filter(|span| span.start >= self.backlog_ended) {
            self.follow_backlog(span, overdue.map_or(look.reading.at, |beat| beat.since), tools);
        }
    }

    fn look(&mut self, is_overdue: bool, tools: &mut Tools) -> Look {
        let thread = self.follow_thread(tools.punctuality.absence(Stamp::now()));
        let floor = self.heartbeat.stack_floor();
        let sampler = self.sampler.as_mut().filter(|sampler| sampler.0.is_started());
        let running = sampler
            .map(|sampler| sampler.0.collect(&mut tools.unwinder, floor, &tools.watch.sources));
        let with_status =
            is_overdue || self.has_news() || self.is_short_of_cpu() || self.may_have_blocked();
        let (reading, status) = self.take_reading(thread.as_deref(), with_status, tools);
        let status = status.filter(|_| is_overdue);
        let (is_blocked, last) =
            (status.as_ref().is_some_and(|status| !status.runnable), self.last_blocked.as_ref());
        let blocked = thread
            .filter(|_| is_blocked)
            .map(|thread| capture::sample_blocked(&thread, &mut tools.unwinder, floor, last));
        Look { reading, status, running: running.unwrap_or_default(), blocked }
    }

    fn follow_dispatch(&mut self, beat: Beat, look: &mut Look, tools: &mut Tools) {
        let (at, kind) = (look.reading.at, SpanKind::Dispatch(beat.activity));
        let mut episode = self.dispatch.take().unwrap_or_else(|| tools.begin(beat.since, kind));
        episode.seen(at, beat.activity);
        episode.account_for(&self.readings, at);
        episode.proof.follow(&self.readings, beat.since, self.heartbeat.watch_group.threshold());
        add_running(&mut episode, &mut look.running);
        self.add_blocked(&mut episode, look.blocked.take(), at, tools);
        self.plan_next_sample(&mut episode, look.status.as_ref(), &look.reading, tools);
        tools.report_progress(&mut episode, &self.heartbeat);
        self.dispatch = Some(episode);
    }

    fn follow_backlog(&mut self, span: Span, until: Stamp, tools: &mut Tools) {
        let mut episode = self.backlog.take().unwrap_or_else(|| tools.begin(span.start, span.kind));
        (episode.end, episode.kind) = (span.end, span.kind);
        episode.account_for(&self.readings, until);
        tools.report_progress(&mut episode, &self.heartbeat);
        self.backlog = Some(episode);
    }

    /// Loop 0 can turn out to run on another thread than the one that built it.
    fn follow_thread(&mut self, absence: Absence) -> Option<Arc<ThreadFiles>> {
        let thread = self.heartbeat.thread();
        if thread.as_ref().map(|it| it.tid) != self.thread.as_ref().map(|it| it.tid) {
            self.readings.clear();
            // The thread's own first reading covers a stall that comes before the watchdog does.
            self.readings.extend(thread.as_ref().and_then(|it| it.opened).map(
                |(at, cpu, stat)| Reading {
                    at,
                    cpu,
                    run_queue: stat.run_queue,
                    switches: stat.switches,
                    busy: Some(Ticks::ZERO),
                    absence,
                    ..Reading::default()
                },
            ));
            (self.thread, self.sampler) = (thread.clone(), None);
        }
        thread
    }

    fn take_reading(
        &mut self,
        thread: Option<&ThreadFiles>,
        with_status: bool,
        tools: &mut Tools,
    ) -> (Reading, Option<Status>) {
        // A thread that has exited keeps its last totals.
        let last = self.readings.back().copied().unwrap_or_default();
        let read = || {
            let began = Stamp::now();
            let status = thread.filter(|_| with_status).and_then(|it| it.status().ok());
            // In this order, a thread that is found to have run has had its wait added up.
            let cpu = thread.and_then(|it| it.tid.cpu_time().ok()).unwrap_or(last.cpu);
            let (run_queue, switches) = thread
                .and_then(|it| it.schedstat().ok())
                .map_or((last.run_queue, last.switches), |it| (it.run_queue, it.switches));
            let (wakes, lag, at) = (self.heartbeat.wakes(), self.heartbeat.lag(), Stamp::now());
            let state = status.as_ref().map(|it| State {
                blocked: !it.runnable,
                voluntary_switches: it.voluntary_switches,
            });
            let (busy, absence) = (lag.map(|lag| lag.at(at).busy()), last.absence);
            let is_idle = with_status && self.heartbeat.beat().activity == Activity::IDLE;
            let reading =
                Reading { at, cpu, run_queue, switches, wakes, is_idle, busy, absence, state };
            (reading, status, began)
        };
        // If the watchdog lost its own CPU in between, the totals are not of one moment.
        let prompt = (0..2).map(|_| read()).find(|it| it.0.at - it.2 < LONGEST_READING.into());
        let (mut reading, status, _) = prompt.unwrap_or_else(read);
        reading.absence = tools.punctuality.absence(reading.at);
        if self.readings.len() == READINGS {
            self.readings.pop_front();
        }
        self.readings.push_back(reading);
        (reading, status)
    }

    /// Reports the stalls that the thread has noted as finished.
    fn read_finished(
        &mut self,
        still_overdue: Option<Beat>,
        running: &mut Vec<RunningSample>,
        tools: &mut Tools,
    ) {
        let finished = self.heartbeat.finished();
        let mut lost = finished.saturating_sub(RING_SIZE).saturating_sub(self.next_finished);
        self.next_finished += lost;
        // The starts of stalls that were counted while they went on, and have yet to be read here.
        let mut counted: Vec<_> =
            self.open_episodes().filter(|it| it.id.is_some()).map(|it| it.start).collect();
        counted.retain(|&start| still_overdue.is_none_or(|beat| beat.since != start));
        while self.next_finished < finished {
            match self.heartbeat.finished_stall(self.next_finished) {
                // It has ended since the heartbeat was read, and is left for the next visit.
                Some(span) if still_overdue.is_some_and(|beat| span.end > beat.since) => break,
                Some(span) => {
                    counted.retain(|&start| start != span.start);
                    self.finish(span, running, tools);
                }
                None => lost += 1,
            }
            self.next_finished += 1;
        }
        if lost > 0 {
            tools.report_lost(&self.heartbeat, lost.saturating_sub(counted.len() as u64));
            let goes_on = self.heartbeat.backlog().map(|span| span.start);
            if let Some(mut ended) = self.backlog.take_if(|episode| Some(episode.start) != goes_on)
            {
                tools.report_if_counted(&mut ended, &self.heartbeat);
            }
        }
    }

    fn finish(&mut self, span: Span, running: &mut Vec<RunningSample>, tools: &mut Tools) {
        let is_dispatch = matches!(span.kind, SpanKind::Dispatch(_));
        if !is_dispatch && span.start < self.backlog_ended {
            return;
        }
        let open = if is_dispatch { &mut self.dispatch } else { &mut self.backlog };
        let (open, stale) = match open.take_if(|episode| episode.start <= span.start) {
            Some(episode) if episode.start == span.start => (Some(episode), None),
            stale => (None, stale),
        };
        if is_dispatch && (open.is_some() || stale.is_some()) {
            self.stop_sampling();
        }
        if let Some(mut stale) = stale {
            tools.report_if_counted(&mut stale, &self.heartbeat);
        }
        let mut episode = open.unwrap_or_else(|| tools.begin(span.start, span.kind));
        (episode.end, episode.kind) = (span.end, span.kind);
        if self.readings.back().is_none_or(|last| last.at < span.end) {
            self.take_reading(self.thread.clone().as_deref(), true, tools);
        }
        episode.account_for(&self.readings, span.end);
        if is_dispatch {
            add_running(&mut episode, running);
        } else {
            self.backlog_ended = span.end;
        }
        tools.report_end(&mut episode, &self.heartbeat);
    }

    fn add_blocked(
        &mut self,
        episode: &mut Episode,
        sample: Option<std::io::Result<Option<BlockedSample>>>,
        at: Stamp,
        tools: &Tools,
    ) {
        let Some(sample) = sample.and_then(Result::transpose) else { return };
        tools.watch.sources.blocked.store(sample.is_ok(), Ordering::Relaxed);
        let (stack, wait) = match sample {
            Ok(sample) => {
                let sample = self.last_blocked.insert(sample);
                (sample.stack.clone(), sample.wait.clone())
            }
            Err(error) => {
                episode.why_no_blocked_stack = Some(capture::unreadable(&error));
                (RawStack::default(), Wait::default())
            }
        };
        if !stack.places.is_empty() {
            episode.first_stack.get_or_insert(at);
        }
        episode.samples.add_blocked(stack, wait, episode.account.so_far());
    }

    /// Samples come ten to a threshold at first, and further apart as the stall goes on.
    fn plan_next_sample(
        &mut self,
        episode: &mut Episode,
        status: Option<&Status>,
        reading: &Reading,
        tools: &Tools,
    ) {
        let threshold = self.heartbeat.watch_group.threshold();
        let longest = match self.heartbeat.role {
            Role::Loop(_) => LONGEST_INTERVAL.into(),
            Role::Worker(_) => Ticks::from(LONGEST_INTERVAL).max(Ticks(threshold.0 / 64)),
        };
        let interval = Ticks((episode.duration().0 / 16).max(threshold.0 / 10))
            .clamp(SHORTEST_INTERVAL.into(), longest);
        let crossing =
            Some(episode.start + threshold + Ticks(1)).filter(|&crossing| crossing > reading.at);
        self.next_sample = crossing.unwrap_or(Stamp(u64::MAX)).min(reading.at + interval);
        let time = episode.account.so_far();
        // A handler that alternates may be blocked at every look and still compute most of the time.
        let status = status.filter(|status| status.runnable || time.cpu > time.blocked / 4.0);
        if let (Some(status), Some(thread)) = (status, &self.thread) {
            let (sampler, used) =
                self.sampler.get_or_insert_with(|| (RunningSampler::new(thread.tid), reading.at));
            *used = reading.at;
            sampler.request(
                interval.duration(),
                reading.cpu,
                status.blocked_signals,
                &tools.watch.sources,
            );
            episode.samples.began_running(time);
            if episode.first_stack.is_none() || episode.why_no_running_stack.is_none() {
                episode.why_no_running_stack = Some(sampler.excuse());
            }
        }
    }

    fn stop_sampling(&mut self) {
        self.last_blocked = None;
        if let Some((sampler, _)) = &mut self.sampler {
            sampler.stop();
        }
    }
}

/// Moves the samples that were taken during `episode` into it.
fn add_running(episode: &mut Episode, running: &mut Vec<RunningSample>) {
    // perf's time is converted to ours, to within this.
    let margin = Ticks::from(Duration::from_micros(2));
    let during = episode.start + margin..episode.end - margin;
    for sample in running.extract_if(.., |sample| during.contains(&sample.at)) {
        episode.first_stack =
            Some(episode.first_stack.map_or(sample.at, |first| first.min(sample.at)));
        episode.samples.add_running(sample, episode.account.so_far());
    }
}

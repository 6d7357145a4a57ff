//! One thread's episodes: when to read the thread, and when an episode opens and ends.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::{Episode, UPDATE_GAP, Update};
use crate::heartbeat::timer::overdue_after;
use crate::heartbeat::{Beat, StallInterval, StallKind};
use crate::sys::clock::{Stamp, Ticks};
use crate::watch::detector::{Findings, Reading, RunStatus, State};
use crate::watch::sampler::{Absences, Stacks};

/// The readings that are kept must reach back to a stall's start when it is first seen.
const MAX_READINGS: usize = 24;
/// The bounds on the time between two samples of a loop's dispatch.
const SAMPLE_GAP: [Duration; 2] = [Duration::from_micros(250), Duration::from_millis(50)];

/// The settings by which a thread's dispatches are judged.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub threshold: Ticks,
    /// False for a pool's thread, whose threshold is far longer.
    pub is_loop: bool,
    /// The most polls that an unnamed dispatch can hold, if that is known.
    pub max_polls: Option<u32>,
}

/// What a visit found. `state` was read after the stacks, so it shows whether they still belong to
/// the overdue dispatch.
pub struct Observation<'a> {
    pub overdue: Option<Beat>,
    pub stacks: Stacks,
    pub findings: &'a Findings,
    pub state: State,
    pub absences: &'a Absences,
}

/// Where one visit's updates go, and what they are judged by.
pub(super) struct VisitOutput<'a> {
    pub limits: Limits,
    pub absences: &'a Absences,
    pub output: &'a mut Output,
}

/// What the trackers put out. The caller empties it after each visit.
#[derive(Default)]
pub struct Output {
    pub updates: Vec<Update>,
    /// How many stalls there were that will never have an update.
    pub lost: u64,
    /// Whether the dispatch that was being sampled has ended.
    pub stop_sampling: bool,
    /// How often running stacks are wanted from now on. This comes after any stop.
    pub profile_period: Option<Duration>,
    pub(super) last_id: u64,
}

pub struct Tracker {
    readings: VecDeque<Reading>,
    dispatch: Option<Box<Episode>>,
    backlog: Option<Box<Episode>>,
    /// A backlog that began before this has been reported as ended.
    backlog_ended: Stamp,
    /// When the overdue dispatch is next sampled.
    next_sample: Stamp,
    /// No stop before this is left to be counted.
    stops_counted_until: Stamp,
}

impl Tracker {
    /// A tracker for a thread that is watched from `now`.
    pub fn new(now: Stamp) -> Self {
        Self {
            readings: VecDeque::with_capacity(MAX_READINGS),
            dispatch: None,
            backlog: None,
            backlog_ended: Stamp(0),
            next_sample: now,
            stops_counted_until: now,
        }
    }

    /// The dispatch whose stack is wanted, if the thread is in one. A dispatch that is being followed
    /// stays overdue, even if the threshold is raised meanwhile.
    pub fn overdue(&self, now: Stamp, beat: Beat, limits: Limits) -> Option<Beat> {
        let is_late =
            self.is_following(beat) || now - beat.since >= overdue_after(limits.threshold);
        (is_late && !beat.is_idle()).then_some(beat)
    }

    /// Whether there is anything to observe of a thread that a poll has found in `state`.
    pub fn is_eventful(
        &self,
        now: Stamp,
        state: &State,
        findings: &Findings,
        limits: Limits,
    ) -> bool {
        if self.is_following(state.beat) && !findings.has_stalls() {
            return now >= self.next_sample;
        }
        let is_overdue = self.overdue(now, state.beat, limits).is_some();
        is_overdue || findings.has_stalls() || state.backlog.is_some() || !self.is_at_rest()
    }

    /// When the thread next needs a visit. For an idle one, that is the soonest that it could
    /// become overdue.
    pub fn next_visit(&self, now: Stamp, beat: Beat, limits: Limits) -> Stamp {
        match &self.dispatch {
            Some(_) => self.next_sample,
            None if beat.is_idle() => now + overdue_after(limits.threshold),
            None => beat.since + overdue_after(limits.threshold),
        }
    }

    /// When an open episode next needs a visit, however healthy the thread is until then.
    pub fn next_update(&self, now: Stamp) -> Option<Stamp> {
        let for_backlog = self.backlog.as_ref().map(|_| now + UPDATE_GAP[0].into());
        self.dispatch.as_ref().map(|_| self.next_sample).or(for_backlog)
    }

    pub fn is_at_rest(&self) -> bool {
        self.open().next().is_none()
    }

    pub fn last_reading(&self) -> Option<&Reading> {
        self.readings.back()
    }

    /// Takes in a reading, unless there is a later one already.
    pub fn add_reading(&mut self, reading: Reading) {
        if let Some(last) = self.readings.back_mut() {
            if reading.at <= last.at {
                return;
            }
            // A thread that is blocked, and has not run since the last reading, was blocked then too.
            let is_still = |status: &_| {
                matches!(status, RunStatus { is_blocked: true, .. }) && last.cpu == reading.cpu
            };
            last.status = last.status.or(reading.status.filter(is_still));
        }
        if self.readings.len() == MAX_READINGS {
            self.readings.pop_front();
        }
        self.readings.push_back(reading);
    }

    /// Takes in the rest of a visit, after its readings.
    pub fn observe(&mut self, observation: Observation<'_>, limits: Limits, output: &mut Output) {
        let Observation { overdue, mut stacks, findings, state, absences } = observation;
        let visit = &mut VisitOutput { limits, absences, output };
        let overdue = overdue.filter(|it| it.since == state.beat.since && !state.beat.is_idle());
        if findings.lost > 0 {
            self.note_lost(findings, &state, visit);
        }
        for &stall in &findings.stalls {
            self.finish(stall, &mut stacks, visit);
        }
        let is_over =
            |episode: &mut Box<Episode>| overdue.is_none_or(|it| it.since != episode.start);
        if let Some(mut episode) = self.dispatch.take_if(is_over) {
            episode.add_running(&mut stacks);
            self.close(episode, visit);
        }
        if let Some(beat) = overdue {
            self.follow_dispatch(beat, &mut stacks, visit);
        }
        if let Some(backlog) = state.backlog.filter(|it| it.start >= self.backlog_ended) {
            let until = overdue.map_or(Stamp(u64::MAX), |beat| beat.since);
            self.follow_backlog(backlog, until, visit);
        }
        // A stop that a stall holds is not another stall.
        let stop = absences.paused.newest();
        let holds_stop = |update: &Update| {
            update.time.paused > (stop.end - stop.start).seconds() / 2.0 && update.start < stop.end
        };
        if visit.output.updates.iter().any(holds_stop) {
            self.stops_counted_until = stop.end;
        }
    }

    /// The stall of a thread that was idle during `stop`, if it is now in `beat` and has had work since.
    /// Nothing says when that work arrived, so it is taken to have waited throughout.
    pub fn stall_in(
        &mut self,
        stop: Range<Stamp>,
        beat: Beat,
        limits: Limits,
    ) -> Option<StallInterval> {
        let Range { start, end } = stop;
        let has_moved = beat.since - start > end - beat.since;
        let is_stall =
            has_moved && end - start > limits.threshold && self.stops_counted_until <= start;
        is_stall.then(|| {
            self.stops_counted_until = end;
            StallInterval { start, end, kind: StallKind::Stop }
        })
    }

    /// Reports a stall that needs no readings, since all its time is of one kind.
    pub fn report(
        &self,
        stall: StallInterval,
        limits: Limits,
        absences: &Absences,
        output: &mut Output,
    ) {
        let mut episode = Episode { end: stall.end, ..Episode::new(stall.start, stall.kind) };
        episode.update(false, &mut VisitOutput { limits, absences, output });
    }

    fn is_following(&self, beat: Beat) -> bool {
        !beat.is_idle() && self.dispatch.as_ref().is_some_and(|it| it.start == beat.since)
    }

    fn open(&self) -> impl Iterator<Item = &Episode> {
        self.dispatch.iter().chain(&self.backlog).map(|episode| &**episode)
    }

    /// Counts the stalls that the ring lost, less any that has been reported as an open episode, so
    /// that none is counted twice.
    fn note_lost(&mut self, findings: &Findings, state: &State, visit: &mut VisitOutput<'_>) {
        let goes_on = [Some(state.beat.since), state.backlog.map(|it| it.start)];
        let is_lost = |episode: &Episode| {
            let start = episode.start;
            !goes_on.contains(&Some(start)) && findings.stalls.iter().all(|it| it.start != start)
        };
        let reported = self.open().filter(|it| it.id.is_some() && is_lost(it)).count();
        visit.output.lost += findings.lost.saturating_sub(reported as u64);
        if let Some(episode) = self.backlog.take_if(|episode| is_lost(episode)) {
            self.close(episode, visit);
        }
    }

    /// Ends the episode of a stall whose end is known. If the watchdog missed the whole stall, the
    /// episode is made here.
    fn finish(&mut self, stall: StallInterval, stacks: &mut Stacks, visit: &mut VisitOutput<'_>) {
        let is_dispatch = match stall.kind {
            StallKind::Dispatch { .. } => true,
            StallKind::Backlog { .. } if stall.start < self.backlog_ended => return,
            StallKind::Backlog { .. } => false,
            StallKind::SchedulingDelay | StallKind::Stop => {
                return self.report(stall, visit.limits, visit.absences, visit.output);
            }
        };
        let open = if is_dispatch { &mut self.dispatch } else { &mut self.backlog };
        let (same, earlier) =
            (open.take_if(|it| it.start == stall.start), open.take_if(|it| it.start < stall.start));
        if let Some(earlier) = earlier {
            self.close(earlier, visit);
        }
        visit.output.stop_sampling |= is_dispatch && same.is_some();
        let mut episode = same.unwrap_or_else(|| Episode::new(stall.start, stall.kind).into());
        (episode.end, episode.kind) = (stall.end, stall.kind);
        episode.account_for(&self.readings, stall.end, visit.absences);
        if is_dispatch {
            episode.add_running(stacks);
            // The watchdog may have been held up between taking this stack and polling again.
            if (stall.start..stall.end).contains(&stacks.blocked_at) {
                episode.add_blocked(stacks, stacks.blocked_at);
            }
        } else {
            self.backlog_ended = stall.end;
        }
        episode.update(false, visit);
    }

    /// Ends an episode whose end nobody has recorded, at the last moment that it was seen. The
    /// detector reports each stall's end, so as a rule this one ended short of the threshold.
    fn close(&mut self, mut episode: Box<Episode>, visit: &mut VisitOutput<'_>) {
        visit.output.stop_sampling |= episode.kind.is_dispatch();
        if episode.id.is_some() {
            episode.account_for(&self.readings, episode.end, visit.absences);
            episode.update(false, visit);
        }
    }

    fn follow_dispatch(&mut self, beat: Beat, stacks: &mut Stacks, visit: &mut VisitOutput<'_>) {
        let Some(&Reading { at, status, .. }) = self.readings.back() else { return };
        let new = || Episode::new(beat.since, StallKind::dispatch(beat.activity)).into();
        let (episode, threshold) = (self.dispatch.get_or_insert_with(new), visit.limits.threshold);
        episode.extend(at, beat.activity);
        episode.account_for(&self.readings, at, visit.absences);
        episode.long_calls.follow(&self.readings, beat.since, threshold);
        episode.add_running(stacks);
        episode.add_blocked(stacks, at);

        // Samples come ten to a threshold at first, and further apart as the stall goes on.
        let [least, most] = SAMPLE_GAP.map(Ticks::from);
        let most = if visit.limits.is_loop { most } else { most.max(Ticks(threshold.0 / 64)) };
        let gap = Ticks((episode.duration().0 / 16).max(threshold.0 / 10)).clamp(least, most);
        let crossing = Some(episode.start + threshold + Ticks(1)).filter(|&crossing| crossing > at);
        self.next_sample = crossing.map_or(at + gap, |crossing| crossing.min(at + gap));

        // A handler that alternates may be blocked at every visit and still compute most of the time.
        let time = episode.account.so_far();
        // Only a running sample has the registers that say which file is being paged in.
        let is_worth_it = time.cpu > time.blocked / 4.0 || episode.major_faults.count > 1;
        if status.is_some_and(|status| !status.is_blocked || is_worth_it) {
            visit.output.profile_period = Some(gap.duration());
            episode.samples.start_profiling(time);
        }
        if episode.is_update_due(threshold) {
            episode.update(true, visit);
        }
    }

    /// Follows a backlog up to `until`. Later time belongs to an overdue dispatch, which may yet be
    /// a stall of its own.
    fn follow_backlog(
        &mut self,
        backlog: StallInterval,
        until: Stamp,
        visit: &mut VisitOutput<'_>,
    ) {
        let episode =
            self.backlog.get_or_insert_with(|| Episode::new(backlog.start, backlog.kind).into());
        (episode.end, episode.kind) = (backlog.end, backlog.kind);
        episode.account_for(&self.readings, until, visit.absences);
        if episode.is_update_due(visit.limits.threshold) {
            episode.update(true, visit);
        }
    }
}

//! One thread's episodes: when to read the thread, and when an episode opens and ends.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Episode, Update};
use crate::heartbeat::{Beat, StallInterval, StallKind};
use crate::sys::clock::{Stamp, Ticks};
use crate::watch::detector::{Finished, State};
use crate::watch::sampler::{Reading, Stacks};

/// The readings that are kept must reach back to a stall's start when it is first seen.
const MAX_READINGS: usize = 16;
/// The bounds on the time between two samples of a loop's dispatch.
const SAMPLE_GAP: [Duration; 2] = [Duration::from_micros(250), Duration::from_millis(50)];

/// Sampling begins early, so that a stall just over the threshold has a stack.
pub fn overdue_after(threshold: Ticks) -> Ticks {
    Ticks(threshold.0 / 2)
}

/// The settings by which a thread's dispatches are judged.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub threshold: Ticks,
    /// False for a pool's thread, whose threshold is far longer.
    pub is_loop: bool,
    /// The most polls that an unnamed dispatch can hold, if that is known.
    pub max_polls: Option<u32>,
}

/// What a visit is to read.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub with_status: bool,
    /// The dispatch whose stack is wanted.
    pub overdue: Option<Beat>,
}

/// What a visit found. `state` was read after the stacks, so it shows whether they still belong to
/// the overdue dispatch.
pub struct Observation {
    pub overdue: Option<Beat>,
    pub stacks: Stacks,
    pub finished: Finished,
    pub state: State,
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

#[derive(Default)]
pub struct Tracker {
    readings: VecDeque<Reading>,
    dispatch: Option<Episode>,
    backlog: Option<Episode>,
    /// A backlog that began before this has been reported as ended.
    backlog_ended: Stamp,
    /// When the overdue dispatch is next sampled.
    next_sample: Stamp,
}

impl Tracker {
    /// Decides what to read of a thread that is in `beat`. Returns None if nothing is needed yet.
    pub fn plan(
        &self,
        now: Stamp,
        beat: Beat,
        finished: &Finished,
        limits: Limits,
    ) -> Option<Plan> {
        let (age, brief) = (now - beat.since, Ticks(limits.threshold.0 / 8));
        // A dispatch that is being followed stays overdue, even if the threshold is raised
        // meanwhile.
        let is_followed =
            !beat.is_idle() && self.dispatch.as_ref().is_some_and(|it| it.start == beat.since);
        if is_followed && now < self.next_sample && finished.is_empty() {
            return None;
        }
        let is_overdue = is_followed || (!beat.is_idle() && age >= overdue_after(limits.threshold));
        let is_eventful = is_overdue || !finished.is_empty() || self.open().next().is_some();
        // Other threads wake the watchdog far more often than a pool's long limit needs, so a
        // recent reading is not repeated.
        let is_fresh = self.readings.back().is_some_and(|last| now - last.at < brief);
        if !is_eventful && (is_fresh || self.is_at_rest(beat)) {
            return None;
        }
        // Without the status, a block that has not ended yet looks like a wait for a CPU.
        let may_be_blocked = !beat.is_idle() && age > brief;
        let with_status = is_eventful || may_be_blocked || self.is_short_of_cpu();
        Some(Plan { with_status, overdue: is_overdue.then_some(beat) })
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

    /// Whether there is nothing more to learn of the thread until it leaves this beat.
    pub fn is_at_rest(&self, beat: Beat) -> bool {
        let is_read = self.readings.back().is_some_and(|last| last.at > beat.since);
        beat.is_idle() && is_read && self.open().next().is_none()
    }

    /// Forgets the readings, since another thread's totals come next.
    pub fn change_thread(&mut self, first_reading: Option<Reading>) {
        self.readings = first_reading.into_iter().collect();
    }

    pub fn add_reading(&mut self, reading: Reading) {
        // A thread that is blocked, and has not run since the last reading, was blocked then too.
        if let Some(last) = self.readings.back_mut().filter(|last| last.cpu == reading.cpu) {
            last.status = last.status.or(reading.status.filter(|status| status.is_blocked));
        }
        if self.readings.len() == MAX_READINGS {
            self.readings.pop_front();
        }
        self.readings.push_back(reading);
    }

    /// Takes in the rest of a visit, after its readings.
    pub fn observe(&mut self, observation: Observation, limits: Limits, output: &mut Output) {
        let Observation { overdue, mut stacks, finished, state } = observation;
        let overdue = overdue.filter(|it| it.since == state.beat.since && !state.beat.is_idle());
        if finished.lost > 0 {
            self.note_lost(&finished, &state, limits, output);
        }
        for stall in finished.stalls {
            self.finish(stall, &mut stacks, limits, output);
        }
        let is_over = |episode: &mut Episode| overdue.is_none_or(|it| it.since != episode.start);
        if let Some(mut episode) = self.dispatch.take_if(is_over) {
            episode.add_running(&mut stacks);
            self.close(episode, limits, output);
        }
        if let Some(beat) = overdue {
            self.follow_dispatch(beat, &mut stacks, limits, output);
        }
        if let Some(backlog) = state.backlog.filter(|it| it.start >= self.backlog_ended) {
            let until = overdue.map_or(Stamp(u64::MAX), |beat| beat.since);
            self.follow_backlog(backlog, until, limits, output);
        }
    }

    fn open(&self) -> impl Iterator<Item = &Episode> {
        self.dispatch.iter().chain(&self.backlog)
    }

    /// On a machine that is short of CPU, the watchdog may miss a whole stall. Only the thread's
    /// count of its blocks, from before and after, then tells blocking from being preempted.
    fn is_short_of_cpu(&self) -> bool {
        self.readings.front().zip(self.readings.back()).is_some_and(|(oldest, newest)| {
            let waited = newest.schedstat.run_queue.saturating_sub(oldest.schedstat.run_queue);
            waited * 8 > (newest.at - oldest.at).duration()
        })
    }

    /// Counts the stalls that the ring lost, less any that has been reported as an open episode, so
    /// that none is counted twice.
    fn note_lost(
        &mut self,
        finished: &Finished,
        state: &State,
        limits: Limits,
        output: &mut Output,
    ) {
        let goes_on = [Some(state.beat.since), state.backlog.map(|it| it.start)];
        let is_lost = |episode: &Episode| {
            let start = episode.start;
            !goes_on.contains(&Some(start)) && finished.stalls.iter().all(|it| it.start != start)
        };
        let reported = self.open().filter(|it| it.id.is_some() && is_lost(it)).count();
        output.lost += finished.lost.saturating_sub(reported as u64);
        if let Some(episode) = self.backlog.take_if(|episode| is_lost(episode)) {
            self.close(episode, limits, output);
        }
    }

    /// Ends the episode of a stall whose end is known. If the watchdog missed the whole stall, the
    /// episode is made here.
    fn finish(
        &mut self,
        stall: StallInterval,
        stacks: &mut Stacks,
        limits: Limits,
        output: &mut Output,
    ) {
        let is_dispatch = matches!(stall.kind, StallKind::Dispatch { .. });
        if !is_dispatch && stall.start < self.backlog_ended {
            return;
        }
        let open = if is_dispatch { &mut self.dispatch } else { &mut self.backlog };
        let (same, earlier) =
            (open.take_if(|it| it.start == stall.start), open.take_if(|it| it.start < stall.start));
        if let Some(earlier) = earlier {
            self.close(earlier, limits, output);
        }
        output.stop_sampling |= is_dispatch && same.is_some();
        let mut episode = same.unwrap_or_else(|| Episode::new(stall.start, stall.kind));
        (episode.end, episode.kind) = (stall.end, stall.kind);
        episode.account_for(&self.readings, stall.end);
        if is_dispatch {
            episode.add_running(stacks);
        } else {
            self.backlog_ended = stall.end;
        }
        episode.update(false, limits, output);
    }

    /// Ends an episode whose end nobody has recorded, at the last moment that it was seen. A thread
    /// records each of its own stalls, so as a rule this one ended short of the threshold.
    fn close(&mut self, mut episode: Episode, limits: Limits, output: &mut Output) {
        output.stop_sampling |= matches!(episode.kind, StallKind::Dispatch { .. });
        // Nothing records a stall that ends with a foreign scheduler's turn.
        if episode.id.is_some() || (episode.is_unnamed() && episode.duration() > limits.threshold) {
            episode.account_for(&self.readings, episode.end);
            episode.update(false, limits, output);
        }
    }

    fn follow_dispatch(
        &mut self,
        beat: Beat,
        stacks: &mut Stacks,
        limits: Limits,
        output: &mut Output,
    ) {
        let Some(&Reading { at, status, .. }) = self.readings.back() else { return };
        let new = || Episode::new(beat.since, StallKind::dispatch(beat.activity));
        let (episode, threshold) = (self.dispatch.get_or_insert_with(new), limits.threshold);
        episode.extend(at, beat.activity);
        episode.account_for(&self.readings, at);
        episode.long_calls.follow(&self.readings, beat.since, threshold);
        episode.add_running(stacks);
        episode.add_blocked(stacks);

        // Samples come ten to a threshold at first, and further apart as the stall goes on.
        let [least, most] = SAMPLE_GAP.map(Ticks::from);
        let most = if limits.is_loop { most } else { most.max(Ticks(threshold.0 / 64)) };
        let gap = Ticks((episode.duration().0 / 16).max(threshold.0 / 10)).clamp(least, most);
        let crossing = Some(episode.start + threshold + Ticks(1)).filter(|&crossing| crossing > at);
        self.next_sample = crossing.map_or(at + gap, |crossing| crossing.min(at + gap));

        // A handler that alternates may be blocked at every visit and still compute most of the time.
        let time = episode.account.so_far();
        if status.is_some_and(|status| !status.is_blocked || time.cpu > time.blocked / 4.0) {
            output.profile_period = Some(gap.duration());
            episode.samples.start_profiling(time);
        }
        if episode.is_update_due(threshold) {
            episode.update(true, limits, output);
        }
    }

    /// Follows a backlog up to `until`. Later time belongs to an overdue dispatch, which may yet be
    /// a stall of its own.
    fn follow_backlog(
        &mut self,
        backlog: StallInterval,
        until: Stamp,
        limits: Limits,
        output: &mut Output,
    ) {
        let episode = self.backlog.get_or_insert_with(|| Episode::new(backlog.start, backlog.kind));
        (episode.end, episode.kind) = (backlog.end, backlog.kind);
        episode.account_for(&self.readings, until);
        if episode.is_update_due(limits.threshold) {
            episode.update(true, limits, output);
        }
    }
}

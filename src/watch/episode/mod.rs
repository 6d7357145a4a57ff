//! Stage 3: turns a detector's states and a sampler's readings into stalls, each with its time split.
//!
//! This stage is a pure state machine. It has no clock, thread or I/O: every time is an input. A
//! [`Tracker`] holds one thread's open episodes, and puts out an [`Update`] when one becomes a
//! stall, as it grows, and when it ends.

mod proof;
mod samples;
mod split;
mod tracker;

use std::collections::VecDeque;
use std::time::Duration;

pub use proof::is_one_call;
pub use samples::{Sample, seconds_in};
pub use tracker::{Limits, Observation, Output, Tracker};

use super::detector::Reading;
use super::sampler::{Absences, MajorFaults, Stacks, Wait};
use crate::heartbeat::{Activity, StallKind};
use crate::record::{Cause, TimeSplit};
use crate::sys::clock::{Stamp, Ticks};
use crate::target::unwind::RawStack;
use proof::LongCalls;
use samples::Samples;
use split::TimeAccount;
use tracker::VisitOutput;

/// A stall in progress is reported again each time that it grows by half, within these bounds.
const UPDATE_GAP: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(200)];
/// How many of a dispatch's names are told apart.
const MAX_NAMES: usize = 32;
/// The time of a perf sample is converted to our clock to within this.
const CLOCK_MARGIN: Duration = Duration::from_micros(2);

/// All that was measured of one stall so far. It has no cause or names yet. Times are in seconds.
#[derive(Clone, Debug)]
pub struct Update {
    pub id: u64,
    pub is_ongoing: bool,
    pub start: Stamp,
    pub duration: f64,
    pub kind: StallKind,
    pub limits: Limits,
    pub time: TimeSplit,
    pub samples: Vec<Sample>,
    pub major_faults: MajorFaults,
    /// How long after the start the first stack was taken.
    pub first_stack: Option<f64>,
    /// The time spent in single blocking calls that each passed the threshold.
    pub in_long_calls: f64,
    /// The kind of wait that the thread was in at the last visit.
    pub waiting_on: Option<Cause>,
    /// Why there may be no stack of the time spent running, and none of the time spent blocked.
    pub why_no_running_stack: String,
    pub why_no_blocked_stack: String,
}

impl Update {
    /// What the thread was doing, or None if no one dispatch was too long.
    pub fn activity(&self) -> Option<Activity> {
        if let StallKind::Dispatch { activity, .. } = self.kind { Some(activity) } else { None }
    }
}

/// One overdue dispatch or one backlog, from when it is first seen until it ends.
struct Episode {
    start: Stamp,
    /// The last moment at which it is known to have been going on.
    end: Stamp,
    kind: StallKind,
    /// It gets an id when it becomes a stall.
    id: Option<u64>,
    /// Its duration at the last update.
    reported: Ticks,
    account: TimeAccount,
    accounted_until: Stamp,
    samples: Samples,
    major_faults: MajorFaults,
    long_calls: LongCalls,
    first_stack: Option<Stamp>,
    waiting_on: Option<Cause>,
    /// The timeout of the last wait that was seen, and the kind of that wait.
    timeout: Option<(Duration, Cause)>,
    /// Each name that the dispatch was seen under, with the time that led up to those visits.
    names: Vec<(Activity, Ticks)>,
    why_no_running_stack: Option<String>,
    why_no_blocked_stack: Option<String>,
}

impl Episode {
    fn new(start: Stamp, kind: StallKind) -> Self {
        Self {
            start,
            end: start,
            kind,
            id: None,
            reported: Ticks::ZERO,
            account: TimeAccount::default(),
            accounted_until: Stamp(0),
            samples: Samples::default(),
            major_faults: MajorFaults::default(),
            long_calls: LongCalls::default(),
            first_stack: None,
            waiting_on: None,
            timeout: None,
            names: Vec::new(),
            why_no_running_stack: None,
            why_no_blocked_stack: None,
        }
    }

    fn duration(&self) -> Ticks {
        self.end - self.start
    }

    /// Whether it may be many polls, on a thread that does not mark them.
    fn is_unnamed(&self) -> bool {
        matches!(self.kind, StallKind::Dispatch { activity: Activity::UNNAMED, .. })
    }

    /// Adds the new readings to the time split, as far as `until`. The first reading after `until`
    /// is used too, since the kernel reports a wait for a CPU only once it has ended.
    fn account_for(&mut self, readings: &VecDeque<Reading>, until: Stamp, absences: &Absences) {
        for (before, after) in readings.iter().zip(readings.iter().skip(1)) {
            if after.at > self.accounted_until.max(self.start) && before.at < until {
                self.account.add(before, after, self.start..until, absences);
                self.accounted_until = after.at;
            }
        }
    }

    /// Notes that the dispatch was still going on at `now`, under this name.
    fn extend(&mut self, now: Stamp, activity: Activity) {
        let time = now - std::mem::replace(&mut self.end, now);
        match self.names.iter().position(|name| name.0 == activity) {
            Some(index) => self.names[index].1 += time,
            None if self.names.len() < MAX_NAMES => self.names.push((activity, time)),
            None => {}
        }
    }

    /// Moves the running stacks that were taken during the episode into it.
    fn add_running(&mut self, stacks: &mut Stacks) {
        let margin = Ticks::from(CLOCK_MARGIN);
        let during = self.start + margin..self.end - margin;
        for sample in stacks.running.extract_if(.., |sample| during.contains(&sample.at)) {
            self.first_stack = Some(self.first_stack.unwrap_or(sample.at).min(sample.at));
            self.samples.add_running(sample, self.account.so_far());
        }
        if stacks.major_faults.count >= self.major_faults.count.max(1) {
            self.major_faults = std::mem::take(&mut stacks.major_faults);
        }
        if self.samples.is_profiled() {
            self.why_no_running_stack = stacks.why_no_running_stack.take();
        }
    }

    /// Takes the blocked stack, which was taken at `at`.
    fn add_blocked(&mut self, stacks: &mut Stacks, at: Stamp) {
        self.waiting_on = None;
        let Some(blocked) = stacks.blocked.take() else { return };
        let (stack, wait) = blocked.unwrap_or_else(|why| {
            self.why_no_blocked_stack = Some(why);
            (RawStack::default(), Wait::default())
        });
        if !stack.addresses.is_empty() {
            self.first_stack.get_or_insert(at);
        }
        (self.waiting_on, self.timeout) = (Some(wait.cause), wait.timeout.zip(Some(wait.cause)));
        self.samples.add_blocked(stack, wait, self.account.so_far());
    }

    /// Whether it has become a stall, or has grown enough since the last update.
    fn is_update_due(&self, threshold: Ticks) -> bool {
        let gap = Ticks(self.reported.0 / 2).clamp(UPDATE_GAP[0].into(), UPDATE_GAP[1].into());
        let due = if self.id.is_some() { self.reported + gap } else { threshold };
        // An unnamed stall waits up to twice the threshold for proof that it is one call. An
        // earlier update would report it as suspected.
        let awaits_proof = self.is_unnamed()
            && self.duration() < threshold + threshold
            && !proof::is_one_call(self.long_calls.seconds(), self.account.so_far());
        self.duration() > due && !awaits_proof
    }

    fn update(&mut self, is_ongoing: bool, visit: &mut VisitOutput<'_>) {
        let VisitOutput { limits, absences, ref mut output } = *visit;
        let id = *self.id.get_or_insert_with(|| {
            output.last_id += 1;
            output.last_id
        });
        if !is_ongoing {
            self.samples.finish(self.account.so_far());
        }
        self.reported = self.duration();
        let (duration, mut kind) = (self.duration().seconds(), self.kind);
        let mut time = match kind {
            StallKind::SchedulingDelay => TimeSplit { run_queue: duration, ..TimeSplit::default() },
            StallKind::Stop => TimeSplit { paused: duration, ..TimeSplit::default() },
            _ => self.account.over(duration),
        };
        if let StallKind::Dispatch { activity, is_guess, own_time } = &mut kind {
            // The thread does not time the names that `label` sets. So the name that the watchdog
            // saw for longest wins, unless it was seen for no more than a quarter of the dispatch.
            // Any name that it saw is better than the thread's guess.
            let longest = self.names.iter().max_by_key(|name| name.1);
            let longest = longest.filter(|name| *is_guess || name.1.0 * 4 > self.duration().0);
            *activity = longest.map_or(*activity, |name| name.0);
            let paused = absences.paused.seconds_in(self.start, self.end);
            time = own_time.map_or(time, |own| self.account.corrected_by(own, duration, paused));
        }
        if let Some((timeout, cause)) = self.timeout {
            time = self.account.limited_by(timeout, time);
            if cause == Cause::Sleep && !is_ongoing {
                time = TimeAccount::with_sleep_of(timeout, time);
            }
        }
        let why_no_stack = |why: &Option<String>| match (why, !self.names.is_empty()) {
            (Some(why), _) => why.clone(),
            (None, true) => "no sample caught the thread there".to_owned(),
            (None, false) => "the watchdog was late, and it ended before any sample".to_owned(),
        };
        output.updates.push(Update {
            id,
            is_ongoing,
            start: self.start,
            duration,
            kind,
            limits,
            time,
            samples: self.samples.weighted(time),
            major_faults: self.major_faults.clone(),
            first_stack: self.first_stack.map(|at| (at - self.start).seconds()),
            in_long_calls: self.long_calls.seconds(),
            waiting_on: self.waiting_on,
            why_no_running_stack: why_no_stack(&self.why_no_running_stack),
            why_no_blocked_stack: why_no_stack(&self.why_no_blocked_stack),
        });
    }
}

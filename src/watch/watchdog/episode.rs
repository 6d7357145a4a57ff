//! One dispatch that is overdue, or one backlog, from when it is first seen to its end.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use super::proof::Proof;
use super::samples::Samples;
use super::split::{Account, Reading};
use crate::heartbeat::{Activity, HandlerName, Heartbeat, SpanKind};
use crate::sys::clock::{Stamp, Ticks};
use crate::watch::diagnosis::{self, Observation, OtherThreads};
use crate::watch::record::{Cause, Contributor, Stall};
use crate::watch::vetting::Doubt;

pub struct Episode {
    pub start: Stamp,
    /// As far as is known.
    pub end: Stamp,
    pub kind: SpanKind,
    /// Given when it passes the threshold.
    pub id: Option<u64>,
    pub account: Account,
    accounted_until: Stamp,
    pub samples: Samples,
    pub proof: Proof,
    pub first_stack: Option<Stamp>,
    /// Each name that the dispatch was seen under, with the time before that look.
    names: Vec<(Activity, Ticks)>,
    pub why_no_running_stack: Option<String>,
    pub why_no_blocked_stack: Option<String>,
    pub other_threads: Option<OtherThreads>,
    /// The cgroup's throttled time shortly before the start.
    pub throttled_before: Duration,
    /// The duration when it was last reported, and the part already added to the counters.
    pub reported: Ticks,
    pub credited: f64,
    /// Whether the analyst has had word of it.
    pub was_sent: bool,
    started_at: f64,
}

impl Episode {
    pub fn new(start: Stamp, kind: SpanKind, throttled_before: Duration) -> Self {
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        Self {
            started_at: wall - (Stamp::now() - start).seconds(),
            start,
            end: start,
            kind,
            id: None,
            account: Account::default(),
            accounted_until: Stamp(0),
            samples: Samples::default(),
            proof: Proof::default(),
            first_stack: None,
            names: Vec::new(),
            why_no_running_stack: None,
            why_no_blocked_stack: None,
            other_threads: None,
            throttled_before,
            reported: Ticks::ZERO,
            credited: 0.0,
            was_sent: false,
        }
    }

    pub fn duration(&self) -> Ticks {
        self.end - self.start
    }

    /// Takes in the readings not yet accounted for, as far as `until`. The one after that settles
    /// any wait for a CPU that was going on then.
    pub fn account_for(&mut self, readings: &VecDeque<Reading>, until: Stamp) {
        for (before, after) in readings.iter().zip(readings.iter().skip(1)) {
            if after.at > self.accounted_until.max(self.start) && before.at <= until {
                self.account.add(before, after, self.start, until);
                self.accounted_until = after.at;
            }
        }
    }

    /// Notes that the dispatch was still going on at `now`, under this name.
    pub fn seen(&mut self, now: Stamp, activity: Activity) {
        let time = now - std::mem::replace(&mut self.end, now);
        match self.names.iter().position(|name| name.0 == activity) {
            Some(index) => self.names[index].1 += time,
            None if self.names.len() < 32 => self.names.push((activity, time)),
            None => {}
        }
    }

    /// The name that held the dispatch for longest. The thread's own note does not know of names
    /// that were too cheap to time, so it decides only where the watchdog saw little.
    pub fn activity(&self) -> Option<Activity> {
        let SpanKind::Dispatch(noted) = self.kind else { return None };
        let longest = self.names.iter().max_by_key(|name| name.1);
        Some(longest.filter(|name| name.1.0 * 4 > self.duration().0).map_or(noted, |name| name.0))
    }

    pub fn is_expected(&self) -> bool {
        self.activity().is_some_and(Activity::is_expected)
    }

    /// Whether it may be many polls, on a thread that does not mark them.
    pub fn is_unnamed(&self) -> bool {
        self.kind == SpanKind::Dispatch(Activity::UNNAMED)
    }

    /// A first report would have to say "suspected" of a call that is about to be proved.
    pub fn awaits_proof(&self, threshold: Ticks) -> bool {
        self.is_unnamed()
            && self.duration() < threshold + threshold
            && !self.proof.covers(Cause::Wait, self.account.so_far())
    }

    pub fn observe(&self, id: u64, heartbeat: &Heartbeat, ongoing: bool) -> Observation {
        let (duration, threshold) =
            (self.duration().seconds(), heartbeat.watch_group.threshold().seconds());
        let time = self.account.over(duration);
        let mut samples = self.samples.weighed(time);
        let activity = self.activity();
        // A backlog may span many waits, and it is the worst that must be the handlers' own doing.
        let waits = match self.kind {
            SpanKind::Backlog { worst_lag, .. } => (duration / worst_lag.seconds()).max(1.0),
            SpanKind::Dispatch(_) => 1.0,
        };
        let (cause, wait) =
            diagnosis::cause(time, activity.map(|_| &samples[..]), threshold * waits);
        let excuse = match cause {
            Cause::Cpu => self.why_no_running_stack.as_deref(),
            _ => self.why_no_blocked_stack.as_deref(),
        };
        let excuse = excuse.unwrap_or(match self.account.observed {
            true => "no sample caught the thread there",
            false => "it ended before the watchdog could run",
        });
        if !cause.blames_code() {
            samples.clear();
        }
        let name = activity.map(|activity| activity.name().as_str().to_owned());
        let contributors = match self.kind {
            SpanKind::Backlog { contributors, .. } if cause == Cause::Overload => contributors,
            _ => Default::default(),
        };
        let contributor = |(name, time): (HandlerName, Ticks)| Contributor {
            handler: name.as_str().to_owned(),
            seconds: time.seconds().min(duration),
        };
        // If a turn of so few polls took this long, one of them passed the threshold.
        let polls = heartbeat.unmarked().and_then(|it| it.scheduler.polls_per_turn());
        let is_proved = self.proof.covers(cause, time)
            || polls.is_some_and(|polls| time.cpu + time.blocked > threshold * f64::from(polls));
        let stall = Stall {
            suspected: self.is_unnamed() && cause.blames_code() && !is_proved,
            id,
            loop_number: heartbeat.role.loop_number(),
            pool: heartbeat.role.pool(),
            expected: name.clone().filter(|_| self.is_expected()),
            handler: name,
            cause,
            ongoing,
            started_at: self.started_at,
            duration_seconds: duration,
            syscall: wait.syscall,
            resource: wait.resource,
            time,
            first_stack_seconds: self
                .first_stack
                .filter(|_| !samples.is_empty())
                .map(|at| (at - self.start).seconds()),
            contributors: contributors.into_iter().flatten().map(contributor).collect(),
            ..Stall::default()
        };
        let other_threads = self.other_threads.clone().filter(|_| cause == Cause::Lock);
        Observation {
            stall,
            samples,
            excuse: excuse.to_owned(),
            other_threads,
            thread: heartbeat.thread().map(|it| it.tid),
            watch_group: heartbeat.watch_group.clone(),
            doubt: heartbeat.unmarked().map(|thread| Doubt {
                thread: thread.clone(),
                start: self.start,
                threshold,
                is_named: !self.is_unnamed(),
            }),
        }
    }
}

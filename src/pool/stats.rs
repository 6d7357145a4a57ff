//! A pool's running counters, with enough snapshots of them to describe its recent work.

use std::collections::VecDeque;
use std::time::Duration;

use super::meter::{Batch, JobTime};
use crate::sys::clock::{Stamp, Ticks};

const SNAPSHOT_INTERVAL: Duration = Duration::from_millis(500);
/// The usual length of the window. It is extended if it holds fewer than `ENOUGH_JOBS`.
const WINDOW: Duration = Duration::from_secs(10);
/// The maximum length of the window, which is also how long an idle pool keeps its last one.
const MAX_WINDOW: Duration = Duration::from_secs(60);
const ENOUGH_JOBS: u64 = 30;
const MAX_SAMPLES: usize = 256;

macro_rules! counters {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        /// Sums since the pool was built. They never decrease.
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct Counters {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl Counters {
            pub fn since(&self, earlier: &Self) -> Self {
                Self { $($field: self.$field - earlier.$field,)* }
            }
        }
    };
}

counters! {
    arrivals: u64,
    rejections: u64,
    started: u64,
    completed: u64,
    /// Time that jobs spent queued, in ticks. It is a float because a deep queue would overflow an
    /// integer.
    queue_wait: f64,
    /// How many jobs the next four fields cover. It lags `completed` by the jobs whose measurements
    /// the workers have not yet flushed.
    measured: u64,
    cpu: Duration,
    wait: Duration,
    run_queue: Duration,
    switches: u64,
    /// The number of busy threads, integrated over time in ticks.
    busy: f64,
    /// Time during which a ready job had no thread.
    short_of_threads: Ticks,
    /// Time during which jobs waited only for earlier jobs with their keys.
    waiting_for_keys: Ticks,
}

/// The pool's load, which is constant from one change of its state to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub busy: usize,
    pub short_of_threads: bool,
    pub waiting_for_keys: bool,
}

/// What a pool did during a recent period.
#[derive(Clone, Debug, Default)]
pub struct Window {
    pub length: Ticks,
    pub counters: Counters,
    /// The times of single jobs, chosen at random.
    pub samples: Vec<JobTime>,
}

/// Records what a pool does. It reads no clock: every caller passes the time.
#[derive(Debug, Default)]
pub struct PoolStats {
    counters: Counters,
    load: Load,
    /// The counters include all time up to this moment.
    updated: Stamp,
    /// The last moment at which a job arrived or was running.
    active: Stamp,
    snapshots: VecDeque<(Stamp, Counters)>,
    next_snapshot: Stamp,
    samples: VecDeque<(Stamp, JobTime)>,
}

impl PoolStats {
    #[inline]
    pub fn record_arrival(&mut self, now: Stamp) {
        self.advance(now);
        self.record_activity(now);
        self.counters.arrivals += 1;
    }

    pub fn record_rejections(&mut self, count: usize) {
        self.counters.rejections += count as u64;
    }

    #[inline]
    pub fn record_start(&mut self, queued_for: Ticks) {
        self.counters.started += 1;
        self.counters.queue_wait += queued_for.0 as f64;
    }

    #[inline]
    pub fn record_completion(&mut self) {
        self.counters.completed += 1;
    }

    #[inline]
    pub fn record_load(&mut self, now: Stamp, load: Load) {
        self.advance(now);
        self.load = load;
    }

    pub fn record_batch(&mut self, now: Stamp, batch: &Batch) {
        self.counters.measured += batch.jobs;
        self.counters.cpu += batch.time.cpu;
        self.counters.wait += batch.time.wait;
        self.counters.run_queue += batch.time.run_queue;
        self.counters.switches += batch.switches;
        if batch.is_sample {
            if self.samples.len() == MAX_SAMPLES {
                self.samples.pop_front();
            }
            self.samples.push_back((now, batch.time));
        }
    }

    pub fn counters(&mut self, now: Stamp) -> Counters {
        self.advance(now);
        self.counters
    }

    /// Returns the pool's most recent work, or None if it has had none for a minute. The window
    /// ends when the work did, so the figures of a load test can still be read just after it.
    pub fn window(&mut self, now: Stamp) -> Option<Window> {
        self.advance(now);
        if now - self.active > MAX_WINDOW.into() {
            return None;
        }
        let within = |length: Duration| {
            self.snapshots.iter().find(|(at, _)| self.active - *at <= length.into())
        };
        let has_enough =
            |(_, then): &&(Stamp, Counters)| self.counters.measured - then.measured >= ENOUGH_JOBS;
        let (start, then) = within(WINDOW).filter(has_enough).or_else(|| within(MAX_WINDOW))?;
        let samples = self.samples.iter().filter(|(at, _)| at >= start).map(|(_, job)| *job);
        Some(Window {
            length: self.active - *start,
            counters: self.counters.since(then),
            samples: samples.collect(),
        })
    }

    /// Adds the time since the last update to the counters, at the load that held meanwhile.
    #[inline]
    fn advance(&mut self, now: Stamp) {
        let elapsed = now - self.updated;
        self.updated = self.updated.max(now);
        if self.load == Load::default() {
            return;
        }
        self.counters.busy += self.load.busy as f64 * elapsed.0 as f64;
        if self.load.short_of_threads {
            self.counters.short_of_threads += elapsed;
        } else if self.load.waiting_for_keys {
            self.counters.waiting_for_keys += elapsed;
        }
        self.record_activity(now);
    }

    #[inline]
    fn record_activity(&mut self, now: Stamp) {
        self.active = self.updated;
        if now >= self.next_snapshot {
            self.next_snapshot = now + SNAPSHOT_INTERVAL.into();
            while self.snapshots.pop_front_if(|(at, _)| now - *at > MAX_WINDOW.into()).is_some() {}
            self.snapshots.push_back((now, self.counters));
        }
    }
}

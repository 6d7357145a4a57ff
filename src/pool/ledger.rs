//! A pool's running totals, and enough of their past to give a recent window.

use std::collections::VecDeque;
use std::time::Duration;

use super::meter::{Batch, Split};
use crate::sys::clock::{Stamp, Ticks};

const MARK_EVERY: Duration = Duration::from_millis(500);
/// The window is this long, unless that holds few jobs.
const WINDOW: Duration = Duration::from_secs(10);
/// The longest window, and how long an idle pool keeps its last one.
const MEMORY: Duration = Duration::from_secs(60);
const PLENTY_OF_JOBS: u64 = 30;
const MAX_SAMPLES: usize = 256;

macro_rules! totals {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        /// Sums that only rise.
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct Totals {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl Totals {
            pub fn since(&self, earlier: &Self) -> Self {
                Self { $($field: self.$field - earlier.$field,)* }
            }
        }
    };
}

totals! {
    arrivals: u64,
    rejections: u64,
    started: u64,
    completed: u64,
    /// In ticks, as a float: a deep queue would overflow an integer.
    queue_wait: f64,
    /// The jobs that the next four cover. It trails `completed` by the open batches.
    measured: u64,
    cpu: Duration,
    wait: Duration,
    run_queue: Duration,
    switches: u64,
    /// Busy threads times ticks.
    busy: f64,
    short_of_threads: Ticks,
    held_by_keys: Ticks,
}

/// How the pool stands, from one change to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub busy: usize,
    pub short_of_threads: bool,
    pub held_by_keys: bool,
}

/// What a pool did in a stretch of time.
#[derive(Clone, Debug, Default)]
pub struct Window {
    pub length: Ticks,
    pub totals: Totals,
    /// Single jobs, chosen at random.
    pub samples: Vec<Split>,
}

#[derive(Debug, Default)]
pub struct Ledger {
    totals: Totals,
    load: Load,
    /// The totals are complete up to here.
    updated: Stamp,
    /// The last moment at which a job arrived or was running.
    active: Stamp,
    marks: VecDeque<(Stamp, Totals)>,
    next_mark: Stamp,
    samples: VecDeque<(Stamp, Split)>,
}

impl Ledger {
    #[inline]
    pub fn note_arrival(&mut self, now: Stamp) {
        self.advance(now);
        self.mark_activity(now);
        self.totals.arrivals += 1;
    }

    pub fn note_rejections(&mut self, count: usize) {
        self.totals.rejections += count as u64;
    }

    #[inline]
    pub fn note_start(&mut self, queued_for: Ticks) {
        self.totals.started += 1;
        self.totals.queue_wait += queued_for.0 as f64;
    }

    #[inline]
    pub fn note_completion(&mut self) {
        self.totals.completed += 1;
    }

    #[inline]
    pub fn note_load(&mut self, now: Stamp, load: Load) {
        self.advance(now);
        self.load = load;
    }

    pub fn note_batch(&mut self, now: Stamp, batch: &Batch) {
        self.totals.measured += batch.jobs;
        self.totals.cpu += batch.time.cpu;
        self.totals.wait += batch.time.wait;
        self.totals.run_queue += batch.time.run_queue;
        self.totals.switches += batch.switches;
        if batch.is_sample {
            if self.samples.len() == MAX_SAMPLES {
                self.samples.pop_front();
            }
            self.samples.push_back((now, batch.time));
        }
    }

    pub fn totals(&mut self, now: Stamp) -> Totals {
        self.advance(now);
        self.totals
    }

    /// The pool's latest work. The window ends when the work did, so the figures of a load test
    /// are still there just after it. None if there has been no work for a minute.
    pub fn window(&mut self, now: Stamp) -> Option<Window> {
        self.advance(now);
        if now - self.active > MEMORY.into() {
            return None;
        }
        let within =
            |length: Duration| self.marks.iter().find(|(at, _)| self.active - *at <= length.into());
        let has_plenty =
            |(_, then): &&(Stamp, Totals)| self.totals.measured - then.measured >= PLENTY_OF_JOBS;
        let (start, then) = within(WINDOW).filter(has_plenty).or_else(|| within(MEMORY))?;
        let samples = self.samples.iter().filter(|(at, _)| at >= start).map(|(_, job)| *job);
        Some(Window {
            length: self.active - *start,
            totals: self.totals.since(then),
            samples: samples.collect(),
        })
    }

    #[inline]
    fn advance(&mut self, now: Stamp) {
        let elapsed = now - self.updated;
        self.updated = self.updated.max(now);
        if self.load == Load::default() {
            return;
        }
        self.totals.busy += self.load.busy as f64 * elapsed.0 as f64;
        if self.load.short_of_threads {
            self.totals.short_of_threads += elapsed;
        } else if self.load.held_by_keys {
            self.totals.held_by_keys += elapsed;
        }
        self.mark_activity(now);
    }

    #[inline]
    fn mark_activity(&mut self, now: Stamp) {
        self.active = self.updated;
        if now >= self.next_mark {
            self.next_mark = now + MARK_EVERY.into();
            while self.marks.pop_front_if(|(at, _)| now - *at > MEMORY.into()).is_some() {}
            self.marks.push_back((now, self.totals));
        }
    }
}

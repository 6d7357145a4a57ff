//! Each loop's figures for a scrape, read from its heartbeat without involving it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::record::{Cause, Stall};
use crate::heartbeat::lag::BOUNDS;
use crate::heartbeat::registry::{self, Serial};
use crate::heartbeat::{Activity, Heartbeat};
use crate::sys::clock::{Stamp, Ticks};
use crate::sys::procfs::Schedstat;

/// Loops with a label of their own. Later ones add up under `other`.
pub const MAX_LOOP_LABELS: usize = 256;

/// Counters cannot take time back, so a stall's cause gets this long to settle before they move.
const SETTLING_SECONDS: f64 = 0.1;

fn label_of(loop_number: usize) -> usize {
    loop_number.min(MAX_LOOP_LABELS)
}

fn number_of(label: usize) -> Option<usize> {
    (label < MAX_LOOP_LABELS).then_some(label)
}

/// The counters that the watchdog keeps itself, so that they never wait for symbols.
pub struct Counters {
    stalls: [AtomicU64; MAX_LOOP_LABELS + 1],
    nanos_by_cause: [AtomicU64; Cause::ALL.len()],
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            stalls: std::array::from_fn(|_| AtomicU64::new(0)),
            nanos_by_cause: Default::default(),
        }
    }
}

impl Counters {
    pub fn count(&self, loop_number: usize, stalls: u64) {
        self.stalls[label_of(loop_number)].fetch_add(stalls, Ordering::Relaxed);
    }

    /// Adds what `stall` has lasted beyond the `credited` seconds, which are brought up to date.
    pub fn credit_growth(&self, stall: &Stall, credited: &mut f64) {
        if !stall.ongoing || stall.duration_seconds >= SETTLING_SECONDS {
            let nanos = ((stall.duration_seconds - *credited) * 1e9) as u64;
            self.nanos_by_cause[stall.cause as usize].fetch_add(nanos, Ordering::Relaxed);
            *credited = credited.max(stall.duration_seconds);
        }
    }

    /// Each label that has had a stall, with its count. None is the loops past the last label.
    pub fn stalls(&self) -> BTreeMap<Option<usize>, u64> {
        let counts = self.stalls.iter().map(|count| count.load(Ordering::Relaxed)).enumerate();
        let counts = counts.filter(|&(_, count)| count > 0);
        counts.map(|(label, count)| (number_of(label), count)).collect()
    }

    pub fn seconds(&self, cause: Cause) -> f64 {
        self.nanos_by_cause[cause as usize].load(Ordering::Relaxed) as f64 / 1e9
    }
}

/// One loop at one moment. No total ever falls, even when a later loop takes over the number.
#[derive(Clone, Debug, Default)]
pub struct LoopFigures {
    /// None for the loops past the last label, together.
    pub number: Option<usize>,
    pub threshold_seconds: f64,
    /// The age of the stall going on now, or zero.
    pub stalled_seconds: f64,
    /// The same, unless it is a backlog, in which the loop does make progress.
    pub handler_stalled_seconds: f64,
    /// The age of the oldest work that may be waiting now.
    pub lag_seconds: f64,
    pub stalls: u64,
    pub busy_seconds: f64,
}

const BUSY: usize = 0;
const AREA: usize = 1;
const RUN_QUEUE: usize = 2;
const SWITCHES: usize = 3;
const BUCKETS: usize = 4;

/// A loop's running totals, in one array so that all are kept from falling in one place.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals([f64; BUCKETS + BOUNDS.len() + 1]);

impl Totals {
    pub fn busy_seconds(&self) -> f64 {
        self.0[BUSY]
    }

    /// The integral of lag over time, in square seconds.
    pub fn lag_area(&self) -> f64 {
        self.0[AREA]
    }

    pub fn run_queue_seconds(&self) -> f64 {
        self.0[RUN_QUEUE]
    }

    pub fn context_switches(&self) -> f64 {
        self.0[SWITCHES]
    }

    /// Seconds spent with lag in each bucket of [`BOUNDS`], and then above the last.
    pub fn lag_buckets(&self) -> &[f64] {
        &self.0[BUCKETS..]
    }

    /// `stat` is the thread's, over its whole life.
    fn of(heartbeat: &Heartbeat, stat: Schedstat) -> Self {
        let mut totals = Self::default();
        let opened = heartbeat.thread().and_then(|thread| thread.opened);
        let before = opened.map(|(_, _, stat)| stat).unwrap_or_default();
        totals.0[RUN_QUEUE] = stat.run_queue.saturating_sub(before.run_queue).as_secs_f64();
        totals.0[SWITCHES] = stat.switches.saturating_sub(before.switches) as f64;
        // The time comes first: lag must not be extended past a change that has been missed.
        let now = Stamp::now();
        if let Some(lag) = heartbeat.lag().map(|lag| lag.at(now)) {
            (totals.0[BUSY], totals.0[AREA]) = (lag.busy().seconds(), lag.area());
            let mut above_previous = now - heartbeat.born;
            for (bucket, above) in
                totals.0[BUCKETS..].iter_mut().zip(lag.above().into_iter().chain([Ticks::ZERO]))
            {
                *bucket = (std::mem::replace(&mut above_previous, above) - above).seconds();
            }
        }
        totals
    }
}

/// The totals last shown.
#[derive(Default)]
pub struct LoopHistory {
    history: Mutex<History>,
    /// The last totals of loops that ended while a scrape had the history.
    ended: Mutex<Vec<(Arc<Heartbeat>, Totals)>>,
}

#[derive(Default)]
struct History {
    by_label: BTreeMap<usize, Totals>,
    /// The most that has been read from each live heartbeat.
    read: BTreeMap<Serial, Totals>,
}

impl History {
    /// Adds what `now` has beyond the last reading. Returns the loop's label, and its totals.
    fn add(&mut self, heartbeat: &Heartbeat, now: Totals) -> Option<(usize, Totals)> {
        let label = label_of(heartbeat.role.loop_number()?);
        let most = self.read.entry(heartbeat.serial).or_default();
        let shown = self.by_label.entry(label).or_default();
        for ((shown, most), now) in shown.0.iter_mut().zip(&mut most.0).zip(now.0) {
            *shown += (now - *most).max(0.0);
            *most = most.max(now);
        }
        Some((label, *shown))
    }
}

impl LoopHistory {
    /// For the watchdog, which does not wait for a scrape: keeps what a retired loop did since the
    /// last one. Its thread may be gone, so `stat` is the last that was read.
    pub fn close(&self, heartbeat: &Arc<Heartbeat>, stat: Schedstat) {
        self.ended.lock().push((heartbeat.clone(), Totals::of(heartbeat, stat)));
        if let Some(mut history) = self.history.try_lock() {
            self.add_ended(&mut history);
        }
    }

    fn add_ended(&self, history: &mut History) {
        let ended = std::mem::take(&mut *self.ended.lock());
        for (heartbeat, totals) in ended {
            history.add(&heartbeat, totals);
            history.read.remove(&heartbeat.serial);
        }
    }

    /// The loops that run now.
    pub fn read(&self, counters: &Counters) -> Vec<LoopFigures> {
        let history = &mut *self.history.lock();
        self.add_ended(history);
        let mut loops = BTreeMap::<usize, LoopFigures>::new();
        let is_live = |it: &&Arc<Heartbeat>| it.role.loop_number().is_some() && !it.is_retired();
        for heartbeat in registry::all().iter().filter(is_live) {
            let stat = heartbeat.thread().and_then(|thread| thread.schedstat().ok());
            let totals = Totals::of(heartbeat, stat.unwrap_or_default());
            let Some((label, totals)) = history.add(heartbeat, totals) else { continue };
            let figures = loops.entry(label).or_default();
            let oldest = heartbeat.lag().and_then(|lag| lag.oldest());
            let in_handler = dispatch_stalled_for(heartbeat);
            let stalled = in_handler.or_else(|| backlogged_for(heartbeat));
            let [in_handler, stalled] =
                [in_handler, stalled].map(|it| it.map_or(0.0, Ticks::seconds));
            *figures = LoopFigures {
                number: number_of(label),
                threshold_seconds: (heartbeat.watch_group.threshold().seconds() * 1e5).round()
                    / 1e5,
                stalled_seconds: figures.stalled_seconds.max(stalled),
                handler_stalled_seconds: figures.handler_stalled_seconds.max(in_handler),
                lag_seconds: figures
                    .lag_seconds
                    .max(oldest.map_or(0.0, |oldest| (Stamp::now() - oldest).seconds())),
                stalls: counters.stalls[label].load(Ordering::Relaxed),
                busy_seconds: totals.busy_seconds(),
            };
        }
        loops.into_values().collect()
    }

    /// Each label that has ever had a loop, as of the last [`Self::read`].
    pub fn totals(&self) -> Vec<(Option<usize>, Totals)> {
        let history = self.history.lock();
        history.by_label.iter().map(|(&label, &totals)| (number_of(label), totals)).collect()
    }
}

/// How long the dispatch in progress has run, if that makes it a stall.
pub fn dispatch_stalled_for(heartbeat: &Heartbeat) -> Option<Ticks> {
    let (now, beat) = (Stamp::now(), heartbeat.beat());
    let counts = beat.activity != Activity::IDLE && !beat.activity.is_expected();
    Some(now - beat.since).filter(|&age| counts && age > heartbeat.watch_group.threshold())
}

fn backlogged_for(heartbeat: &Heartbeat) -> Option<Ticks> {
    heartbeat.backlog().filter(|_| !heartbeat.has_moved_on()).map(|span| span.end - span.start)
}

//! Each loop's figures for a scrape. They are read from its detector, without involving the loop.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::heartbeat::lag::BOUNDS;
use crate::sys::clock::{Stamp, Ticks};
use crate::sys::procfs::Schedstat;
use crate::watch::detector::{Detector, DetectorId, Detectors};

/// How many loops have a label of their own. Later ones add up under `other`.
const MAX_LOOP_LABELS: usize = 256;

/// A loop's label. None is `other`.
pub fn label_of(loop_number: usize) -> Option<usize> {
    (loop_number < MAX_LOOP_LABELS).then_some(loop_number)
}

/// One loop at one moment. No total ever falls, even when a later loop takes over the number.
#[derive(Clone, Debug, Default)]
pub struct LoopFigures {
    /// This is None for the loops past the last label, taken together.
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
pub struct LoopTotals([f64; BUCKETS + BOUNDS.len() + 1]);

impl LoopTotals {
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

    /// `stat` covers the thread's whole life.
    fn of(detector: &dyn Detector, stat: Schedstat) -> Self {
        let mut totals = Self::default();
        let before = detector.binding().map(|it| it.thread.first_schedstat()).unwrap_or_default();
        totals.0[RUN_QUEUE] = stat.run_queue.saturating_sub(before.run_queue).as_secs_f64();
        totals.0[SWITCHES] = stat.switches.saturating_sub(before.switches) as f64;
        // The clock is read first, so that lag is never extended past a change that was missed.
        let now = Stamp::now();
        if let Some(lag) = detector.lag(now) {
            (totals.0[BUSY], totals.0[AREA]) = (lag.busy().seconds(), lag.area());
            let mut above_previous = now - detector.identity().created;
            for (bucket, above) in
                totals.0[BUCKETS..].iter_mut().zip(lag.above().into_iter().chain([Ticks::ZERO]))
            {
                *bucket = (std::mem::replace(&mut above_previous, above) - above).seconds();
            }
        }
        totals
    }
}

/// Keeps each label's totals from falling, when a loop ends or a reading comes out low.
#[derive(Default)]
pub struct LoopHistory {
    history: Mutex<History>,
    /// The last totals of loops that ended while a scrape had the history.
    retired: Mutex<Vec<(Arc<dyn Detector>, LoopTotals)>>,
}

#[derive(Default)]
struct History {
    /// The key is the loop's number, or `MAX_LOOP_LABELS` for all the later ones.
    by_label: BTreeMap<usize, LoopTotals>,
    /// The most that has been read from each live loop.
    read: BTreeMap<DetectorId, LoopTotals>,
}

impl History {
    /// Adds what `now` has beyond the last reading. Returns the label's key, and its totals.
    fn add(&mut self, detector: &dyn Detector, now: LoopTotals) -> Option<(usize, LoopTotals)> {
        let key = detector.identity().role.loop_number()?.min(MAX_LOOP_LABELS);
        let most = self.read.entry(detector.identity().id).or_default();
        let shown = self.by_label.entry(key).or_default();
        for ((shown, most), now) in shown.0.iter_mut().zip(&mut most.0).zip(now.0) {
            *shown += (now - *most).max(0.0);
            *most = most.max(now);
        }
        Some((key, *shown))
    }
}

impl LoopHistory {
    /// Keeps what a retired loop did since the last scrape, without waiting for one in progress.
    /// Its thread may be gone, so `stat` is the last that was read.
    pub fn retire(&self, detector: &Arc<dyn Detector>, stat: Schedstat) {
        self.retired.lock().push((detector.clone(), LoopTotals::of(&**detector, stat)));
        if let Some(mut history) = self.history.try_lock() {
            self.add_retired(&mut history);
        }
    }

    fn add_retired(&self, history: &mut History) {
        let retired = std::mem::take(&mut *self.retired.lock());
        for (detector, totals) in retired {
            history.add(&*detector, totals);
            history.read.remove(&detector.identity().id);
        }
    }

    /// The loops that run now. `counts` are the stalls of each label.
    pub fn read(
        &self,
        detectors: &Detectors,
        counts: &BTreeMap<Option<usize>, u64>,
    ) -> Vec<LoopFigures> {
        let history = &mut *self.history.lock();
        self.add_retired(history);
        let mut loops = BTreeMap::<usize, LoopFigures>::new();
        for detector in
            detectors.all().iter().filter(|it| it.identity().role.loop_number().is_some())
        {
            let (now, state) = (Stamp::now(), detector.state());
            if state.is_retired {
                continue;
            }
            let stat = detector.binding().and_then(|binding| binding.thread.schedstat().ok());
            let totals = LoopTotals::of(&**detector, stat.unwrap_or_default());
            let Some((key, totals)) = history.add(&**detector, totals) else { continue };
            let threshold = detector.identity().watch_group.threshold();
            let in_handler = state.beat.stalled_for(now, threshold);
            let stalled = in_handler.or(state.backlog.map(|backlog| backlog.end - backlog.start));
            let lag = detector.lag(now).and_then(|lag| lag.oldest()).map(|oldest| now - oldest);
            let [in_handler, stalled, lag] =
                [in_handler, stalled, lag].map(|it| it.map_or(0.0, Ticks::seconds));
            let figures = loops.entry(key).or_default();
            *figures = LoopFigures {
                number: label_of(key),
                threshold_seconds: (threshold.seconds() * 1e5).round() / 1e5,
                stalled_seconds: figures.stalled_seconds.max(stalled),
                handler_stalled_seconds: figures.handler_stalled_seconds.max(in_handler),
                lag_seconds: figures.lag_seconds.max(lag),
                stalls: counts.get(&label_of(key)).copied().unwrap_or(0),
                busy_seconds: totals.busy_seconds(),
            };
        }
        loops.into_values().collect()
    }

    /// Each label that has ever had a loop, as of the last [`Self::read`].
    pub fn totals(&self) -> Vec<(Option<usize>, LoopTotals)> {
        self.history.lock().by_label.iter().map(|(&key, &totals)| (label_of(key), totals)).collect()
    }
}

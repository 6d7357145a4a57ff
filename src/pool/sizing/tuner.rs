//! Learns from changes of size, and steers a pool that follows its advice.
//!
//! The formulas take waiting to be a property of the job. When jobs wait for one lock, each new
//! thread adds waiting, which calls for more threads. So every change of size is an experiment: if
//! more jobs were in progress and hardly more were finished, the smaller size becomes a ceiling.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::bounds::{self, Limits};
use crate::pool::ledger::{Totals, Window};
use crate::pool::report::{Binding, Bounds, Inputs};
use crate::sys::clock::Stamp;

/// A period lasts until each busy thread has done this many jobs, so that it shows a steady state.
const JOBS_A_THREAD: f64 = 3.0;
/// A change smaller than this factor is lost in the noise, so it is not made and not judged.
const MIN_STEP: f64 = 1.2;
/// More threads helped if throughput rose by this share of what they could have added.
const USEFUL_GAIN: f64 = 0.25;
/// Jobs whose time changes by this factor at one size are different work.
const DIFFERENT_WORK: f64 = 1.5;
/// A pool shrinks only when it was too big for this many periods in a row,
const PERIODS_TO_SHRINK: usize = 5;
/// and would have been with this much more demand and CPU. Otherwise it would flap on a boundary.
const MARGIN: f64 = 1.15;
const FIRST_RETRY: Duration = Duration::from_secs(60);
const LAST_RETRY: Duration = Duration::from_secs(16 * 60);

/// How the pool did at one size.
#[derive(Clone, Copy, Debug)]
struct Level {
    size: usize,
    throughput: f64,
    held: f64,
    backlogged: bool,
}

impl Level {
    /// Whether `larger` did more than this. None if its threads were not needed, or not used.
    fn is_beaten_by(self, larger: Self) -> Option<bool> {
        let gain = larger.throughput / self.throughput;
        let more_in_progress = gain * larger.held / self.held;
        (self.backlogged && more_in_progress - 1.0 >= (MIN_STEP - 1.0) * 0.75)
            .then_some(gain - 1.0 >= USEFUL_GAIN * (more_in_progress - 1.0))
    }
}

#[derive(Clone, Copy, Debug)]
struct Ceiling {
    /// The size that was enough, and the one that did no better.
    evidence: [Level; 2],
    /// Whether a smaller size is still to be tried.
    descending: bool,
    retry_at: Stamp,
    retry_after: Duration,
}

#[derive(Debug, Default)]
pub struct Tuner {
    /// The start of the period, the totals then, and the pool's size throughout.
    period: Option<(Stamp, Totals, usize)>,
    previous: Option<Level>,
    ceiling: Option<Ceiling>,
    /// The periods in a row in which the pool was too big, and the most that any of them needed.
    too_big: Option<(usize, usize)>,
}

impl Tuner {
    pub fn ceiling(&self) -> Option<usize> {
        self.ceiling.map(|ceiling| ceiling.evidence[0].size)
    }

    /// Ends the period if it has lasted long enough. Returns the size that the pool should have.
    pub fn review(
        &mut self,
        now: Stamp,
        totals: Totals,
        limits: Limits,
        follow: Option<RangeInclusive<usize>>,
    ) -> usize {
        let size = limits.size;
        let Some((start, then, _)) = self.period.filter(|period| period.2 == size) else {
            (self.period, self.too_big) = (Some((now, totals, size)), None);
            return size;
        };
        let window = Window { length: now - start, totals: totals.since(&then), samples: vec![] };
        let is_steady = |inputs: &Inputs| inputs.jobs as f64 >= JOBS_A_THREAD * inputs.busy_threads;
        let Some(inputs) = bounds::inputs(&window, limits.allowance.cores).filter(is_steady) else {
            return size;
        };
        let (throughput, held) = (inputs.completion_rate, inputs.held());
        let level = Level { size, throughput, held, backlogged: inputs.is_backlogged() };
        self.learn(now, level);
        let next = follow.map_or(size, |follow| self.steer(now, level, inputs, limits, follow));
        self.period = Some((now, totals, next));
        next
    }

    fn learn(&mut self, now: Stamp, level: Level) {
        let differs = |known: &Level| {
            let ratio = (known.held / level.held).max(level.held / known.held);
            known.size == level.size && level.backlogged && ratio > DIFFERENT_WORK
        };
        let previous = self.previous.replace(level);
        let Some(previous) = previous.filter(|previous| previous.size != level.size) else {
            self.ceiling.take_if(|ceiling| ceiling.evidence.iter().any(differs));
            return;
        };
        let mut evidence = [previous, level];
        evidence.sort_by_key(|level| level.size);
        let [smaller, larger] = evidence;
        let is_news = self.ceiling().is_none_or(|known| smaller.size < known);
        match smaller.is_beaten_by(larger) {
            Some(false) if is_news => {
                let (retry_at, retry_after) = (now + FIRST_RETRY.into(), FIRST_RETRY);
                self.ceiling = Some(Ceiling { evidence, descending: true, retry_at, retry_after });
            }
            Some(true) if !is_news => self.ceiling = None,
            _ => {}
        }
    }

    fn steer(
        &mut self,
        now: Stamp,
        level: Level,
        inputs: Inputs,
        limits: Limits,
        follow: RangeInclusive<usize>,
    ) -> usize {
        let within = |threads: usize| threads.clamp(*follow.start(), *follow.end());
        let (bounds, too_big) = (bounds::bounds(&inputs, limits), self.too_big.take());
        let (size, without_ceiling) = (level.size, within(bounds.least().0));
        let (advised, binding) = Bounds { contention: self.ceiling(), ..bounds }.least();
        let target = within(advised);

        if let Some(ceiling) = &mut self.ceiling
            && size == within(ceiling.evidence[0].size)
            && level.backlogged
        {
            if std::mem::take(&mut ceiling.descending) {
                return within(size / 2);
            }
            if now >= ceiling.retry_at && without_ceiling > size {
                ceiling.retry_after = (ceiling.retry_after * 2).min(LAST_RETRY);
                ceiling.retry_at = now + ceiling.retry_after.into();
                return without_ceiling.min(size * 2);
            }
        }
        let is_a_step = advised as f64 >= size as f64 * MIN_STEP;
        // Only the CPU bound feeds on the pool's own size, so only it could creep up unjudged.
        if target > size && (binding != Binding::Cpu || is_a_step) {
            return target.min(size * 2);
        }
        if target < size && matches!(binding, Binding::Contention | Binding::Downstream) {
            return target;
        }
        let generous = Inputs {
            arrival_rate: inputs.arrival_rate * MARGIN,
            completion_rate: inputs.completion_rate * MARGIN,
            cores: inputs.cores * MARGIN,
            ..inputs
        };
        if within(bounds::bounds(&generous, limits).least().0) < size {
            let (periods, most) = too_big.map_or((1, target), |it| (it.0 + 1, target.max(it.1)));
            if periods == PERIODS_TO_SHRINK {
                return most;
            }
            self.too_big = Some((periods, most));
        }
        size
    }
}

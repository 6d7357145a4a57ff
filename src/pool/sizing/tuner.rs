//! Learns from changes of size, and resizes a pool that follows its advice.
//!
//! The formulas assume that a job's waiting time does not depend on the pool. But when jobs wait
//! for one lock, each new thread adds waiting, which seems to call for more threads. So every
//! change of size is treated as an experiment: if more jobs were in progress and hardly more
//! finished, the smaller size becomes a ceiling.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::bounds::{self, Limits};
use crate::pool::report::{Binding, Bounds, Inputs};
use crate::pool::stats::{Counters, Window};
use crate::sys::clock::Stamp;

/// A period lasts until each busy thread has done this many jobs, so that it shows a steady state.
const JOBS_PER_THREAD: f64 = 3.0;
/// A change of size by less than this factor is lost in the noise, so it is neither made nor
/// judged.
const MIN_STEP: f64 = 1.2;
/// More threads helped if throughput rose by this share of what they could have added.
const USEFUL_GAIN: f64 = 0.25;
/// If the service time changes by this factor at one size, the workload has changed.
const WORKLOAD_CHANGE: f64 = 1.5;
/// A pool shrinks only after it was too big for this many periods in a row.
const PERIODS_TO_SHRINK: usize = 5;
/// A pool counts as too big only if it still would be with this much more demand and CPU. Otherwise
/// its size would flap when demand is on a boundary.
const MARGIN: f64 = 1.15;
/// How long the tuner waits before it tries a size above the ceiling. The wait doubles each time.
const MIN_RETRY_DELAY: Duration = Duration::from_secs(60);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(16 * 60);

/// How the pool performed during one period, at one size.
#[derive(Clone, Copy, Debug)]
struct Trial {
    size: usize,
    throughput: f64,
    service_time: f64,
    backlogged: bool,
}

impl Trial {
    /// Returns whether the larger size gave usefully more throughput. Returns None if its extra
    /// threads were not needed or not used, which proves nothing.
    fn is_beaten_by(self, larger: Self) -> Option<bool> {
        let gain = larger.throughput / self.throughput;
        let more_in_progress = gain * larger.service_time / self.service_time;
        (self.backlogged && more_in_progress - 1.0 >= (MIN_STEP - 1.0) * 0.75)
            .then_some(gain - 1.0 >= USEFUL_GAIN * (more_in_progress - 1.0))
    }
}

/// A size beyond which more threads were seen not to help.
#[derive(Clone, Copy, Debug)]
struct Ceiling {
    /// The size that was enough, and the larger one that did no better.
    evidence: [Trial; 2],
    /// Whether a smaller size is still to be tried.
    descending: bool,
    retry_at: Stamp,
    retry_after: Duration,
}

#[derive(Debug, Default)]
pub struct Tuner {
    /// The current period: its start, the counters at that time, and the pool's size throughout.
    period: Option<(Stamp, Counters, usize)>,
    previous: Option<Trial>,
    ceiling: Option<Ceiling>,
    /// How many periods in a row the pool was too big, and the largest size that any of them
    /// needed.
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
        counters: Counters,
        limits: Limits,
        follow: Option<RangeInclusive<usize>>,
    ) -> usize {
        let size = limits.size;
        let Some((start, then, _)) = self.period.filter(|period| period.2 == size) else {
            (self.period, self.too_big) = (Some((now, counters, size)), None);
            return size;
        };
        let window =
            Window { length: now - start, counters: counters.since(&then), samples: vec![] };
        let is_steady =
            |inputs: &Inputs| inputs.jobs as f64 >= JOBS_PER_THREAD * inputs.busy_threads;
        let Some(inputs) = bounds::inputs(&window, limits.allowance.cores).filter(is_steady) else {
            return size;
        };
        let (throughput, service_time) = (inputs.completion_rate, inputs.service_time());
        let trial = Trial { size, throughput, service_time, backlogged: inputs.is_backlogged() };
        self.learn(now, trial);
        let next = follow.map_or(size, |follow| self.next_size(now, trial, inputs, limits, follow));
        self.period = Some((now, counters, next));
        next
    }

    /// Sets or lifts the ceiling, by comparing this period with the previous one.
    fn learn(&mut self, now: Stamp, trial: Trial) {
        let differs = |known: &Trial| {
            let ratio = (known.service_time / trial.service_time)
                .max(trial.service_time / known.service_time);
            known.size == trial.size && trial.backlogged && ratio > WORKLOAD_CHANGE
        };
        let previous = self.previous.replace(trial);
        let Some(previous) = previous.filter(|previous| previous.size != trial.size) else {
            self.ceiling.take_if(|ceiling| ceiling.evidence.iter().any(differs));
            return;
        };
        let mut evidence = [previous, trial];
        evidence.sort_by_key(|trial| trial.size);
        let [smaller, larger] = evidence;
        let lowers_ceiling = self.ceiling().is_none_or(|known| smaller.size < known);
        match smaller.is_beaten_by(larger) {
            Some(false) if lowers_ceiling => {
                let (retry_at, retry_after) = (now + MIN_RETRY_DELAY.into(), MIN_RETRY_DELAY);
                self.ceiling = Some(Ceiling { evidence, descending: true, retry_at, retry_after });
            }
            Some(true) if !lowers_ceiling => self.ceiling = None,
            _ => {}
        }
    }

    /// Chooses the next size of a pool that follows its advice.
    fn next_size(
        &mut self,
        now: Stamp,
        trial: Trial,
        inputs: Inputs,
        limits: Limits,
        follow: RangeInclusive<usize>,
    ) -> usize {
        let within = |threads: usize| threads.clamp(*follow.start(), *follow.end());
        let (bounds, too_big) = (bounds::bounds(&inputs, limits), self.too_big.take());
        let (size, without_ceiling) = (trial.size, within(bounds.lowest().0));
        let (advised, binding) = Bounds { contention: self.ceiling(), ..bounds }.lowest();
        let target = within(advised);

        if let Some(ceiling) = &mut self.ceiling
            && size == within(ceiling.evidence[0].size)
            && trial.backlogged
        {
            if std::mem::take(&mut ceiling.descending) {
                return within(size / 2);
            }
            if now >= ceiling.retry_at && without_ceiling > size {
                ceiling.retry_after = (ceiling.retry_after * 2).min(MAX_RETRY_DELAY);
                ceiling.retry_at = now + ceiling.retry_after.into();
                return without_ceiling.min(size * 2);
            }
        }
        let is_a_step = advised as f64 >= size as f64 * MIN_STEP;
        // Only the CPU bound can rise with the pool's own size, so only it must grow in steps large
        // enough to judge.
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
        if within(bounds::bounds(&generous, limits).lowest().0) < size {
            let (periods, most) = too_big.map_or((1, target), |it| (it.0 + 1, target.max(it.1)));
            if periods == PERIODS_TO_SHRINK {
                return most;
            }
            self.too_big = Some((periods, most));
        }
        size
    }
}

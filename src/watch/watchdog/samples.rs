//! The samples of one stall, each weighed by the time that it stands for.

use std::sync::Arc;

use crate::watch::capture::{RunningSample, Wait};
use crate::watch::diagnosis::Sample;
use crate::watch::record::TimeSplit;
use crate::watch::unwind::RawStack;

/// Distinct stacks in one stall. Past this the lightest is merged into the one most like it.
const MAX_STACKS: usize = 128;

/// How many times their own CPU time running samples may stand for.
const MAX_STRETCH: f64 = 8.0;

#[derive(Default)]
pub struct Samples {
    all: Vec<Sample>,
    /// The CPU time and the blocked time that samples have been given so far.
    cpu_given: f64,
    blocked_given: f64,
    /// The CPU time before sampling began, which falls to the first sample.
    cpu_unsampled: Option<f64>,
    last_blocked: Option<(Arc<RawStack>, Wait)>,
}

impl Samples {
    pub fn began_running(&mut self, time: TimeSplit) {
        self.cpu_unsampled.get_or_insert(time.cpu);
    }

    pub fn add_running(&mut self, sample: RunningSample, time: TimeSplit) {
        let head = self.cpu_unsampled.replace(0.0).unwrap_or(0.0);
        // Time that perf was silent for was spent in the kernel, and is left for the timer's sample.
        let most = sample.period.map_or(f64::MAX, |period| head + period.as_secs_f64());
        let seconds = (time.cpu - self.cpu_given).min(most).max(1e-6);
        self.cpu_given += seconds;
        let stack = sample.stack.into();
        self.add(stack, None, seconds);
    }

    pub fn add_blocked(&mut self, stack: RawStack, wait: Wait, time: TimeSplit) {
        let seconds = (time.blocked - self.blocked_given).max(1e-6);
        self.blocked_given += seconds;
        let (stack, wait) = self.last_blocked.insert((stack.into(), wait)).clone();
        self.add(stack, Some(wait), seconds);
    }

    /// Gives the blocked time since the last sample to that sample.
    pub fn finish(&mut self, time: TimeSplit) {
        if let Some((stack, wait)) = self.last_blocked.take() {
            self.add(stack, Some(wait), (time.blocked - self.blocked_given).max(0.0));
        }
    }

    fn add(&mut self, stack: Arc<RawStack>, wait: Option<Wait>, seconds: f64) {
        if let Some(same) = self.all.iter_mut().find(|it| it.stack == stack && it.wait == wait) {
            same.seconds += seconds;
            return;
        }
        if self.all.len() == MAX_STACKS {
            self.merge_lightest();
        }
        self.all.push(Sample { stack, wait, seconds });
    }

    fn merge_lightest(&mut self) {
        self.all.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        let Some(lightest) = self.all.pop() else { return };
        let likeness = |other: &&mut Sample| {
            let from_root = other.stack.places.iter().rev().zip(lightest.stack.places.iter().rev());
            (other.cause() == lightest.cause(), from_root.take_while(|(a, b)| a == b).count())
        };
        if let Some(nearest) = self.all.iter_mut().max_by_key(likeness) {
            nearest.seconds += lightest.seconds;
        }
    }

    /// The samples, scaled so that each kind adds up to its part of `time`. Running samples that
    /// saw little of the CPU time are not stretched over the rest, which gets an empty stack.
    pub fn weighed(&self, time: TimeSplit) -> Vec<Sample> {
        let total = |blocked| {
            self.all
                .iter()
                .filter(|it| it.wait.is_some() == blocked)
                .map(|it| it.seconds)
                .sum::<f64>()
        };
        let (running, blocked) = (total(false), total(true));
        let cpu_scale = Some(time.cpu / running).filter(|&scale| scale < MAX_STRETCH);
        let scaled = self.all.iter().map(|sample| {
            let scale = if sample.wait.is_some() {
                time.blocked / blocked
            } else {
                cpu_scale.unwrap_or(1.0)
            };
            Sample { seconds: sample.seconds * scale, ..sample.clone() }
        });
        let unseen = cpu_scale.is_none().then(|| Sample {
            stack: Arc::default(),
            wait: None,
            seconds: time.cpu - running,
        });
        let (mut placed, unplaced): (Vec<_>, Vec<_>) =
            scaled.partition(|sample| !sample.stack.places.is_empty());
        for sample in unplaced {
            // A wait that was too short to copy goes with the same wait where it was caught.
            let same =
                placed.iter_mut().filter(|other| other.wait.is_some() && other.wait == sample.wait);
            match same.max_by(|a, b| a.seconds.total_cmp(&b.seconds)) {
                Some(same) => same.seconds += sample.seconds,
                None => placed.push(sample),
            }
        }
        placed.into_iter().chain(unseen).collect()
    }
}

//! The samples of one stall, each weighted by the time that it stands for.

use std::sync::Arc;

use crate::record::{Cause, MAX_STRETCH, TimeSplit};
use crate::target::unwind::RawStack;
use crate::watch::sampler::{RunningStack, Wait};

/// How many different stacks one stall keeps. Past this, the lightest joins the one most like it.
const MAX_STACKS: usize = 128;

/// A stack, and the time that it stands for.
#[derive(Clone, Debug)]
pub struct Sample {
    /// This is empty if the time is known and the stack is not.
    pub stack: Arc<RawStack>,
    /// This is None if the thread was running.
    pub wait: Option<Wait>,
    /// Whether the thread was running in the kernel, on major page faults.
    pub is_faulting: bool,
    pub seconds: f64,
}

impl Sample {
    pub fn cause(&self) -> Cause {
        let running = if self.is_faulting { Cause::Memory } else { Cause::Cpu };
        self.wait.as_ref().map_or(running, |wait| wait.cause)
    }
}

/// The time that the samples of a blocked thread stand for, or else those of a running one.
pub fn seconds_in(samples: &[Sample], is_blocked: bool) -> f64 {
    samples.iter().filter(|it| it.wait.is_some() == is_blocked).map(|it| it.seconds).sum()
}

#[derive(Default)]
pub struct Samples {
    all: Vec<Sample>,
    /// The CPU time and the blocked time that samples have been given so far.
    cpu_given: f64,
    blocked_given: f64,
    /// The CPU time before sampling began, which falls to the first sample.
    cpu_unsampled: Option<f64>,
    /// The CPU time after the last running sample that was left unsampled on purpose.
    rest: f64,
    last_blocked: Option<(Arc<RawStack>, Wait)>,
}

impl Samples {
    pub fn start_profiling(&mut self, time: TimeSplit) {
        self.cpu_unsampled.get_or_insert(time.cpu);
    }

    pub fn is_profiled(&self) -> bool {
        self.cpu_unsampled.is_some()
    }

    pub fn add_running(&mut self, sample: RunningStack, time: TimeSplit) {
        let head = self.cpu_unsampled.replace(0.0).unwrap_or(0.0);
        // Time that perf was silent for was spent in the kernel, and is left for the timer's sample.
        let most = sample.period.map_or(f64::MAX, |period| head + period.as_secs_f64());
        let seconds = (time.cpu - self.cpu_given).min(most).max(1e-6);
        self.cpu_given += seconds;
        self.rest = sample.rest.as_secs_f64();
        let RunningStack { stack, is_faulting, .. } = sample;
        self.add(Sample { stack: stack.into(), wait: None, is_faulting, seconds });
    }

    pub fn add_blocked(&mut self, stack: RawStack, wait: Wait, time: TimeSplit) {
        let seconds = (time.blocked - self.blocked_given).max(1e-6);
        self.blocked_given += seconds;
        let (stack, wait) = self.last_blocked.insert((stack.into(), wait)).clone();
        self.add(Sample { stack, wait: Some(wait), is_faulting: false, seconds });
    }

    /// Gives the blocked time since the last sample to that sample.
    pub fn finish(&mut self, time: TimeSplit) {
        if let Some((stack, wait)) = self.last_blocked.take() {
            let seconds = (time.blocked - self.blocked_given).max(0.0);
            self.add(Sample { stack, wait: Some(wait), is_faulting: false, seconds });
        }
    }

    fn add(&mut self, new: Sample) {
        let is_same = |it: &&mut Sample| {
            (&it.stack, &it.wait, it.is_faulting) == (&new.stack, &new.wait, new.is_faulting)
        };
        if let Some(same) = self.all.iter_mut().find(is_same) {
            same.seconds += new.seconds;
            return;
        }
        if self.all.len() == MAX_STACKS {
            self.merge_lightest();
        }
        self.all.push(new);
    }

    fn merge_lightest(&mut self) {
        self.all.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        let Some(lightest) = self.all.pop() else { return };
        let likeness = |other: &&mut Sample| {
            let from_root =
                other.stack.addresses.iter().rev().zip(lightest.stack.addresses.iter().rev());
            (other.cause() == lightest.cause(), from_root.take_while(|(a, b)| a == b).count())
        };
        if let Some(nearest) = self.all.iter_mut().max_by_key(likeness) {
            nearest.seconds += lightest.seconds;
        }
    }

    /// The samples, scaled so that each kind adds up to its part of `time`. Running samples that
    /// saw little of the CPU time are not stretched over the rest, which gets an empty stack.
    pub fn weighted(&self, time: TimeSplit) -> Vec<Sample> {
        let (running, blocked) = (seconds_in(&self.all, false), seconds_in(&self.all, true));
        let cpu_scale = (running > 0.0 && time.cpu - self.rest < running * MAX_STRETCH)
            .then(|| time.cpu / running);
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
            is_faulting: false,
            seconds: time.cpu - running,
        });
        let (mut with_stack, without_stack): (Vec<_>, Vec<_>) =
            scaled.partition(|sample| !sample.stack.addresses.is_empty());
        for sample in without_stack {
            // A wait that ended before its stack was copied joins a sample of the same wait that
            // has one.
            let same = with_stack
                .iter_mut()
                .filter(|other| other.wait.is_some() && other.wait == sample.wait);
            match same.max_by(|a, b| a.seconds.total_cmp(&b.seconds)) {
                Some(same) => same.seconds += sample.seconds,
                // A wait for a page is often too short to copy, and running samples saw the same.
                None => {
                    let alike = with_stack.iter().filter(|it| it.cause() == sample.cause());
                    let faulting = alike.filter(|it| it.is_faulting);
                    let heaviest = faulting.max_by(|a, b| a.seconds.total_cmp(&b.seconds));
                    let stack = heaviest.map_or(&sample.stack, |it| &it.stack).clone();
                    with_stack.push(Sample { stack, ..sample });
                }
            }
        }
        with_stack.into_iter().chain(unseen).collect()
    }
}

//! Pools' figures and advice, as `/api/pools` gives them.

use serde::{Deserialize, Serialize};

/// Declares a part of the report: plain data, to which a later version may add.
macro_rules! data {
    ($($(#[$attribute:meta])* pub struct $name:ident $fields:tt)*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub struct $name $fields
    )*};
}

data! {
    /// The body of `/api/pools`.
    pub struct Overview {
        /// The version of this format: 1.
        pub version: u32,
        /// The default pool, and then the others by name.
        pub pools: Vec<Report>,
        /// The event loops.
        pub loops: LoopAdvice,
    }

    /// One pool.
    pub struct Report {
        /// The pool's name.
        pub name: String,
        /// The threads that it has now.
        pub threads: usize,
        /// The pool's size: the maximum number of threads.
        pub max_threads: usize,
        /// The threads that are running a job.
        pub busy_threads: usize,
        /// Jobs in the queue.
        pub queue_depth: usize,
        /// The maximum number of jobs in the queue.
        pub queue_limit: usize,
        /// Jobs whose callers wait for a place in the full queue.
        pub waiting_callers: usize,
        /// The minimum and maximum size, if the pool follows its advice.
        pub follows_advice: Option<[usize; 2]>,
        /// Sums since the pool was built.
        pub totals: Totals,
        /// How big it should be.
        pub advice: Advice,
    }

    /// A pool's counters. A job's time is added within about half a second of its end, or
    /// when its thread's next job ends.
    pub struct Totals {
        /// Jobs given to the pool, the rejected ones included.
        pub arrivals: u64,
        /// Jobs that it refused.
        pub rejections: u64,
        /// Jobs that ran to their end, or panicked.
        pub completed: u64,
        /// Times that its threads left a CPU.
        pub context_switches: u64,
        /// Time from arrival to start, over the jobs that have started.
        pub queue_wait_seconds: f64,
        /// Time that jobs computed.
        pub cpu_seconds: f64,
        /// Time that jobs were blocked.
        pub wait_seconds: f64,
        /// Time that jobs were runnable and had no CPU.
        pub run_queue_seconds: f64,
    }

    /// How big a pool should be, and why.
    pub struct Advice {
        /// The advised size, which is the lowest of the bounds. None with too little data.
        pub threads: Option<usize>,
        /// The bound that decided the advised size.
        pub binding: Option<Binding>,
        /// Observations that a number of threads cannot express.
        pub findings: Vec<Finding>,
        /// The advice and its reasons, in sentences.
        pub explanation: String,
        /// Each bound. None with too little data.
        pub bounds: Option<Bounds>,
        /// What was measured. None with too little data.
        pub inputs: Option<Inputs>,
        /// The two kinds of job, with [`Finding::SplitThePool`]. Otherwise empty.
        pub kinds: Vec<Kind>,
    }

    /// The limits on a useful number of threads.
    pub struct Bounds {
        /// The threads that demand needs. None while the queue never empties, which hides the
        /// demand.
        pub demand: Option<usize>,
        /// The threads that the CPUs can keep busy.
        pub cpu: usize,
        /// How many of `cpu` were added to the formula's result, so that no core idles.
        pub cpu_spare: usize,
        /// The declared downstream limit.
        pub downstream: Option<usize>,
        /// A size past which more threads were seen only to wait for each other.
        pub contention: Option<usize>,
    }

    /// The recent window that the advice comes from.
    pub struct Inputs {
        /// How long the window is.
        pub window_seconds: f64,
        /// The jobs measured in it.
        pub jobs: u64,
        /// Jobs that arrived each second.
        pub arrival_rate: f64,
        /// Jobs that ended each second.
        pub completion_rate: f64,
        /// A job's mean time computing.
        pub cpu_seconds: f64,
        /// A job's mean time blocked.
        pub wait_seconds: f64,
        /// A job's mean time runnable with no CPU. The formulas leave it out.
        pub run_queue_seconds: f64,
        /// A job's mean time in the queue.
        pub queue_wait_seconds: f64,
        /// The mean number of busy threads.
        pub busy_threads: f64,
        /// The share of the window, 0 to 1, in which a job waited for a thread.
        pub backlog_share: f64,
        /// The share in which jobs waited only for earlier jobs with their keys.
        pub ordered_share: f64,
        /// The cores that the pool's threads may use, by affinity and cgroup quota.
        pub cores: f64,
        /// The factor by which demand is raised.
        pub headroom: f64,
    }

    /// One kind of job in a pool that has two.
    pub struct Kind {
        /// Its share of the sampled jobs, 0 to 1.
        pub share: f64,
        /// Its mean time computing.
        pub cpu_seconds: f64,
        /// Its mean time blocked.
        pub wait_seconds: f64,
    }

    /// How many event loops the process should have, and why.
    pub struct LoopAdvice {
        /// The loops that it has.
        pub loops: usize,
        /// The advised number. None with too little data.
        pub advised: Option<usize>,
        /// The bound that decided the advised number: demand or CPU.
        pub binding: Option<Binding>,
        /// The advice and its reasons, in sentences.
        pub explanation: String,
        /// How long the window is.
        pub window_seconds: f64,
        /// The mean number of loops that were not idle.
        pub busy_loops: f64,
        /// The mean number that were computing.
        pub computing_loops: f64,
        /// The cores that the loops may use, by affinity and cgroup quota.
        pub cores: f64,
    }
}

/// The bound that decides the advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Binding {
    /// The work that arrives needs no more.
    Demand,
    /// The CPUs can feed no more.
    Cpu,
    /// The declared downstream limit.
    Downstream,
    /// More threads were tried, and only waited for each other.
    Contention,
}

/// An observation about a pool that a number of threads cannot express.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finding {
    /// There has not been enough recent work to advise on.
    TooLittleData,
    /// Something other than the pool's size limits it.
    MoreThreadsWillNotHelp,
    /// The jobs are of two very different kinds, which no one size suits.
    SplitThePool,
}

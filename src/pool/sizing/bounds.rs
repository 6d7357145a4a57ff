//! The bounds on a useful number of threads.

use std::time::Duration;

use crate::pool::formula;
use crate::pool::report::{Binding, Bounds, Inputs};
use crate::pool::settings::MOST_THREADS;
use crate::pool::stats::Window;
use crate::sys::clock::Ticks;
use crate::sys::cpus::Allowance;

pub const MIN_JOBS: u64 = 8;
pub const MIN_WINDOW: Duration = Duration::from_secs(1);
/// With this factor threads are busy 80% of the time, which leaves room for bursts.
const HEADROOM: f64 = 1.25;
/// A queue that has jobs for this share of the time is treated as never emptying.
const NEARLY_ALWAYS: f64 = 0.9;

/// The inputs to the advice that do not come from measuring jobs.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub size: usize,
    pub allowance: Allowance,
    pub downstream: Option<usize>,
    pub contention: Option<usize>,
}

/// Turns a window's counters into rates and means. Returns None if the window is too short or has
/// too few jobs.
pub fn inputs(window: &Window, cores: f64) -> Option<Inputs> {
    let (counters, seconds) = (&window.counters, window.length.seconds());
    if counters.measured < MIN_JOBS || window.length < MIN_WINDOW.into() {
        return None;
    }
    let mean = |total: Duration| total.as_secs_f64() / counters.measured as f64;
    Some(Inputs {
        window_seconds: seconds,
        jobs: counters.measured,
        arrival_rate: counters.arrivals as f64 / seconds,
        completion_rate: counters.completed as f64 / seconds,
        cpu_seconds: mean(counters.cpu),
        wait_seconds: mean(counters.wait),
        run_queue_seconds: mean(counters.run_queue),
        queue_wait_seconds: counters.queue_wait * Ticks(1).seconds()
            / counters.started.max(1) as f64,
        busy_threads: counters.busy / window.length.0 as f64,
        backlog_share: counters.short_of_threads.seconds() / seconds,
        ordered_share: counters.waiting_for_keys.seconds() / seconds,
        cores,
        headroom: HEADROOM,
    })
}

pub fn bounds(inputs: &Inputs, limits: Limits) -> Bounds {
    let time = Duration::from_secs_f64;
    let cpu = formula::threads_for_cpus(
        inputs.cores,
        time(inputs.cpu_seconds),
        time(inputs.wait_seconds),
    );
    let plain = cpu.map_or(MOST_THREADS, |cpu| cpu.min(MOST_THREADS));
    let cpu = (plain + spare_threads(inputs, limits.allowance)).min(MOST_THREADS);
    let demand =
        formula::threads_for_demand(inputs.demand() * HEADROOM, time(inputs.service_time()));
    Bounds {
        demand: (!inputs.is_backlogged()).then_some(demand),
        cpu,
        cpu_spare: cpu - plain,
        downstream: limits.downstream,
        contention: limits.contention,
    }
}

/// Returns how many threads to add to the CPU formula's result.
///
/// The formula assumes that a thread wakes just as a core becomes free. On several cores the
/// threads do not keep step: two queue for one core while another idles, which costs up to a
/// quarter of the throughput. The number of blocked threads varies by about its square root, so
/// that sets the number to add. Under a cgroup quota there are more CPUs than the pool may use, so
/// none is needed.
fn spare_threads(inputs: &Inputs, allowance: Allowance) -> usize {
    if allowance.cpus == 1 || allowance.cores < allowance.cpus.into() {
        return 0;
    }
    let waiting = inputs.cores * inputs.wait_seconds / inputs.cpu_seconds.max(1e-9);
    waiting.min((2.0 * waiting).sqrt()).round() as usize
}

impl Inputs {
    /// Returns the seconds for which a job needs a thread. Run-queue time is left out because it
    /// grows with the pool, so counting it would make every oversized pool confirm its own size.
    pub(super) fn service_time(&self) -> f64 {
        self.cpu_seconds + self.wait_seconds
    }

    pub(super) fn is_backlogged(&self) -> bool {
        self.backlog_share >= NEARLY_ALWAYS
    }

    /// Whether jobs nearly always wait, and mostly for their keys rather than for threads.
    pub(super) fn is_waiting_for_keys(&self) -> bool {
        self.backlog_share + self.ordered_share >= NEARLY_ALWAYS
            && self.ordered_share > self.backlog_share
    }

    /// Returns the jobs a second that threads could serve. This includes jobs that arrived before
    /// the window, and excludes those that wait for their keys.
    pub(super) fn demand(&self) -> f64 {
        match self.is_waiting_for_keys() {
            true => self.completion_rate,
            false => self.arrival_rate.max(self.completion_rate),
        }
    }
}

impl Bounds {
    /// Returns the lowest bound. In a tie, it picks the one that is simplest to explain.
    pub(super) fn lowest(&self) -> (usize, Binding) {
        let all = [
            (self.demand, Binding::Demand),
            (self.downstream, Binding::Downstream),
            (Some(self.cpu), Binding::Cpu),
            (self.contention, Binding::Contention),
        ];
        let known = all.into_iter().filter_map(|(threads, binding)| Some((threads?, binding)));
        known.min_by_key(|(threads, _)| *threads).expect("there is always a CPU bound")
    }
}

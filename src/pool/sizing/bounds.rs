//! The bounds on a useful number of threads.

use std::time::Duration;

use crate::pool::ledger::Window;
use crate::pool::report::{Binding, Bounds, Inputs};
use crate::pool::{MOST_THREADS, formula};
use crate::sys::clock::Ticks;
use crate::sys::cpus::Allowance;

pub const MIN_JOBS: u64 = 8;
pub const MIN_WINDOW: Duration = Duration::from_secs(1);
/// Threads are then busy 80% of the time, which leaves room for bursts.
const HEADROOM: f64 = 1.25;
/// A queue that has jobs for this share of the time never empties, as near as matters.
const NEARLY_ALWAYS: f64 = 0.9;

/// What bears on the advice besides the jobs.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub size: usize,
    pub allowance: Allowance,
    pub downstream: Option<usize>,
    pub contention: Option<usize>,
}

/// None if the window is too short, or has too few jobs.
pub fn inputs(window: &Window, cores: f64) -> Option<Inputs> {
    let (totals, seconds) = (&window.totals, window.length.seconds());
    if totals.measured < MIN_JOBS || window.length < MIN_WINDOW.into() {
        return None;
    }
    let mean = |total: Duration| total.as_secs_f64() / totals.measured as f64;
    Some(Inputs {
        window_seconds: seconds,
        jobs: totals.measured,
        arrival_rate: totals.arrivals as f64 / seconds,
        completion_rate: totals.completed as f64 / seconds,
        cpu_seconds: mean(totals.cpu),
        wait_seconds: mean(totals.wait),
        run_queue_seconds: mean(totals.run_queue),
        queue_wait_seconds: totals.queue_wait * Ticks(1).seconds() / totals.started.max(1) as f64,
        busy_threads: totals.busy / window.length.0 as f64,
        backlog_share: totals.short_of_threads.seconds() / seconds,
        ordered_share: totals.held_by_keys.seconds() / seconds,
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
    let demand = formula::threads_for_demand(inputs.demand() * HEADROOM, time(inputs.held()));
    Bounds {
        demand: (!inputs.is_backlogged()).then_some(demand),
        cpu,
        cpu_spare: cpu - plain,
        downstream: limits.downstream,
        contention: limits.contention,
    }
}

/// The formula has a thread wake just as a core falls free. On several cores they do not keep step:
/// two queue for one core while another idles, which costs up to a quarter of the throughput. The
/// number that are waiting wanders by about its square root, so that sets the number to spare.
/// Under a quota there are CPUs over, and no need.
fn spare_threads(inputs: &Inputs, allowance: Allowance) -> usize {
    if allowance.cpus == 1 || allowance.cores < allowance.cpus.into() {
        return 0;
    }
    let waiting = inputs.cores * inputs.wait_seconds / inputs.cpu_seconds.max(1e-9);
    waiting.min((2.0 * waiting).sqrt()).round() as usize
}

impl Inputs {
    /// The seconds for which a job needs a thread. Run-queue time is left out: it grows with the
    /// pool, so counting it would have every oversized pool confirm its own size.
    pub(super) fn held(&self) -> f64 {
        self.cpu_seconds + self.wait_seconds
    }

    pub(super) fn is_backlogged(&self) -> bool {
        self.backlog_share >= NEARLY_ALWAYS
    }

    /// Whether jobs nearly always wait, and mostly for their keys rather than for threads.
    pub(super) fn is_held_by_keys(&self) -> bool {
        self.backlog_share + self.ordered_share >= NEARLY_ALWAYS
            && self.ordered_share > self.backlog_share
    }

    /// The jobs a second that threads could serve. Those that arrived before the window count, and
    /// those that their keys hold back do not.
    pub(super) fn demand(&self) -> f64 {
        match self.is_held_by_keys() {
            true => self.completion_rate,
            false => self.arrival_rate.max(self.completion_rate),
        }
    }
}

impl Bounds {
    /// Of equal bounds, the one that is simplest to understand.
    pub(super) fn least(&self) -> (usize, Binding) {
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

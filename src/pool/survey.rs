//! Gathers the reports, without holding up a pool or a loop.

use super::registry;
use super::report::{Overview, Report, Totals};
use super::shared::Shared;
use super::sizing::{self, Limits};
use crate::sys::clock::{Stamp, Ticks};

/// Every pool's figures and advice, and the advice on loops: what `/api/pools` serves.
pub fn overview() -> Overview {
    let pools = registry::all().iter().map(|pool| report(pool)).collect();
    Overview { version: 1, pools, loops: sizing::advise_on_loops() }
}

pub(super) fn report(pool: &Shared) -> Report {
    let mut state = pool.lock();
    let now = Stamp::now();
    let (totals, window) = (state.ledger.totals(now), state.ledger.window(now));
    let limits = Limits { contention: state.tuner.ceiling(), ..state.limits() };
    let (threads, busy_threads) = (state.threads, state.busy);
    let (queue_depth, waiting_callers) = (state.depth(), state.waiting.len());
    let settings = state.settings.clone();
    drop(state);
    Report {
        name: pool.name.to_string(),
        threads,
        max_threads: settings.threads,
        busy_threads,
        queue_depth,
        queue_limit: settings.queue_limit,
        waiting_callers,
        follows_advice: settings.follow.map(|bounds| bounds.into_inner().into()),
        totals: Totals {
            arrivals: totals.arrivals,
            rejections: totals.rejections,
            completed: totals.completed,
            context_switches: totals.switches,
            queue_wait_seconds: totals.queue_wait * Ticks(1).seconds(),
            cpu_seconds: totals.cpu.as_secs_f64(),
            wait_seconds: totals.wait.as_secs_f64(),
            run_queue_seconds: totals.run_queue.as_secs_f64(),
        },
        advice: sizing::advise(&window.unwrap_or_default(), limits),
    }
}

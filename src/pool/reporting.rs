//! Builds a pool's report. The lock is held only to copy figures, so that no job or loop waits for
//! the advice to be computed.

use super::report::{Report, Totals};
use super::scheduler::PoolScheduler;
use super::sizing::{self, Limits};
use crate::sys::clock::{Stamp, Ticks};

pub(super) fn report(pool: &PoolScheduler) -> Report {
    let mut state = pool.lock();
    let now = Stamp::now();
    let (counters, window) = (state.stats.counters(now), state.stats.window(now));
    let limits = Limits { contention: state.tuner.ceiling(), ..state.limits() };
    let (threads, busy_threads) = (state.threads, state.busy);
    let (queue_depth, waiting_callers) = (state.depth(), state.waiting_callers.len());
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
            arrivals: counters.arrivals,
            rejections: counters.rejections,
            completed: counters.completed,
            context_switches: counters.switches,
            queue_wait_seconds: counters.queue_wait * Ticks(1).seconds(),
            cpu_seconds: counters.cpu.as_secs_f64(),
            wait_seconds: counters.wait.as_secs_f64(),
            run_queue_seconds: counters.run_queue.as_secs_f64(),
        },
        advice: sizing::advise(&window.unwrap_or_default(), limits),
    }
}

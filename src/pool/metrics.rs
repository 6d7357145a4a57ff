//! Each worker pool's series, and the advice.

use crate::metrics::Families;
use crate::pool::{self, report::Report};

/// A name, its help and its value.
type Series = (&'static str, &'static str, fn(&Report) -> f64);

const GAUGES: [Series; 6] = [
    ("loopwatch_pool_threads", "Threads that the pool has.", |it| it.threads as f64),
    ("loopwatch_pool_max_threads", "The most threads that it may have.", |it| {
        it.max_threads as f64
    }),
    ("loopwatch_pool_busy_threads", "Threads that are running a job.", |it| it.busy_threads as f64),
    ("loopwatch_pool_queue_depth", "Jobs in the queue.", |it| it.queue_depth as f64),
    ("loopwatch_pool_queue_limit", "The most jobs that the queue holds.", |it| {
        it.queue_limit as f64
    }),
    (
        "loopwatch_pool_waiting_callers",
        "Jobs whose callers wait for a place in the full queue.",
        |it| it.waiting_callers as f64,
    ),
];

const COUNTERS: [Series; 8] = [
    (
        "loopwatch_pool_arrivals_total",
        "Jobs given to the pool, the rejected ones included.",
        |it| it.totals.arrivals as f64,
    ),
    ("loopwatch_pool_rejections_total", "Jobs that the pool refused.", |it| {
        it.totals.rejections as f64
    }),
    ("loopwatch_pool_completed_total", "Jobs that ran to their end, or panicked.", |it| {
        it.totals.completed as f64
    }),
    ("loopwatch_pool_context_switches_total", "Times that the pool's threads left a CPU.", |it| {
        it.totals.context_switches as f64
    }),
    ("loopwatch_pool_queue_wait_seconds_total", "Time from jobs' arrival to their start.", |it| {
        it.totals.queue_wait_seconds
    }),
    ("loopwatch_pool_cpu_seconds_total", "Time that jobs computed.", |it| it.totals.cpu_seconds),
    ("loopwatch_pool_wait_seconds_total", "Time that jobs were blocked.", |it| {
        it.totals.wait_seconds
    }),
    (
        "loopwatch_pool_run_queue_seconds_total",
        "Time that jobs were runnable and had no CPU.",
        |it| it.totals.run_queue_seconds,
    ),
];

pub fn collect(families: &mut Families) {
    let overview = pool::overview();
    let label = |pool: &Report| vec![("pool", pool.name.clone())];
    let pools = || overview.pools.iter();
    for (name, help, value) in GAUGES {
        families.gauge(name, help, pools().map(|pool| (label(pool), value(pool))));
    }
    for (name, help, value) in COUNTERS {
        families.counter(name, help, pools().map(|pool| (label(pool), value(pool))));
    }
    families.gauge(
        "loopwatch_pool_advised_threads",
        "The size that the pool's recent work calls for. Absent with too little data.",
        pools().filter_map(|pool| Some((label(pool), pool.advice.threads? as f64))),
    );
    families.gauge(
        "loopwatch_advised_loops",
        "The number of loops that recent work calls for. Absent with too little data.",
        overview.loops.advised.map(|loops| (Vec::new(), loops as f64)),
    );
}

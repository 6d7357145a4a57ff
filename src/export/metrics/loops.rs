//! Each loop's series.

use prometheus::proto::{Bucket, Histogram, MetricType};

use crate::heartbeat::lag::BOUNDS;
use crate::metrics::{Families, loop_label};
use crate::watch::{LoopFigures, LoopTotals, WatchHandle};

/// The lag histogram holds one observation for each millisecond.
const OBSERVATIONS_PER_SECOND: f64 = 1e3;

pub fn collect(watch: &WatchHandle, loops: &[LoopFigures], families: &mut Families) {
    let each = |value: fn(&LoopFigures) -> f64| {
        loops.iter().map(move |it| (loop_label(it.number), value(it)))
    };
    // A thread that starts and exits between two scrapes must still show.
    let totals = watch.loop_totals();
    let total = |value: fn(&LoopTotals) -> f64| {
        totals.iter().map(move |(number, totals)| (loop_label(*number), value(totals)))
    };
    families.add(
        "loopwatch_lag_seconds",
        "Age of the oldest work that may be waiting, observed once for each millisecond.",
        MetricType::HISTOGRAM,
        totals.iter().map(|(number, totals)| (loop_label(*number), lag_histogram(totals))),
        |metric, histogram| metric.set_histogram(histogram),
    );
    families.gauge(
        "loopwatch_stalled_seconds",
        "Age of the stall going on now, or 0.",
        each(|it| it.stalled_seconds),
    );
    families.gauge(
        "loopwatch_handler_stalled_seconds",
        "Age of the stall going on now if one handler holds the loop, or 0.",
        each(|it| it.handler_stalled_seconds),
    );
    families.gauge(
        "loopwatch_threshold_seconds",
        "How long work may wait before that is a stall.",
        each(|it| it.threshold_seconds),
    );
    let mut stalls = watch.stall_counts();
    totals.iter().for_each(|&(number, _)| _ = stalls.entry(number).or_default());
    let others = stalls.remove_entry(&None);
    families.counter(
        "loopwatch_stalls_total",
        "Stalls, each counted once, without waiting for its end.",
        stalls.into_iter().chain(others).map(|(number, count)| (loop_label(number), count as f64)),
    );
    families.counter(
        "loopwatch_busy_seconds_total",
        "Time not idle. Its rate is utilisation.",
        total(LoopTotals::busy_seconds),
    );
    families.counter(
        "loopwatch_run_queue_seconds_total",
        "Time that the loop's thread was runnable and had no CPU.",
        total(LoopTotals::run_queue_seconds),
    );
    families.counter(
        "loopwatch_context_switches_total",
        "Times that the loop's thread was given a CPU.",
        total(LoopTotals::context_switches),
    );
}

fn lag_histogram(totals: &LoopTotals) -> Histogram {
    let mut seconds = 0.0;
    let mut counts = totals.lag_buckets().iter().map(|in_bucket| {
        seconds += in_bucket;
        (seconds * OBSERVATIONS_PER_SECOND) as u64
    });
    let bucket = |(bound, count)| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(bound);
        bucket.set_cumulative_count(count);
        bucket
    };
    let mut histogram = Histogram::default();
    histogram.set_bucket(BOUNDS.into_iter().zip(&mut counts).map(bucket).collect());
    histogram.set_sample_count(counts.next().unwrap_or_default());
    histogram.set_sample_sum(totals.lag_area() * OBSERVATIONS_PER_SECOND);
    histogram
}

//! Stalled time by cause and by site, and the health of the watch itself.

use crate::metrics::{Families, Labels};
use crate::record::Cause;
use crate::watch::{SiteRow, WatchHandle};

const SITE_LABELS: [&str; 6] = ["cause", "function", "handler", "location", "site", "suspected"];

pub fn collect(watch: &WatchHandle, families: &mut Families) {
    families.counter(
        "loopwatch_stall_seconds_total",
        "Time stalled, by cause. It advances during a stall.",
        Cause::ALL.map(|cause| (vec![("cause", cause.to_string())], watch.stall_seconds(cause))),
    );
    let (rows, other_seconds) = watch.site_rows();
    let other = (other_seconds > 0.0)
        .then(|| (SITE_LABELS.map(|name| (name, "other".to_owned())).into(), other_seconds));
    families.counter(
        "loopwatch_site_stall_seconds_total",
        "Time stalled, by the line to blame. Past 256 series the rest adds up under other.",
        rows.into_iter().map(|(row, seconds)| (site_labels(row), seconds)).chain(other),
    );
    families.gauge(
        "loopwatch_capture_source_up",
        "Whether each way of taking a stack worked when last tried.",
        watch
            .sources()
            .map(|(source, works)| (vec![("source", source.to_owned())], f64::from(works))),
    );
    families.gauge(
        "loopwatch_watchdog_age_seconds",
        "How long the watchdog is overdue. It is next to 0 while the watchdog is alive.",
        [(Labels::new(), watch.watchdog_age().as_secs_f64())],
    );
    families.counter(
        "loopwatch_samples_dropped_total",
        "Samples, records and callbacks that a full ring or queue had no room for.",
        [(Labels::new(), watch.samples_dropped() as f64)],
    );
}

fn site_labels(row: SiteRow) -> Labels {
    let values = [
        row.cause.to_string(),
        row.function.to_string(),
        row.handler,
        row.location,
        row.site,
        row.suspected.to_string(),
    ];
    SITE_LABELS.into_iter().zip(values).collect()
}

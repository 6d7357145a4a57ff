//! The metrics. Each scrape builds them afresh from what the threads have published.

mod loops;
mod stalls;

use prometheus::proto::MetricFamily;

use crate::metrics::{Collector, Families};
use crate::watch::WatchHandle;

/// Returns the watch's own families, followed by those of the other parts' `collectors`.
pub fn gather(watch: &WatchHandle, collectors: &[Collector]) -> Vec<MetricFamily> {
    let mut families = Families::default();
    let loops = watch.loops();
    loops::collect(watch, &loops, &mut families);
    stalls::collect(watch, &mut families);
    families.loops = loops.iter().map(|it| it.number).collect();
    collectors.iter().for_each(|collect| collect(&mut families));
    families.all
}

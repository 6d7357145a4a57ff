//! The metrics, made afresh for each scrape from what the threads have published.

mod application;
mod loops;
mod stalls;

use prometheus::proto::MetricFamily;

pub use application::{Application, serve_registry};

use crate::metrics::{Families, Labels, loop_label};
use crate::watch::WatchHandle;

/// Every family that has a series.
pub fn gather(watch: &WatchHandle) -> Vec<MetricFamily> {
    let mut families = Families::default();
    let loops = watch.loops();
    crate::channel::metrics::collect(&mut families);
    loops::collect(watch, &loops, &mut families);
    crate::pool::metrics::collect(&mut families);
    crate::net::metrics::collect(&Vec::from_iter(loops.iter().map(|it| it.number)), &mut families);
    stalls::collect(watch, &mut families);
    families.0
}

//! The application's own registries, served beside our metrics.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::Registry;
use prometheus::proto::{MetricFamily, MetricType};

use super::single_flight::SingleFlight;
use crate::metrics::{Families, Labels};
use crate::sys::thread::{self, Priority};

/// Prometheus gives a scrape no longer than its interval, which is often 5 s.
const GATHER_TIMEOUT: Duration = Duration::from_secs(2);

static SERVED: Mutex<Vec<Weak<Registry>>> = Mutex::new(Vec::new());

/// Serves `registry` on the process's endpoint, for as long as it has another owner.
pub fn serve_registry(registry: &Arc<Registry>) {
    let mut served = SERVED.lock();
    served.retain(|registry| registry.strong_count() > 0);
    served.push(Arc::downgrade(registry));
}

/// Gathers the application's registries on another thread. One of their collectors may want the
/// very lock that a hung loop holds, which is when our own metrics matter most.
pub struct Registries(SingleFlight<Option<Vec<MetricFamily>>>);

impl Registries {
    pub fn new() -> Self {
        Self(SingleFlight::new("gather", Priority::Inherited, Duration::ZERO, GATHER_TIMEOUT))
    }

    pub async fn add_to(&self, ours: &mut Vec<MetricFamily>) {
        let registries: Vec<_> = SERVED.lock().iter().filter_map(Weak::upgrade).collect();
        if registries.is_empty() {
            return;
        }
        let gather = move || registries.iter().flat_map(|it| it.gather()).collect();
        let theirs = self.0.run(|| thread::as_application(gather).ok()).await.ok().flatten();
        let mut up = Families::default();
        up.gauge(
            "loopwatch_application_metrics_up",
            "Whether the application's registries were gathered in time and without a panic.",
            [(Labels::new(), f64::from(theirs.is_some()))],
        );
        ours.extend(up.all);
        // Duplicates are skipped, since a registry may hold our collector too. So are untyped
        // families, on which the encoder panics.
        let mut names: HashSet<_> = ours.iter().map(|family| family.name().to_owned()).collect();
        ours.extend(theirs.into_iter().flatten().filter(|family| {
            family.get_field_type() != MetricType::UNTYPED && names.insert(family.name().to_owned())
        }));
    }
}

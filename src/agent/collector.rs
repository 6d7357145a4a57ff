//! Our metrics as a collector for the application's registry.

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;

use super::process;

/// All of loopwatch's metrics, for a service that already serves a `prometheus` registry. It gives
/// those of whatever runtimes and watches the process has when it is gathered.
///
/// A registry that is served from a loop goes silent when that loop hangs. The endpoint does not.
///
/// ```
/// let registry = prometheus::Registry::new();
/// registry.register(Box::new(loopwatch::Metrics::new()))?;
/// let _runtime = loopwatch::Runtime::new()?;
/// assert!(registry.gather().iter().any(|family| family.name() == "loopwatch_lag_seconds"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Metrics {
    /// A registry identifies a collector by its descriptions. One is enough for it to refuse a
    /// second `Metrics`.
    identity: Desc,
}

impl Metrics {
    /// Creates the collector.
    pub fn new() -> Self {
        let (name, help) = ("loopwatch_lag_seconds".into(), "loopwatch's metrics".into());
        let identity = Desc::new(name, help, vec!["loop".into()], Default::default());
        Self { identity: identity.expect("the names are valid") }
    }
}

impl Default for Metrics {
    fn default() -> Self {
        Self::new()
    }
}

impl Collector for Metrics {
    fn desc(&self) -> Vec<&Desc> {
        vec![&self.identity]
    }

    fn collect(&self) -> Vec<MetricFamily> {
        process::gather()
    }
}

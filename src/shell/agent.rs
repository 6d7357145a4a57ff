//! A watch that checks its settings as the real one does, and then does nothing.

#[cfg(feature = "endpoint")]
#[path = "../agent/address.rs"]
mod address;
#[cfg(feature = "prometheus")]
#[path = "../agent/collector.rs"]
mod collector;
#[path = "../agent/error.rs"]
mod error;
#[path = "../agent/parse.rs"]
pub mod parse;
#[path = "../agent/setting.rs"]
pub mod setting;
#[path = "../agent/settings.rs"]
mod settings;
#[path = "../agent/variables.rs"]
mod variables;

use std::convert::Infallible;
use std::env::consts::{ARCH, OS};
use std::sync::Once;
use std::time::Duration;

#[cfg(feature = "prometheus")]
pub use collector::Metrics;
pub use error::Error;
pub use settings::WatchOptions;

use crate::record::{Report, SiteSummary};

/// The watch over one runtime or one set of threads. On this system it is always off.
#[derive(Clone, Debug)]
pub struct Watch(());

impl Watch {
    pub(crate) fn start(options: WatchOptions) -> Result<Self, Error> {
        static SAID: Once = Once::new();
        if options.resolve()?.need_watchdog() {
            SAID.call_once(|| {
                crate::export::warn(&format!(
                    "loopwatch is off on {OS} ({ARCH}): it reports no stalls and opens no port. \
                     It watches on Linux, on x86-64 and aarch64"
                ));
            });
        }
        Ok(Self(()))
    }

    pub(crate) fn watch_group(&self) -> Option<Infallible> {
        None
    }

    /// Checks the threshold. The least is 1 ms.
    pub fn set_threshold(&self, threshold: Duration) -> Result<(), Error> {
        settings::check_new_threshold(threshold)
    }

    /// A report with no stalls.
    pub fn report(&self) -> Report {
        Report::empty()
    }

    /// No sites.
    pub fn sites(&self) -> Vec<SiteSummary> {
        Vec::new()
    }

    /// None, since no port is opened.
    #[cfg(feature = "endpoint")]
    pub fn endpoint(&self) -> Option<std::net::SocketAddr> {
        None
    }
}

mod callbacks {
    use std::sync::Arc;

    type Callback = Arc<dyn Fn(&crate::record::Stall) + Send + Sync>;

    #[derive(Clone, Default)]
    pub struct Callbacks {
        pub on_start: Vec<Callback>,
        pub on_end: Vec<Callback>,
    }

    impl std::fmt::Debug for Callbacks {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("Callbacks")
        }
    }
}

#[cfg(feature = "endpoint")]
mod endpoint {
    #[derive(Clone, Debug, Default)]
    pub struct EndpointOptions {
        pub listen: Option<String>,
        pub token: Option<String>,
        pub registries: Vec<std::sync::Arc<prometheus::Registry>>,
    }

    pub struct EndpointSettings {
        pub listen: Option<super::setting::Setting<std::net::SocketAddr>>,
    }

    impl EndpointOptions {
        pub fn resolve(self) -> Result<EndpointSettings, super::Error> {
            Ok(EndpointSettings { listen: super::address::listen(self.listen)? })
        }
    }
}

#[cfg(feature = "prometheus")]
mod process {
    pub fn gather() -> Vec<prometheus::proto::MetricFamily> {
        Vec::new()
    }
}

//! A watch for tests, which reports to one listener and ignores most of the environment.

use std::sync::Arc;
use std::time::Duration;

use super::{Error, RunningWatch, Watch, WatchdogGuard, settings};
use crate::heartbeat::WatchGroup;
use crate::watch::{Listener, Policy};

impl Watch {
    /// A watch with no endpoint, log, callbacks or abort. Of the variables, only those that hold
    /// for the whole process apply.
    pub(crate) fn private(threshold: Duration, listener: Arc<dyn Listener>) -> Result<Self, Error> {
        let (watchdog, watch_group) =
            (WatchdogGuard::acquire(settings::perf(None)?)?, WatchGroup::new(threshold));
        if let Some(own_code) = settings::own_code(None)? {
            watchdog.watch.set_own_code(&own_code);
        }
        if let Some(path) = settings::debug_file(None)? {
            watchdog.watch.set_debug_file(&path);
        }
        let policy = Policy { hang_after: Duration::MAX, listeners: vec![listener] };
        watchdog.watch.set_policy(&watch_group, Some(policy));
        Ok(Self::of(RunningWatch {
            watch_group,
            is_on: true,
            #[cfg(feature = "endpoint")]
            endpoint: Default::default(),
            watchdog,
            _notifier: None,
        }))
    }
}

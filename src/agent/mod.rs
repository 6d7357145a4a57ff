//! The settings, and the process's one watch joined to its outputs.

mod abort;
#[cfg(feature = "endpoint")]
mod address;
mod callbacks;
#[cfg(feature = "prometheus")]
mod collector;
#[cfg(feature = "runtime")]
pub mod default_pool;
#[cfg(feature = "endpoint")]
mod endpoint;
mod error;
mod last_message;
pub mod parse;
#[cfg(any(feature = "runtime", feature = "tokio"))]
mod private;
mod process;
pub mod setting;
mod settings;
mod systemd;
mod variables;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "prometheus")]
pub use collector::Metrics;
pub use error::Error;
pub use settings::WatchOptions;

use crate::heartbeat::WatchGroup;
use crate::record::{Report, SiteSummary};
use crate::sys::fork::ParentOwned;
use crate::watch::Policy;
use process::WatchdogGuard;
use systemd::SystemdNotifier;

/// The watch over one runtime or one set of threads. It is cheap to clone, and stops when the last
/// clone is dropped. All the watches of a process share one watchdog, one store and one endpoint.
///
/// ```
/// use std::time::Duration;
///
/// let runtime = loopwatch::Runtime::new()?;
/// runtime.watch().set_threshold(Duration::from_millis(5))?;
/// runtime.block_on(async { std::thread::sleep(Duration::from_millis(30)) });
/// assert!(!runtime.watch().report().stalls.is_empty());
/// # Ok::<(), loopwatch::Error>(())
/// ```
#[derive(Clone)]
pub struct Watch(Option<Arc<ParentOwned<RunningWatch>>>);

struct RunningWatch {
    watch_group: Arc<WatchGroup>,
    /// It is false when the watch is off, and runs only for the endpoint or the systemd notifier.
    is_on: bool,
    /// Declared before `watchdog`, so that the endpoint closes before the watchdog stops.
    #[cfg(feature = "endpoint")]
    endpoint: endpoint::EndpointGuard,
    watchdog: WatchdogGuard,
    _notifier: Option<SystemdNotifier>,
}

impl Watch {
    pub(crate) fn start(options: WatchOptions) -> Result<Self, Error> {
        let settings = options.resolve()?;
        if !settings.need_watchdog() {
            return Ok(Self(None));
        }
        let watchdog = WatchdogGuard::acquire(settings.perf)?;
        #[cfg(feature = "endpoint")]
        let endpoint = settings.endpoint.start(&watchdog.watch)?;
        if let Some(own_code) = &settings.own_code {
            watchdog.watch.set_own_code(own_code);
        }
        if let Some(path) = &settings.debug_file {
            watchdog.watch.set_debug_file(path);
        }
        let callbacks = settings
            .callbacks
            .start(&watchdog.watch)
            .map_err(|cause| Error::new("starting the callbacks' thread", cause))?;
        let notifier = if settings.systemd_watchdog {
            let watch = watchdog.watch.clone();
            SystemdNotifier::start(move || watch.hung_loops().is_empty())
                .map_err(|cause| Error::new("feeding systemd's watchdog", cause))?
        } else {
            None
        };
        let log = settings.log.then(|| watchdog.log.listener());
        settings.watch.then(|| watchdog.watch.check_executable());
        if settings.log && settings.watch {
            process::warn_of_losses(&watchdog.watch);
        }
        let abort = settings
            .abort_after
            .map(|limit| abort::AbortAfter::start(limit, &watchdog.watch))
            .transpose()
            .map_err(|cause| Error::new("preparing abort_after", cause))?;
        let listeners = [log, callbacks, abort].into_iter().flatten().collect();
        let watch_group = WatchGroup::new(settings.threshold);
        let policy = Policy { hang_after: settings.hang_after, listeners };
        watchdog.watch.set_policy(&watch_group, settings.watch.then_some(policy));
        Ok(Self::of(RunningWatch {
            watch_group,
            is_on: settings.watch,
            #[cfg(feature = "endpoint")]
            endpoint,
            watchdog,
            _notifier: notifier,
        }))
    }

    fn of(running: RunningWatch) -> Self {
        Self(Some(Arc::new(ParentOwned::new(running))))
    }

    /// A child of `fork` has no watchdog to wait for.
    fn running_here(&self) -> Option<&Arc<ParentOwned<RunningWatch>>> {
        self.0.as_ref().filter(|running| running.origin.is_here())
    }

    /// Returns the group that this watch's threads join, or `None` if the watch is off.
    pub(crate) fn watch_group(&self) -> Option<&Arc<WatchGroup>> {
        self.0.as_ref().filter(|running| running.is_on).map(|running| &running.watch_group)
    }

    /// Changes the threshold from now on. The least is 1 ms.
    pub fn set_threshold(&self, threshold: Duration) -> Result<(), Error> {
        settings::check_new_threshold(threshold)?;
        self.watch_group().inspect(|watch_group| watch_group.set_threshold(threshold));
        Ok(())
    }

    /// The process's newest stalls, as `/api/stalls` gives them.
    ///
    /// This waits for the symbols of those that have just ended, so do not call it on a loop.
    pub fn report(&self) -> Report {
        self.flushed().map_or_else(Report::empty, |watch| watch.report())
    }

    /// The process's stalls by site, most time first, as `/api/sites` gives them. It waits as
    /// [`Self::report`] does.
    pub fn sites(&self) -> Vec<SiteSummary> {
        self.flushed().map(|watch| watch.sites()).unwrap_or_default()
    }

    fn flushed(&self) -> Option<&crate::watch::WatchHandle> {
        self.running_here().map(|running| &running.watchdog.watch).inspect(|watch| watch.flush())
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch")
            .field(
                "threshold",
                &self.watch_group().map(|watch_group| watch_group.threshold().duration()),
            )
            .finish()
    }
}

/// A runtime's reference to its watch. Dropping it delivers the last stalls to the log and the
/// callbacks, even if a clone of the watch lives on.
#[cfg(any(feature = "runtime", feature = "tokio"))]
pub struct FlushOnDrop(pub Watch);

#[cfg(any(feature = "runtime", feature = "tokio"))]
impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        let shared = self.0.running_here().filter(|running| Arc::strong_count(running) > 1);
        shared.inspect(|running| running.watchdog.watch.flush_listeners());
    }
}

impl Drop for RunningWatch {
    /// Flushes the listeners, so that a program that stalls and then exits still logs the stall.
    fn drop(&mut self) {
        self.watchdog.watch.flush_listeners();
        self.watchdog.watch.set_policy(&self.watch_group, None);
    }
}

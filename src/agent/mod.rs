//! The settings, and the process's one watch joined to its export.

mod abort;
mod callbacks;
mod collector;
mod default_pool;
mod error;
mod private;
mod process;
pub mod setting;
mod settings;
pub mod typed;
mod variables;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use collector::Metrics;
pub use default_pool::GivenPool;
pub use error::Error;
pub use settings::Given;

use crate::export::{self, Feeder};
use crate::heartbeat::WatchGroup;
use crate::watch::record::{Report, SiteSummary};
use crate::watch::{Listener, Policy};
use process::Share;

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
pub struct Watch(Option<Arc<Active>>);

struct Active {
    watch_group: Arc<WatchGroup>,
    /// False if the watch_group is to have no threads.
    is_on: bool,
    share: Share,
    _registries: Vec<Arc<prometheus::Registry>>,
    _feeder: Option<Feeder>,
}

impl Watch {
    pub(crate) fn start(given: Given) -> Result<Self, Error> {
        let settings = given.resolve()?;
        // Whatever probes the service would restart it, if turning the watch off ended its answers.
        if !settings.watch && settings.listen.is_none() && !settings.systemd_watchdog {
            return Ok(Self(None));
        }
        let mut share = Share::take(settings.perf)?;
        settings.registries.iter().for_each(export::serve_registry);
        if let Some(address) = &settings.listen {
            share.listen(address, settings.token)?;
        }
        if let Some(own_code) = &settings.own_code {
            share.watch.set_own_code(own_code);
        }
        let callbacks = settings
            .callbacks
            .start(&share.watch)
            .map_err(|cause| Error::new("starting the callbacks' thread", cause))?;
        let feeder = if settings.systemd_watchdog {
            let watch = share.watch.clone();
            Feeder::start(move || watch.hung_loops().is_empty())
                .map_err(|cause| Error::new("feeding systemd's watchdog", cause))?
        } else {
            None
        };
        let log = settings.log.then(|| share.log.listener());
        let abort = settings
            .abort_after
            .map(|limit| Arc::new(abort::AbortAfter(limit)) as Arc<dyn Listener>);
        let listeners = [log, callbacks, abort].into_iter().flatten().collect();
        let watch_group = WatchGroup::new(settings.threshold);
        let policy = Policy { hang_after: settings.hang_after, listeners };
        share.watch.set_policy(&watch_group, settings.watch.then_some(policy));
        Ok(Self(Some(Arc::new(Active {
            watch_group,
            is_on: settings.watch,
            share,
            _registries: settings.registries,
            _feeder: feeder,
        }))))
    }

    /// None with the watch off.
    pub(crate) fn watch_group(&self) -> Option<&Arc<WatchGroup>> {
        self.0.as_ref().filter(|active| active.is_on).map(|active| &active.watch_group)
    }

    /// Changes the threshold from now on. The least is 1 ms.
    pub fn set_threshold(&self, threshold: Duration) -> Result<(), Error> {
        settings::at_least_the_least(&threshold)
            .map_err(|why| Error::invalid(format_args!("set_threshold({threshold:?})"), why))?;
        self.watch_group().inspect(|watch_group| watch_group.set_threshold(threshold));
        Ok(())
    }

    /// The address that the endpoint listens on, which tells the port that was picked for port 0.
    pub fn endpoint(&self) -> Option<SocketAddr> {
        self.0.as_ref()?.share.endpoint()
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
        self.0.as_ref().map(|active| &active.share.watch).inspect(|watch| watch.flush())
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

/// A runtime's hold on its watch. Dropping it tells of the last stalls, though a clone lives on.
pub struct Hold(pub Watch);

impl Drop for Hold {
    fn drop(&mut self) {
        let shared = self.0.0.as_ref().filter(|active| Arc::strong_count(active) > 1);
        shared.inspect(|active| active.share.watch.flush_listeners());
    }
}

impl Drop for Active {
    /// A program that stalls and then exits still gets its log record.
    fn drop(&mut self) {
        self.share.watch.flush_listeners();
        self.share.watch.set_policy(&self.watch_group, None);
    }
}

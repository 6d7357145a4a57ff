//! The process's one watchdog and log, which run for as long as any watch needs them.

use std::sync::Once;

use parking_lot::Mutex;

use super::Error;
use crate::export::{Log, warn};
use crate::sys::exit::ExitAction;
use crate::sys::fork::Origin;
use crate::watch::{WatchHandle, WatchThreads, losses};

struct ProcessWatchdog {
    origin: Origin,
    guards: usize,
    /// It is declared before `watchdog`, which it uses, so that it stops first.
    _exit: ExitAction,
    watchdog: WatchThreads,
    log: Log,
}

impl ProcessWatchdog {
    fn start(perf: Option<bool>) -> std::io::Result<Self> {
        let (log, watchdog) = (Log::start()?, WatchThreads::start(perf)?);
        let watch = watchdog.watch.clone();
        let _exit = ExitAction::install(move || watch.flush_for_exit())?;
        Ok(Self { origin: Origin::here(), guards: 0, _exit, watchdog, log })
    }
}

static RUNNING: Mutex<Option<ProcessWatchdog>> = Mutex::new(None);

/// The collectors of the parts that are compiled in. They are registered here, and not when a part
/// is first used, so that a series is there from the first scrape and `rate()` sees it rise from 0.
#[cfg(feature = "prometheus")]
pub const COLLECTORS: &[crate::metrics::Collector] = &[
    #[cfg(feature = "channel")]
    crate::channel::metrics::collect,
    #[cfg(feature = "runtime")]
    crate::net::metrics::collect,
    #[cfg(feature = "runtime")]
    crate::pool::metrics::collect,
];

/// Returns the metrics of the process's watch, if one is running.
#[cfg(feature = "prometheus")]
pub fn gather() -> Vec<prometheus::proto::MetricFamily> {
    let watch = RUNNING.lock().as_ref().map(|running| running.watchdog.watch.clone());
    watch.map(|watch| crate::export::metrics::gather(&watch, COLLECTORS)).unwrap_or_default()
}

/// Says what stalls will lack, if anything. Only the process's first watch does so.
pub fn warn_of_losses(watch: &WatchHandle) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| losses::line(&watch.losses()).iter().for_each(|line| warn(line)));
}

/// Keeps the process's watchdog and log running. The first guard starts them, and the last stops
/// them.
pub struct WatchdogGuard {
    pub watch: WatchHandle,
    pub log: Log,
}

impl WatchdogGuard {
    pub fn acquire(perf: Option<bool>) -> Result<Self, Error> {
        let mut running = RUNNING.lock();
        let running = match &mut *running {
            Some(running) if !running.origin.is_here() => {
                let why = "the process forked while a watch was running, and the child has none of its threads: fork first";
                return Err(Error::new("starting the watchdog", std::io::Error::other(why)));
            }
            Some(running) => running,
            none => none.insert(
                ProcessWatchdog::start(perf)
                    .map_err(|cause| Error::new("starting the watchdog", cause))?,
            ),
        };
        if let Some(on) = perf {
            running.watchdog.watch.set_perf(on);
        }
        running.guards += 1;
        Ok(Self { watch: running.watchdog.watch.clone(), log: running.log.clone() })
    }
}

impl Drop for WatchdogGuard {
    fn drop(&mut self) {
        // The lock is held while the threads stop, so that the next watchdog cannot overlap this one.
        let mut running = RUNNING.lock();
        drop(running.take_if(|running| {
            running.guards -= 1;
            running.guards == 0
        }));
    }
}

//! The watch, which turns a heartbeat that is overdue into a stall with its cause and its line.
//!
//! A stall flows one way, and each stage imports only from those before it:
//! [`detector`], [`sampler`], [`episode`], [`symbols`], [`diagnosis`], [`store`].
//! The [`watchdog`] thread drives the first three, and the [`analyst`] thread the rest.

mod analyst;
mod detector;
mod diagnosis;
mod episode;
mod handle;
mod listener;
pub mod losses;
mod offline;
mod sampler;
#[cfg(test)]
#[path = "../../tests/simulation/mod.rs"]
mod simulation;
mod state;
mod store;
mod symbols;
mod watchdog;

use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

pub use handle::WatchHandle;
pub use listener::{Flush, Hang, Listener, Policy};
pub use store::Event;
#[cfg(feature = "endpoint")]
pub use store::ProfileKey;
#[cfg(feature = "prometheus")]
pub use store::{LoopFigures, LoopTotals, SiteRow};
pub use symbols::WORKSPACE;

use crate::heartbeat::registry;
use crate::heartbeat::waker::WATCHDOG;
use crate::sys::perf::WarmEvent;
use crate::sys::procfs::ThreadFiles;
use crate::sys::stops::StopClock;
use crate::sys::thread::{self, Priority};
use crate::target::ThisProcess;
use crate::target::unwind::Unwinder;
use analyst::Analyst;
use detector::Detectors;
use sampler::PauseDetector;
use state::WatchState;
use watchdog::{Standby, WakeSources, Watchdog};

/// The threads of the process's one watch. Dropping this stops them.
pub struct WatchThreads {
    pub watch: WatchHandle,
    state: Arc<WatchState>,
    standby: Arc<Standby>,
    threads: Vec<JoinHandle<()>>,
    _perf: Option<WarmEvent>,
}

impl WatchThreads {
    pub fn start(perf: Option<bool>) -> io::Result<Self> {
        let target = ThisProcess::default();
        perf.inspect(|&on| target.sources.set_perf(on));
        // A perf event slows each context switch of its thread, so the caller's must not get one.
        let sources = target.sources.clone();
        let probe = thread::spawn("probe", Priority::Inherited, move || sources.probe())?;
        let (_perf, unwinder) = (probe.join().unwrap_or_default(), Unwinder::new(Arc::new(target)));
        let state = Arc::new(WatchState::new(&unwinder, Detectors::of_registry()));
        let watch = WatchHandle::new(state.clone(), unwinder.executable());
        let (to_analyst, messages) = mpsc::sync_channel(analyst::QUEUE_SIZE);
        let (sources, stops) = (WakeSources::new()?, StopClock::start()?);
        let (analyst, standby) =
            (Analyst::new(state.clone()), Arc::new(Standby::new(state.clone())?));
        WATCHDOG.set_notifier(Some(sources.notifier.clone()));
        // If a thread cannot be started, dropping this stops the others.
        let mut this = Self {
            watch,
            state: state.clone(),
            standby: standby.clone(),
            threads: Vec::new(),
            _perf,
        };
        this.threads
            .push(thread::spawn("analyst", Priority::Background, move || analyst.run(&messages))?);
        let helpers = (sources, standby.clone());
        this.threads.push(thread::spawn("watchdog", Priority::Interactive, move || {
            let pauses = PauseDetector::new(Box::new((ThreadFiles::current(true), stops)));
            Watchdog::new(state, unwinder, pauses, to_analyst, helpers).run();
        })?);
        this.threads.push(thread::spawn_started("standby", move || standby.run())?);
        Ok(this)
    }
}

impl Drop for WatchThreads {
    fn drop(&mut self) {
        self.state.is_stopping.store(true, Ordering::Release);
        WATCHDOG.wake();
        for thread in self.threads.drain(..) {
            drop(thread.join());
            // The standby thread comes last, when no watchdog can set its timer again.
            self.standby.call();
        }
        WATCHDOG.set_notifier(None);
        registry::all()
            .iter()
            .filter(|it| it.is_retired())
            .for_each(|it| registry::remove(it.serial));
    }
}

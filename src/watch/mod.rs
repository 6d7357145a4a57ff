//! The watch: from a heartbeat that is overdue to a stall with its cause and its line.
//!
//! A stall flows one way. The [`watchdog`] notices it, and has [`capture`] and [`unwind`] take its
//! stacks. The [`analyst`] has [`symbols`] name them and [`diagnosis`] find the site, and leaves the
//! record in the [`store`] and with the listeners.

mod analyst;
mod capture;
mod diagnosis;
mod loops;
mod offline;
pub mod record;
mod shared;
mod store;
mod symbols;
pub mod text;
mod unwind;
mod vetting;
mod watchdog;

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

pub use loops::{LoopFigures, Totals};
pub use shared::{Event, Flush, Listener, Policy};
pub use store::{ProfileKey, SiteRow};
pub use symbols::WORKSPACE;

use crate::heartbeat::bell::BELL;
use crate::heartbeat::{WatchGroup, registry};
use crate::sys::clock::Stamp;
use crate::sys::perf::Keeper;
use crate::sys::thread::{self, Manner};
use record::{Cause, Report, SiteSummary, ThreadGroup};
use shared::Shared;
use symbols::Symbolizer;
use unwind::Unwinder;

/// How long to wait for symbols, and for listeners, which may be stuck for good.
const STORE_TIMEOUT: Duration = Duration::from_secs(30);
const LISTENER_TIMEOUT: Duration = Duration::from_secs(1);

/// The running watch, of which a process has one. Dropping it stops its threads.
pub struct Watchdog {
    pub watch: WatchHandle,
    threads: Vec<JoinHandle<()>>,
    _perf: Option<Keeper>,
}

/// What the watch knows. Reading it never involves a watched thread.
#[derive(Clone)]
pub struct WatchHandle {
    shared: Arc<Shared>,
    build_id: Option<Arc<str>>,
}

impl Watchdog {
    pub fn start(perf: Option<bool>) -> io::Result<Self> {
        let sources = capture::Sources { perf_setting: perf.into(), ..Default::default() };
        let (perf, unwinder) = (sources.probe(), Unwinder::new());
        let executable = unwinder.executable();
        let build_id = executable.as_ref().and_then(|module| module.build_id.clone());
        let shared = Arc::new(Shared {
            started: Stamp::now(),
            sources,
            counters: Default::default(),
            loops: Default::default(),
            store: Mutex::default(),
            symbolizer: Mutex::new(Symbolizer::new(executable)),
            own_code: Mutex::default(),
            policies: Mutex::default(),
            unrecorded: Mutex::default(),
            flushes: Mutex::default(),
            due: AtomicU64::new(u64::MAX),
            stopping: false.into(),
        });
        let (to_analyst, messages) = mpsc::sync_channel(analyst::QUEUE_SIZE);
        let [for_analyst, for_watchdog] = [shared.clone(), shared.clone()];
        let analyst = thread::spawn("analyst", Manner::Background, move || {
            analyst::run(&for_analyst, &messages)
        })?;
        let watchdog = thread::spawn("watchdog", Manner::Prompt, move || {
            watchdog::run(for_watchdog, unwinder, to_analyst)
        })?;
        BELL.set_listener(Some(watchdog.thread().clone()));
        Ok(Self {
            watch: WatchHandle { shared, build_id },
            threads: vec![watchdog, analyst],
            _perf: perf,
        })
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.watch.shared.stopping.store(true, Ordering::Release);
        BELL.ring();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
        BELL.set_listener(None);
        registry::all()
            .iter()
            .filter(|heartbeat| heartbeat.is_retired())
            .for_each(registry::remove);
    }
}

impl WatchHandle {
    /// Treats `watch_group`'s stalls by `policy`, or with None stops doing so.
    pub fn set_policy(&self, watch_group: &Arc<WatchGroup>, policy: Option<Policy>) {
        let mut policies = self.shared.policies.lock();
        let _dropped_outside_the_lock: Vec<_> =
            policies.extract_if(.., |entry| entry.0.as_ptr() == Arc::as_ptr(watch_group)).collect();
        policies.extend(policy.map(|policy| (Arc::downgrade(watch_group), Arc::new(policy))));
        drop(policies);
        BELL.ring();
    }

    pub fn set_own_code(&self, prefixes: &[String]) {
        self.shared.symbolizer.lock().set_own_code(prefixes);
        *self.shared.own_code.lock() = prefixes.to_vec();
    }

    /// Off wins over on.
    pub fn set_perf(&self, on: bool) {
        *self.shared.sources.perf_setting.lock().get_or_insert(on) &= on;
        self.shared.sources.perf.fetch_and(on, Ordering::Relaxed);
    }

    /// Waits until every stall that has ended is in the store.
    pub fn flush(&self) {
        self.flush_within(STORE_TIMEOUT, false);
    }

    /// As [`Self::flush`], and then gives the listeners a moment to finish too.
    pub fn flush_listeners(&self) {
        self.flush();
        self.flush_within(LISTENER_TIMEOUT, true);
    }

    fn flush_within(&self, patience: Duration, reaches_listeners: bool) {
        let (_waiter, all_dropped) = mpsc::channel();
        self.shared.flushes.lock().push(Flush { _waiter, reaches_listeners });
        BELL.ring();
        if !self.shared.stopping.load(Ordering::Acquire) {
            let _ = all_dropped.recv_timeout(patience);
        }
    }

    pub fn report(&self) -> Report {
        let (stalls, slow_jobs) = self.shared.store.lock().stalls();
        let (build_id, own_code) = (self.build_id.clone(), self.shared.own_code.lock().clone());
        Report { stalls, slow_jobs, build_id, own_code, ..Report::empty() }
    }

    /// Most time first.
    pub fn sites(&self) -> Vec<SiteSummary> {
        self.shared.store.lock().sites()
    }

    /// The rows of the site metric with their seconds, and the seconds that had no row.
    pub fn site_rows(&self) -> (Vec<(SiteRow, f64)>, f64) {
        let store = self.shared.store.lock();
        (
            store.site_rows.iter().map(|(row, seconds)| (row.clone(), *seconds)).collect(),
            store.other_seconds,
        )
    }

    /// All stalled time so far, by stack.
    pub fn profile(&self) -> std::collections::HashMap<ProfileKey, f64> {
        self.shared.store.lock().profile.clone()
    }

    pub fn stall_seconds(&self, cause: Cause) -> f64 {
        self.shared.counters.seconds(cause)
    }

    /// By loop, whether or not it is still there.
    pub fn stall_counts(&self) -> std::collections::BTreeMap<Option<usize>, u64> {
        self.shared.counters.stalls()
    }

    pub fn loops(&self) -> Vec<LoopFigures> {
        self.shared.loops.read(&self.shared.counters)
    }

    /// The totals of loops that have ended too, as of the last [`Self::loops`].
    pub fn loop_totals(&self) -> Vec<(Option<usize>, Totals)> {
        self.shared.loops.totals()
    }

    /// The loops that hang now, each with how long it has. An overloaded loop makes progress, and
    /// so does not hang.
    pub fn hung_loops(&self) -> Vec<(usize, Duration)> {
        let hangs = registry::all().into_iter().filter_map(|heartbeat| {
            let (number, age) = (
                heartbeat.role.loop_number()?,
                loops::dispatch_stalled_for(&heartbeat)?.duration(),
            );
            (age >= self.shared.policy_of(&heartbeat.watch_group)?.hang_after)
                .then_some((number, age))
        });
        hangs.collect()
    }

    /// Every other thread's stack. This can take a second, so call it on a thread with no other duty.
    pub fn dump_threads(&self) -> Vec<ThreadGroup> {
        let threads = capture::dump::dump(&self.shared.sources, true);
        diagnosis::group_threads(threads.iter(), &mut self.shared.symbolizer.lock())
    }

    /// Each way of taking a stack, and whether it worked when last tried.
    pub fn sources(&self) -> [(&'static str, bool); 3] {
        let sources = &self.shared.sources;
        [("blocked", &sources.blocked), ("perf", &sources.perf), ("timer", &sources.timer)]
            .map(|(name, works)| (name, works.load(Ordering::Relaxed)))
    }

    pub fn count_dropped(&self) {
        self.shared.sources.count_dropped(1);
    }

    pub fn samples_dropped(&self) -> u64 {
        self.shared.sources.dropped.load(Ordering::Relaxed)
    }

    /// How long the watchdog is overdue: next to nothing while it is alive.
    pub fn watchdog_age(&self) -> Duration {
        (Stamp::now() - Stamp(self.shared.due.load(Ordering::Relaxed))).duration()
    }
}

//! How the rest of the library configures the watch, and reads what it knows.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use parking_lot::Mutex;

use super::diagnosis::group_threads;
use super::listener::{Flush, Policy};
use super::losses::{self, Loss};
use super::sampler::dump::dump;
use super::state::{Request, WatchState};
use super::store::{LoopFigures, LoopTotals, ProfileKey, SiteRow};
use super::symbols::Detail;
use crate::heartbeat::WatchGroup;
use crate::heartbeat::waker::WATCHDOG;
use crate::record::{Cause, Report, SiteSummary, ThreadGroup};
use crate::sys::clock::Stamp;
use crate::target::unwind::Module;

/// How long to wait for symbols, and for listeners, which may be stuck for good.
const STORE_TIMEOUT: Duration = Duration::from_secs(30);
const LISTENER_TIMEOUT: Duration = Duration::from_secs(1);

/// A handle to the watch. Reading through it never involves a watched thread.
#[derive(Clone)]
pub struct WatchHandle {
    state: Arc<WatchState>,
    build_id: Option<Arc<str>>,
    /// A copy of the symbolizer's setting, so that a report need not wait for the symbolizer's
    /// lock.
    own_code: Arc<Mutex<Vec<String>>>,
    detail: Arc<OnceLock<Detail>>,
}

impl WatchHandle {
    pub(super) fn new(state: Arc<WatchState>, executable: Option<Arc<Module>>) -> Self {
        let build_id = executable.and_then(|module| module.build_id.clone());
        Self { state, build_id, own_code: Arc::default(), detail: Arc::default() }
    }

    /// Treats the group's stalls by `policy`, or with None stops doing so.
    pub fn set_policy(&self, group: &Arc<WatchGroup>, policy: Option<Policy>) {
        let mut policies = self.state.policies.lock();
        let _dropped_outside_the_lock: Vec<_> =
            policies.extract_if(.., |entry| entry.0.as_ptr() == Arc::as_ptr(group)).collect();
        policies.extend(policy.map(|policy| (Arc::downgrade(group), Arc::new(policy))));
        drop(policies);
        WATCHDOG.wake();
    }

    pub fn set_own_code(&self, prefixes: &[String]) {
        self.state.symbolizer.lock().set_own_code(prefixes);
        *self.own_code.lock() = prefixes.to_vec();
    }

    pub fn set_debug_file(&self, path: &Path) {
        self.state.symbolizer.lock().set_debug_file(path);
    }

    /// Finds out, the first time, whether the executable has lines. This waits for its file.
    pub fn check_executable(&self) {
        self.detail.get_or_init(|| self.state.symbolizer.lock().executable_detail());
    }

    pub fn set_perf(&self, on: bool) {
        self.state.target.sources().set_perf(on);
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

    /// As [`Self::flush_listeners`], after telling them that the process is ending.
    pub fn flush_for_exit(&self) {
        let (_waiter, _) = mpsc::channel();
        self.state.request(Request::Flush(Flush {
            _waiter,
            reaches_listeners: true,
            is_last: true,
        }));
        self.flush_listeners();
    }

    fn flush_within(&self, timeout: Duration, reaches_listeners: bool) {
        let (_waiter, all_dropped) = mpsc::channel();
        self.state.request(Request::Flush(Flush { _waiter, reaches_listeners, is_last: false }));
        if !self.state.is_stopping.load(Ordering::Acquire) {
            let _ = all_dropped.recv_timeout(timeout);
        }
    }

    pub fn report(&self) -> Report {
        let (stalls, slow_jobs) = self.state.store.lock().stalls();
        let (build_id, own_code) = (self.build_id.clone(), self.own_code.lock().clone());
        Report { stalls, slow_jobs, build_id, own_code, ..Report::empty() }
    }

    /// The site with most time comes first.
    pub fn sites(&self) -> Vec<SiteSummary> {
        self.state.store.lock().site_summaries()
    }

    /// The rows of the site metric with their seconds, and the seconds that had no row.
    pub fn site_rows(&self) -> (Vec<(SiteRow, f64)>, f64) {
        self.state.store.lock().sites.rows()
    }

    /// All stalled time so far, by stack.
    pub fn profile(&self) -> HashMap<ProfileKey, f64> {
        self.state.store.lock().profile.seconds.clone()
    }

    pub fn stall_seconds(&self, cause: Cause) -> f64 {
        self.state.store.lock().seconds_by_cause[cause as usize]
    }

    /// How many stalls each `loop` label has had, whether or not its loop is still there.
    pub fn stall_counts(&self) -> BTreeMap<Option<usize>, u64> {
        self.state.store.lock().counts.clone()
    }

    /// The loops that run now.
    pub fn loops(&self) -> Vec<LoopFigures> {
        self.state.loops.read(&self.state.detectors, &self.stall_counts())
    }

    /// The totals of loops that have ended too, as of the last call of [`Self::loops`].
    pub fn loop_totals(&self) -> Vec<(Option<usize>, LoopTotals)> {
        self.state.loops.totals()
    }

    /// The loops that hang now, each with how long it has. An overloaded loop makes progress, and
    /// so does not hang.
    pub fn hung_loops(&self) -> Vec<(usize, Duration)> {
        let hangs = self.state.detectors.all().into_iter().filter_map(|detector| {
            let (identity, now) = (detector.identity(), Stamp::now());
            let (number, group) = (identity.role.loop_number()?, &identity.watch_group);
            let age = detector.state().beat.stalled_for(now, group.threshold())?.duration();
            (age >= self.state.policy_for(group, Some(number))?.hang_after).then_some((number, age))
        });
        hangs.collect()
    }

    /// Every other thread's stack. This can take a second, so call it on a thread with no other duty.
    pub fn dump_threads(&self) -> Vec<ThreadGroup> {
        let threads = dump(&self.state.target, &self.state.detectors, true);
        group_threads(threads.iter(), &mut self.state.symbolizer.lock())
    }

    /// Each way of taking a stack, and whether it worked when last tried.
    pub fn sources(&self) -> [(&'static str, bool); 3] {
        let sources = self.state.target.sources();
        [("blocked", &sources.blocked), ("perf", &sources.perf), ("timer", &sources.timer)]
            .map(|(name, works)| (name, works.load(Ordering::Relaxed)))
    }

    /// What stalls will lack in this process.
    pub fn losses(&self) -> Vec<Loss> {
        let of_executable = self.detail.get().copied().and_then(losses::of_executable);
        of_executable.into_iter().chain(losses::of_sources(self.state.target.sources())).collect()
    }

    pub fn count_dropped(&self) {
        self.state.count_dropped(1);
    }

    pub fn samples_dropped(&self) -> u64 {
        self.state.dropped.load(Ordering::Relaxed)
    }

    /// How long the watchdog is overdue. This is near zero while it is healthy.
    pub fn watchdog_age(&self) -> Duration {
        self.state.watchdog_age()
    }
}

//! What the watchdog, the analyst and the readers of the watch share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::detector::{Detector, Detectors};
use super::listener::{Flush, Policy};
use super::store::{LoopHistory, Store};
use super::symbols::Symbolizer;
use crate::heartbeat::WatchGroup;
use crate::heartbeat::waker::WATCHDOG;
use crate::sys::clock::Stamp;
use crate::target::Target;
use crate::target::unwind::Unwinder;

/// A message to the watchdog. This is the only way in which anything reaches an earlier stage.
pub enum Request {
    Flush(Flush),
    /// The stall that this thread began at this moment has turned out to be none, or to be over.
    Dismiss(Arc<dyn Detector>, Stamp),
}

pub struct WatchState {
    pub target: Arc<dyn Target>,
    pub detectors: Detectors,
    pub symbolizer: Mutex<Symbolizer>,
    pub store: Mutex<Store>,
    pub loops: LoopHistory,
    pub policies: Mutex<Vec<(Weak<WatchGroup>, Arc<Policy>)>>,
    pub requests: Mutex<Vec<Request>>,
    /// How many samples, records and callbacks a full ring or queue has had no room for.
    pub dropped: AtomicU64,
    /// When the watchdog should next wake, or when it woke if it is in the middle of a round.
    pub watchdog_due: AtomicU64,
    pub is_stopping: AtomicBool,
}

impl WatchState {
    pub fn new(unwinder: &Unwinder, detectors: Detectors) -> Self {
        let target = unwinder.target().clone();
        Self {
            symbolizer: Mutex::new(Symbolizer::new(target.clone(), unwinder.executable())),
            target,
            detectors,
            store: Mutex::default(),
            loops: LoopHistory::default(),
            policies: Mutex::default(),
            requests: Mutex::default(),
            dropped: AtomicU64::new(0),
            watchdog_due: AtomicU64::new(u64::MAX),
            is_stopping: AtomicBool::new(false),
        }
    }

    pub fn request(&self, request: Request) {
        self.requests.lock().push(request);
        WATCHDOG.wake();
    }

    /// How long the watchdog is overdue, or has been in one round.
    pub fn watchdog_age(&self) -> Duration {
        (Stamp::now() - Stamp(self.watchdog_due.load(Ordering::Relaxed))).duration()
    }

    pub fn count_dropped(&self, count: u64) {
        self.dropped.fetch_add(count, Ordering::Relaxed);
    }

    pub fn policies(&self) -> Vec<Arc<Policy>> {
        self.policies.lock().iter().map(|entry| entry.1.clone()).collect()
    }

    /// The policy of a thread in this group. A pool's thread has no loop number and no policy of
    /// its own, and its slow jobs go where the first watch's stalls do.
    pub fn policy_for(
        &self,
        group: &Arc<WatchGroup>,
        loop_number: Option<usize>,
    ) -> Option<Arc<Policy>> {
        let is_it = |other: &Weak<_>| loop_number.is_none() || other.as_ptr() == Arc::as_ptr(group);
        self.policies.lock().iter().find(|entry| is_it(&entry.0)).map(|entry| entry.1.clone())
    }
}

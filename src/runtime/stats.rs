//! Counters for the metrics: each loop's own, and those of the process's connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::context;

/// A number that only its own loop changes, so a change needs no atomic instruction.
#[derive(Debug, Default)]
pub struct LocalCounter(AtomicU64);

impl LocalCounter {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    #[inline]
    pub fn add(&self, more: u64) {
        self.set(self.get().wrapping_add(more));
    }
}

/// The counters of one loop. The alignment keeps two loops off the same cache line.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct LoopStats {
    /// Tasks that were ready when the loop last polled.
    pub ready_tasks: LocalCounter,
    pub timers_fired: LocalCounter,
    /// The sum of how long after its deadline each timer fired.
    pub timer_lateness_nanos: LocalCounter,
    received_bytes: LocalCounter,
    sent_bytes: LocalCounter,
}

/// The counters of each loop number. A new loop continues those of the last loop that had its
/// number, so that no counter ever falls.
static BY_NUMBER: Mutex<Vec<Arc<LoopStats>>> = Mutex::new(Vec::new());

impl LoopStats {
    /// Returns the counters for a new loop. One that is not watched has no number, and is not
    /// reported.
    pub(super) fn for_loop(number: Option<usize>) -> Arc<Self> {
        let Some(number) = number else { return Arc::default() };
        let mut all = BY_NUMBER.lock();
        let length = all.len().max(number + 1);
        all.resize_with(length, Arc::default);
        all[number].clone()
    }
}

/// Returns the counters of each loop number, without involving the loops.
pub fn by_loop_number() -> Vec<Arc<LoopStats>> {
    BY_NUMBER.lock().clone()
}

static RECEIVED_OFF_LOOP: AtomicU64 = AtomicU64::new(0);
static SENT_OFF_LOOP: AtomicU64 = AtomicU64::new(0);
static OPEN: AtomicU64 = AtomicU64::new(0);
static CLOSED: AtomicU64 = AtomicU64::new(0);
static ACCEPTED: AtomicU64 = AtomicU64::new(0);
static ACCEPT_ERRORS: AtomicU64 = AtomicU64::new(0);

/// The process's connections and bytes, except those of loops that are not watched.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub open: u64,
    pub closed: u64,
    pub accepted: u64,
    pub accept_errors: u64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
}

pub fn traffic() -> Traffic {
    let loops = by_loop_number();
    let total = |counter: fn(&LoopStats) -> &LocalCounter, off_loop: &AtomicU64| {
        loops.iter().map(|stats| counter(stats).get()).sum::<u64>()
            + off_loop.load(Ordering::Relaxed)
    };
    Traffic {
        open: OPEN.load(Ordering::Relaxed),
        closed: CLOSED.load(Ordering::Relaxed),
        accepted: ACCEPTED.load(Ordering::Relaxed),
        accept_errors: ACCEPT_ERRORS.load(Ordering::Relaxed),
        received_bytes: total(|stats| &stats.received_bytes, &RECEIVED_OFF_LOOP),
        sent_bytes: total(|stats| &stats.sent_bytes, &SENT_OFF_LOOP),
    }
}

/// Returns false on a loop that is not watched, such as the one that serves the metrics.
pub fn is_counted() -> bool {
    context::with_loop(|current| current.remote.heartbeat.is_some()).unwrap_or(true)
}

/// A connection that counts as open until this is dropped.
#[derive(Debug)]
pub struct OpenConnection(bool);

impl OpenConnection {
    pub fn new() -> Self {
        let counted = is_counted();
        OPEN.fetch_add(counted.into(), Ordering::Relaxed);
        Self(counted)
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        CLOSED.fetch_add(self.0.into(), Ordering::Relaxed);
        OPEN.fetch_sub(self.0.into(), Ordering::Relaxed);
    }
}

pub fn count_accepted() {
    ACCEPTED.fetch_add(is_counted().into(), Ordering::Relaxed);
}

pub fn count_accept_error() {
    ACCEPT_ERRORS.fetch_add(is_counted().into(), Ordering::Relaxed);
}

#[inline]
pub fn count_received(bytes: usize) {
    count_bytes(bytes as u64, |stats| &stats.received_bytes, &RECEIVED_OFF_LOOP);
}

#[inline]
pub fn count_sent(bytes: usize) {
    count_bytes(bytes as u64, |stats| &stats.sent_bytes, &SENT_OFF_LOOP);
}

#[inline]
fn count_bytes(bytes: u64, counter: impl Fn(&LoopStats) -> &LocalCounter, off_loop: &AtomicU64) {
    if context::with_loop(|current| counter(&current.remote.stats).add(bytes)).is_none() {
        off_loop.fetch_add(bytes, Ordering::Relaxed);
    }
}

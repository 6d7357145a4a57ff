//! Figures for the metrics: each loop's own, and the process's connections.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::context;
use super::shared::Shared;
use crate::heartbeat::Heartbeat;

/// A number that only its own loop changes, so a change needs no atomic instruction.
#[derive(Debug, Default)]
pub struct Figure(AtomicU64);

impl Figure {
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

#[derive(Debug, Default)]
#[repr(align(128))]
pub struct LoopStats {
    /// Tasks that were ready when the loop last polled.
    pub ready_tasks: Figure,
    pub timers_fired: Figure,
    /// The sum of how long after its deadline each timer fired.
    pub timer_lateness_nanos: Figure,
    /// Taken from [`METERS`] when the loop first moves bytes.
    meter: OnceLock<Arc<Meter>>,
}

/// Visits each watched loop of the process, without involving it.
pub fn for_each_loop(mut visit: impl FnMut(&Arc<Heartbeat>, &LoopStats)) {
    for shared in Shared::all() {
        if let Some(heartbeat) = &shared.heartbeat {
            visit(heartbeat, &shared.stats);
        }
    }
}

/// Updates the calling thread's loop's figures. Off a loop it does nothing.
#[inline]
pub fn record(update: impl FnOnce(&LoopStats)) {
    context::with_loop(|current| update(&current.shared.stats));
}

/// The bytes that one loop at a time has moved.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Meter {
    received: Figure,
    sent: Figure,
}

/// A meter outlives its loop and passes to a later one, so that the totals never fall.
static METERS: Mutex<Vec<Arc<Meter>>> = Mutex::new(Vec::new());
/// Shared by all other threads, and so changed with atomic instructions.
static OFF_LOOP: Meter =
    Meter { received: Figure(AtomicU64::new(0)), sent: Figure(AtomicU64::new(0)) };

static OPEN: AtomicU64 = AtomicU64::new(0);
static CLOSED: AtomicU64 = AtomicU64::new(0);
static ACCEPTED: AtomicU64 = AtomicU64::new(0);
static ACCEPT_ERRORS: AtomicU64 = AtomicU64::new(0);

/// The process's connections and bytes, less those of loops that are not watched.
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
    let meters = METERS.lock();
    let all = || meters.iter().map(|meter| &**meter).chain([&OFF_LOOP]);
    Traffic {
        open: OPEN.load(Ordering::Relaxed),
        closed: CLOSED.load(Ordering::Relaxed),
        accepted: ACCEPTED.load(Ordering::Relaxed),
        accept_errors: ACCEPT_ERRORS.load(Ordering::Relaxed),
        received_bytes: all().map(|meter| meter.received.get()).sum(),
        sent_bytes: all().map(|meter| meter.sent.get()).sum(),
    }
}

/// False on a loop that is not watched, such as the one that serves the metrics.
pub fn is_counted() -> bool {
    context::with_loop(|current| current.shared.heartbeat.is_some()).unwrap_or(true)
}

/// A connection that counts as open until this is dropped.
#[derive(Debug)]
pub struct Counted(bool);

impl Counted {
    pub fn connection() -> Self {
        let counted = is_counted();
        OPEN.fetch_add(counted.into(), Ordering::Relaxed);
        Self(counted)
    }
}

impl Drop for Counted {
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
    count_bytes(bytes as u64, |meter| &meter.received);
}

#[inline]
pub fn count_sent(bytes: usize) {
    count_bytes(bytes as u64, |meter| &meter.sent);
}

#[inline]
fn count_bytes(bytes: u64, figure: impl Fn(&Meter) -> &Figure) {
    let on_loop = context::with_loop(|current| {
        figure(current.shared.stats.meter.get_or_init(take_meter)).add(bytes);
    });
    if on_loop.is_none() {
        figure(&OFF_LOOP).0.fetch_add(bytes, Ordering::Relaxed);
    }
}

#[cold]
fn take_meter() -> Arc<Meter> {
    if !is_counted() {
        return Arc::default();
    }
    let mut meters = METERS.lock();
    let unused = meters.iter_mut().position(|meter| Arc::get_mut(meter).is_some());
    let index = unused.unwrap_or_else(|| {
        meters.push(Arc::default());
        meters.len() - 1
    });
    meters[index].clone()
}

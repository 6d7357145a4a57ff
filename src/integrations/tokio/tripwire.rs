//! Notices a look for I/O that tokio does not count.
//!
//! A multi-thread worker with only yielded tasks left looks for I/O and publishes nothing. It then
//! wakes whatever has yielded, so a waker that has yielded too, with no task, hears of it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};

/// Only the worker's own thread writes it.
#[derive(Default)]
pub struct Tripwire {
    is_set: AtomicBool,
    trips: AtomicU64,
}

impl Tripwire {
    /// For the worker's own thread. If it would have parked next, it first looks for I/O once more.
    pub fn set(self: &Arc<Self>) {
        if !self.is_set.load(Relaxed) {
            let waker = Waker::from(self.clone());
            let _ = pin!(::tokio::task::yield_now()).poll(&mut Context::from_waker(&waker));
            drop(waker);
            // A thread that is no longer the worker has its waker woken at once, which is no trip.
            self.is_set.store(Arc::strong_count(self) > 1, Relaxed);
        }
    }

    pub fn trips(&self) -> u64 {
        self.trips.load(Relaxed)
    }
}

impl Wake for Tripwire {
    fn wake(self: Arc<Self>) {
        self.trips.fetch_add(self.is_set.swap(false, Relaxed).into(), Relaxed);
    }
}

//! Notices a look for I/O that tokio does not count.
//!
//! When a multi-thread worker has only yielded tasks left, it looks for I/O without moving any
//! counter, and then wakes those tasks. The probe yields with a waker of its own, so it is woken
//! with them and can count the turn.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Wake};

/// Has the calling worker wake `waker` at the end of its turn. Any other thread wakes it at once,
/// and gets false. Nothing else may hold a reference to it.
pub fn defer(waker: &Arc<impl Wake + Send + Sync + 'static>) -> bool {
    let _ = pin!(::tokio::task::yield_now()).poll(&mut Context::from_waker(&waker.clone().into()));
    Arc::strong_count(waker) > 1
}

/// Counts those turns. Only the worker's own thread writes it.
#[derive(Default)]
pub struct YieldProbe {
    is_armed: AtomicBool,
    turns: AtomicU64,
}

impl YieldProbe {
    /// Asks to be woken at the end of this turn. Only the worker's own thread may call this. A
    /// worker that would have parked next then looks for I/O once more first.
    pub fn arm(self: &Arc<Self>) {
        if !self.is_armed.load(Relaxed) {
            // A thread that is no longer the worker has its waker woken at once, which is no turn.
            self.is_armed.store(defer(self), Relaxed);
        }
    }

    pub fn turns(&self) -> u64 {
        self.turns.load(Relaxed)
    }
}

impl Wake for YieldProbe {
    fn wake(self: Arc<Self>) {
        self.turns.fetch_add(self.is_armed.swap(false, Relaxed).into(), Relaxed);
    }
}

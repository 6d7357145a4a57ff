//! The handshake between a watchdog that parks and a loop that stops being idle.
//!
//! # Invariant
//! Each side writes its own flag, fences, and then reads the other's. So either the watchdog sees
//! the busy loop and stays awake, or the loop sees the parked watchdog and wakes it.
//!
//! `tests/loom/heartbeat.rs` models this.

use crate::sys::sync::{AtomicBool, Ordering, fence};

#[derive(Debug, Default)]
pub struct Parking(AtomicBool);

impl Parking {
    /// Tells the watchdog whether it may park. `all_idle` must read the loops afresh.
    pub fn may_park(&self, all_idle: impl FnOnce() -> bool) -> bool {
        self.0.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        let idle = all_idle();
        if !idle {
            self.cancel();
        }
        idle
    }

    pub fn cancel(&self) {
        self.0.store(false, Ordering::Relaxed);
    }

    /// Tells a loop that has just published that it is busy whether it must wake the watchdog.
    #[inline]
    pub fn must_wake(&self) -> bool {
        fence(Ordering::SeqCst);
        self.0.load(Ordering::Relaxed) && self.0.swap(false, Ordering::Relaxed)
    }
}

//! Wakes the watchdog, for anything but a loop's own timer.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use parking_lot::RwLock;

use super::parking::Parking;
use crate::sys::clock::Stamp;
use crate::sys::epoll::EventFd;

/// The waker of the process's one watchdog.
pub static WATCHDOG: LazyLock<WatchdogWaker> = LazyLock::new(WatchdogWaker::default);

#[derive(Default)]
pub struct WatchdogWaker {
    pub parking: Parking,
    /// This changes only when a watchdog starts or stops, so no waker waits for another.
    notifier: RwLock<Option<Arc<EventFd>>>,
    /// The earliest moment at which the watchdog was needed since it last asked, or zero.
    needed_since: AtomicU64,
}

impl WatchdogWaker {
    pub fn set_notifier(&self, notifier: Option<Arc<EventFd>>) {
        let _dropped_outside_the_lock = std::mem::replace(&mut *self.notifier.write(), notifier);
    }

    pub fn is_running(&self) -> bool {
        self.notifier.read().is_some()
    }

    pub fn wake(&self) {
        self.wake_as_of(Stamp::now());
    }

    /// Wakes the watchdog, which counts itself late from `needed`.
    #[cold]
    pub fn wake_as_of(&self, needed: Stamp) {
        let earliest = |known| (known == 0 || needed.0 < known).then_some(needed.0);
        let _ = self.needed_since.fetch_update(Relaxed, Relaxed, earliest);
        self.notifier.read().iter().for_each(|notifier| notifier.notify());
    }

    /// The earliest moment at which the watchdog was needed since the last call.
    pub fn take_needed_since(&self) -> Option<Stamp> {
        Some(Stamp(self.needed_since.swap(0, Relaxed))).filter(|needed| needed.0 != 0)
    }
}

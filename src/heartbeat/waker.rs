//! Wakes the watchdog, which parks while every loop is idle.

use std::sync::LazyLock;
use std::thread::Thread;

use parking_lot::Mutex;

use super::parking::Parking;
use crate::sys::clock::Stamp;

/// The waker of the process's one watchdog.
pub static WATCHDOG: LazyLock<WatchdogWaker> = LazyLock::new(WatchdogWaker::default);

#[derive(Default)]
pub struct WatchdogWaker {
    pub parking: Parking,
    /// The watchdog's thread, and the earliest moment at which it was needed since it last asked.
    thread: Mutex<Option<(Thread, Option<Stamp>)>>,
}

impl WatchdogWaker {
    pub fn set_thread(&self, thread: Option<Thread>) {
        *self.thread.lock() = thread.map(|thread| (thread, None));
    }

    pub fn is_running(&self) -> bool {
        self.thread.lock().is_some()
    }

    pub fn wake(&self) {
        self.wake_as_of(Stamp::now());
    }

    /// Wakes the watchdog, which counts itself late from `needed`. If the process is stopped
    /// between that moment and this call, the stop is still seen to be a pause.
    #[cold]
    pub fn wake_as_of(&self, needed: Stamp) {
        let thread = self.thread.lock().as_mut().map(|(thread, needed_since)| {
            *needed_since = Some(needed_since.map_or(needed, |earliest| earliest.min(needed)));
            thread.clone()
        });
        if let Some(thread) = thread {
            thread.unpark();
        }
    }

    /// The earliest moment at which the watchdog was needed since the last call.
    pub fn take_needed_since(&self) -> Option<Stamp> {
        self.thread.lock().as_mut()?.1.take()
    }
}

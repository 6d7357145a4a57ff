//! Wakes the watchdog, which parks while every loop is idle.

use std::thread::Thread;

use parking_lot::Mutex;

use super::parking::Parking;
use crate::sys::clock::Stamp;

/// The process's one bell.
pub static BELL: std::sync::LazyLock<Bell> = std::sync::LazyLock::new(Bell::default);

#[derive(Default)]
pub struct Bell {
    pub parking: Parking,
    /// The watchdog, and when it was first rung for since it last asked.
    listener: Mutex<Option<(Thread, Option<Stamp>)>>,
}

impl Bell {
    pub fn set_listener(&self, thread: Option<Thread>) {
        *self.listener.lock() = thread.map(|thread| (thread, None));
    }

    pub fn has_listener(&self) -> bool {
        self.listener.lock().is_some()
    }

    #[cold]
    pub fn ring(&self) {
        let thread = self.listener.lock().as_mut().map(|(thread, rung)| {
            rung.get_or_insert_with(Stamp::now);
            thread.clone()
        });
        if let Some(thread) = thread {
            thread.unpark();
        }
    }

    /// When the bell was first rung since the last call.
    pub fn take_rung(&self) -> Option<Stamp> {
        self.listener.lock().as_mut()?.1.take()
    }
}

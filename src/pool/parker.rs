//! How the scheduler wakes an idle worker.

use std::thread::{self, Thread};

use parking_lot::Mutex;

use super::queue::{JobId, QueuedJob};
use crate::sys::clock::Stamp;

/// Lets the scheduler wake one idle worker and tell it why.
pub struct Parker {
    thread: Thread,
    /// Set under the pool's lock, at the moment when the parker is taken off the idle list.
    wakeup: Mutex<Option<Wakeup>>,
}

/// Why an idle thread is woken.
pub enum Wakeup {
    /// Check the queue. The time is when the scheduler chose this thread.
    CheckQueue(Stamp),
    /// Run this job, which the pool already counts as running.
    Run(JobId, QueuedJob),
}

impl Parker {
    pub fn for_current_thread() -> Self {
        Self { thread: thread::current(), wakeup: Mutex::new(None) }
    }

    pub fn set_wakeup(&self, wakeup: Wakeup) {
        *self.wakeup.lock() = Some(wakeup);
    }

    pub fn unpark(&self) {
        self.thread.unpark();
    }

    pub fn take_wakeup(&self) -> Option<Wakeup> {
        self.wakeup.lock().take()
    }
}

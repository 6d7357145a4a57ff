//! The timer by which a healthy loop keeps the watchdog asleep.
//!
//! The timer is never set more than half a threshold ahead, so it fires no later than any dispatch
//! becomes overdue. The loop pushes it back at a checkpoint once half of that time has gone.
//!
//! # Invariant
//! The timer is armed before its deadline is published, and fires about then. A loop that stops
//! being idle publishes its beat first, and then reads the clock to see if the timer needs pushing
//! back. So a watchdog that finds the loop idle, or the deadline well ahead, will be woken in time.
//!
//! `tests/loom/writer.rs` models this.

use std::io;

use crate::sys::clock::{Stamp, Ticks};
use crate::sys::epoll::TimerFd;
use crate::sys::sync::{AtomicU64, Ordering};

/// Sampling begins early, so that a stall just over the threshold has a stack.
pub fn overdue_after(threshold: Ticks) -> Ticks {
    Ticks(threshold.0 / 2)
}

#[derive(Debug)]
pub struct WatchdogTimer {
    pub fd: TimerFd,
    /// This is zero while the timer is disarmed.
    deadline: AtomicU64,
    /// The last deadline that passed before the loop could push it back.
    missed: AtomicU64,
}

impl WatchdogTimer {
    pub fn new() -> io::Result<Self> {
        Ok(Self { fd: TimerFd::new()?, deadline: AtomicU64::new(0), missed: AtomicU64::new(0) })
    }

    fn deadline(&self) -> Stamp {
        Stamp(self.deadline.load(Ordering::Acquire))
    }

    /// Whether the timer has yet to fire, and will do so in time for a dispatch that begins now.
    pub fn is_set(&self, now: Stamp, threshold: Ticks) -> bool {
        // The kernel's clock may run a few percent faster than ours, so a timer that is nearly due
        // may have fired already.
        let delay = overdue_after(threshold);
        (Ticks(delay.0 / 8)..=delay).contains(&(self.deadline() - now))
    }

    /// When the timer was first due to fire after `since`, if it has been set to.
    pub fn due_after(&self, since: Stamp) -> Option<Stamp> {
        let (deadline, missed) = (self.deadline(), Stamp(self.missed.load(Ordering::Relaxed)));
        [missed, deadline].into_iter().find(|&due| due > since)
    }

    /// Pushes the timer back, unless it is far enough ahead. Only the loop's thread calls this.
    #[inline]
    pub(super) fn keep_ahead(&self, now: Stamp, threshold: Ticks) {
        let delay = overdue_after(threshold);
        // It is too far ahead if the threshold has been lowered.
        if !(Ticks(delay.0 / 2)..=delay).contains(&(self.deadline() - now)) {
            self.arm(now, delay);
        }
    }

    #[cold]
    fn arm(&self, now: Stamp, delay: Ticks) {
        if (Stamp(1)..now).contains(&self.deadline()) {
            self.missed.store(self.deadline().0, Ordering::Relaxed);
        }
        self.fd.fire_after(delay.duration());
        self.deadline.store((now + delay).0, Ordering::Release);
    }

    /// Only the loop's thread calls this, once it has published that it is idle.
    pub(super) fn disarm(&self) {
        self.deadline.store(0, Ordering::Release);
        self.fd.disarm();
    }
}

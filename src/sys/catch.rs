//! Catching the application's signals, beside any other handler in the process.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use signal_hook_registry::{FORBIDDEN, SigId};

use super::epoll::EventFd;

/// Notes signals until it is dropped. Its descriptor has an event for each.
#[derive(Debug)]
pub struct Catcher {
    caught: Arc<Caught>,
    actions: Vec<SigId>,
}

#[derive(Debug)]
struct Caught {
    /// Bit `n - 1` for signal `n`.
    pending: AtomicU64,
    event: EventFd,
}

/// What a signal does that comes while an earlier one has not been taken.
#[derive(Clone, Copy, PartialEq)]
pub enum Repeat {
    Merges,
    /// It has its default effect.
    Kills,
}

impl Catcher {
    pub fn new(signals: impl IntoIterator<Item = i32>, repeat: Repeat) -> io::Result<Self> {
        let caught = Arc::new(Caught { pending: AtomicU64::new(0), event: EventFd::new()? });
        let mut catcher = Self { caught, actions: Vec::new() };
        for signal in signals {
            if !(1..=64).contains(&signal) || FORBIDDEN.contains(&signal) {
                let message = format!("signal {signal} cannot be caught");
                return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
            }
            let caught = catcher.caught.clone();
            let action = move || {
                let earlier = caught.pending.fetch_or(1 << (signal - 1), Ordering::Release);
                if earlier != 0 && repeat == Repeat::Kills {
                    die_of(signal);
                }
                caught.event.notify();
            };
            // SAFETY: the action makes only atomic operations and async-signal-safe calls.
            catcher.actions.push(unsafe { signal_hook_registry::register(signal, action) }?);
        }
        Ok(catcher)
    }

    pub fn has_caught(&self) -> bool {
        self.caught.pending.load(Ordering::Acquire) != 0
    }

    /// The lowest signal that has come since it was last taken.
    pub fn take(&self) -> Option<i32> {
        let without_lowest = |pending: u64| (pending != 0).then(|| pending & (pending - 1));
        let pending = &self.caught.pending;
        let before = pending.fetch_update(Ordering::Acquire, Ordering::Acquire, without_lowest);
        before.ok().map(|pending| pending.trailing_zeros() as i32 + 1)
    }
}

/// Inside the signal's own handler this takes effect when the handler returns.
fn die_of(signal: i32) {
    // SAFETY: both calls are async-signal-safe, and take no pointers.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

impl AsFd for Catcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.caught.event.as_fd()
    }
}

impl Drop for Catcher {
    fn drop(&mut self) {
        for &action in &self.actions {
            signal_hook_registry::unregister(action);
        }
    }
}

//! Catching the application's signals, beside any other handler in the process.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use signal_hook_registry::{FORBIDDEN, SigId};

use super::clock;
use super::epoll::EventFd;

/// One request to stop may arrive as two signals within this time. `timeout` signals both its child
/// and the child's group, and a wrapper may pass on a Ctrl-C that the terminal has sent already.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(500);

/// Records signals until it is dropped. Its descriptor raises an event for each one.
#[derive(Debug)]
pub struct Catcher {
    caught: Arc<Caught>,
    actions: Vec<SigId>,
}

#[derive(Debug)]
struct Caught {
    /// Bit `n - 1` is set while signal `n` is pending.
    pending: AtomicU64,
    /// When the first signal came, in nanoseconds.
    first_at: AtomicU64,
    event: EventFd,
}

/// What happens when a signal follows an earlier one.
#[derive(Clone, Copy, PartialEq)]
pub enum Repeat {
    /// It merges with a pending signal of the same number.
    Merges,
    /// It ends the process, unless it comes within `DUPLICATE_WINDOW` of the first.
    Kills,
}

impl Catcher {
    pub fn new(signals: impl IntoIterator<Item = i32>, repeat: Repeat) -> io::Result<Self> {
        let (pending, first_at) = (AtomicU64::new(0), AtomicU64::new(u64::MAX));
        let caught = Arc::new(Caught { pending, first_at, event: EventFd::new()? });
        let mut catcher = Self { caught, actions: Vec::new() };
        for signal in signals {
            if !(1..=64).contains(&signal) || FORBIDDEN.contains(&signal) {
                let message = format!("signal {signal} cannot be caught");
                return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
            }
            let caught = catcher.caught.clone();
            let action = move || {
                if repeat == Repeat::Kills && caught.time_since_first() > DUPLICATE_WINDOW {
                    die_of(signal);
                }
                caught.pending.fetch_or(1 << (signal - 1), Ordering::Release);
                caught.event.notify();
            };
            // SAFETY: the action makes only atomic operations and async-signal-safe calls. The
            // registry restores `errno`.
            catcher.actions.push(unsafe { signal_hook_registry::register(signal, action) }?);
        }
        Ok(catcher)
    }

    pub fn has_caught(&self) -> bool {
        self.caught.pending.load(Ordering::Acquire) != 0
    }

    /// Takes the pending signal that has the lowest number.
    pub fn take(&self) -> Option<i32> {
        let without_lowest = |pending: u64| (pending != 0).then(|| pending & (pending - 1));
        let pending = &self.caught.pending;
        let before = pending.fetch_update(Ordering::Acquire, Ordering::Acquire, without_lowest);
        before.ok().map(|pending| pending.trailing_zeros() as i32 + 1)
    }
}

impl Caught {
    /// Returns the time since the first signal, which this call records if it is the first. This is
    /// safe in a signal handler.
    fn time_since_first(&self) -> Duration {
        let now = clock::read(libc::CLOCK_MONOTONIC).unwrap_or_default().as_nanos() as u64;
        Duration::from_nanos(now.saturating_sub(self.first_at.fetch_min(now, Ordering::Relaxed)))
    }
}

/// Ends the process with `signal`'s default action, from inside its handler. The kernel does not
/// apply that action to a container's first process, which exits with the status that a shell would
/// give.
fn die_of(signal: i32) -> ! {
    // SAFETY: each call is async-signal-safe, and all zeroes is a valid signal set.
    unsafe {
        let mut only = std::mem::zeroed();
        libc::sigaddset(&mut only, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
        libc::raise(signal);
        libc::_exit(128 + signal)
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

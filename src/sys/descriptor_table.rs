//! Grows the descriptor table ahead of need.
//!
//! In a threaded process the kernel waits for an RCU grace period, up to tens of milliseconds, each
//! time that the table doubles. Left alone, that wait falls on whichever loop opens a socket.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicI32, Ordering};

use super::descriptors::limit;
use super::epoll::EventFd;

/// A table of this size costs the kernel half a megabyte.
const FIRST_SIZE: i32 = 1 << 16;

static SIZE: AtomicI32 = AtomicI32::new(0);

/// Makes room for the first 65,536 descriptors, or as many as the process may open.
pub fn reserve() {
    grow_to(FIRST_SIZE);
}

/// Doubles the table on another thread once `opened` shows that it is half full.
pub fn stay_ahead_of(opened: BorrowedFd<'_>) {
    let size = SIZE.load(Ordering::Relaxed);
    if size > 0 && opened.as_raw_fd() > size / 2 && size < limit() {
        let doubled = size.saturating_mul(2).min(limit());
        if SIZE.fetch_max(doubled, Ordering::Relaxed) < doubled {
            // If no thread can be started, the kernel still grows the table when it must.
            let _ = std::thread::Builder::new().spawn(move || touch(doubled - 1));
        }
    }
}

fn grow_to(size: i32) {
    let size = size.min(limit());
    if SIZE.fetch_max(size, Ordering::Relaxed) < size {
        touch(size - 1);
    }
}

/// Grows the table by opening and closing descriptor `number`, or the next free one. The table
/// never shrinks again.
fn touch(number: i32) {
    let Ok(any) = EventFd::new() else { return };
    let _ = rustix::io::fcntl_dupfd_cloexec(any, number);
}

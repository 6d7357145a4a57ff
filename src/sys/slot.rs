//! A slot in which a signal handler leaves one value for another thread.
//!
//! # Invariant
//! The value belongs to the handler while the state is `WRITING`, to the reader while it is
//! `READING`, and otherwise to nobody. Both enter their state by a compare-and-exchange, so neither
//! ever waits. `OPEN` carries the id of the one thread that may write, so a late signal to another
//! thread does nothing.
//!
//! `tests/loom/slot.rs` models this.

use super::sync::{AtomicU64, Ordering, UnsafeCell};

const CLOSED: u64 = 0;
const WRITING: u64 = 1;
const FULL: u64 = 2;
const READING: u64 = 3;
const OPEN: u64 = 1 << 32;

pub struct Slot<T> {
    state: AtomicU64,
    value: UnsafeCell<T>,
}

// SAFETY: the state gives the value to one thread at a time.
unsafe impl<T: Send> Sync for Slot<T> {}

impl<T> Slot<T> {
    pub fn new(value: T) -> Self {
        Self { state: AtomicU64::new(CLOSED), value: UnsafeCell::new(value) }
    }

    /// Lets `writer` write once, and discards anything unread. Fails during a write or a read.
    pub fn open_for(&self, writer: u32) -> bool {
        let open =
            |state| (state != WRITING && state != READING).then_some(OPEN | u64::from(writer));
        self.state.fetch_update(Ordering::AcqRel, Ordering::Relaxed, open).is_ok()
    }

    /// Writes the value, if the slot is open for `writer`. This is safe in a signal handler.
    pub fn write(&self, writer: u32, fill: impl FnOnce(&mut T)) {
        self.access(OPEN | u64::from(writer), WRITING, FULL, fill);
    }

    /// Reads what was written, if anything was, and closes the slot.
    pub fn read<R>(&self, read: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.access(FULL, READING, CLOSED, read)
    }

    /// Closes the slot, discards anything unread, and lets the reader change the value. Fails during
    /// a write or a read.
    pub fn reset(&self, change: impl FnOnce(&mut T)) -> bool {
        let state = self.state.load(Ordering::Relaxed);
        state != WRITING
            && state != READING
            && self.access(state, READING, CLOSED, change).is_some()
    }

    fn access<R>(
        &self,
        before: u64,
        during: u64,
        after: u64,
        access: impl FnOnce(&mut T) -> R,
    ) -> Option<R> {
        self.state.compare_exchange(before, during, Ordering::Acquire, Ordering::Relaxed).ok()?;
        let _guard = AccessGuard { state: &self.state, after };
        // SAFETY: the exchange made the value ours until the guard is dropped.
        Some(self.value.with_mut(|value| access(unsafe { &mut *value })))
    }
}

/// Ends an access even if it panics. A slot lasts as long as the process, and would otherwise stay
/// locked for good.
struct AccessGuard<'a> {
    state: &'a AtomicU64,
    after: u64,
}

impl Drop for AccessGuard<'_> {
    fn drop(&mut self) {
        self.state.store(self.after, Ordering::Release);
    }
}

//! Byte buffers that a channel borrows from its thread only while it has bytes to hold.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering;

use bytes::Bytes;

use super::stats;

/// Capacities are powers of two from this up.
const SMALLEST: usize = 256;
/// Spare capacity that one thread keeps for reuse. The rest goes back to the allocator.
const MOST_SPARE: usize = 8 << 20;
const CLASSES: usize = (MOST_SPARE / SMALLEST).ilog2() as usize;

struct Pool {
    spare: [Vec<Vec<u8>>; CLASSES],
    spare_bytes: usize,
}

thread_local! {
    static POOL: RefCell<Pool> =
        const { RefCell::new(Pool { spare: [const { Vec::new() }; CLASSES], spare_bytes: 0 }) };
}

fn class(capacity: usize) -> usize {
    (capacity / SMALLEST).ilog2() as usize
}

/// A growable buffer that returns to its thread's pool when dropped.
#[derive(Default)]
pub struct Buffer(Vec<u8>, PhantomData<*const ()>);

impl Buffer {
    pub fn with_capacity(least: usize) -> Self {
        let capacity = least.max(SMALLEST).next_power_of_two();
        let reused = POOL.try_with(|pool| {
            let mut pool = pool.borrow_mut();
            let spare = pool.spare.get_mut(class(capacity))?.pop()?;
            pool.spare_bytes -= spare.capacity();
            Some(spare)
        });
        let bytes = reused.ok().flatten().unwrap_or_else(|| Vec::with_capacity(capacity));
        stats::adjust(|gauges| &gauges.held_bytes, bytes.capacity() as isize);
        Self(bytes, PhantomData)
    }

    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// Bytes that can be added without growing.
    #[inline]
    pub fn room(&self) -> usize {
        self.0.capacity() - self.0.len()
    }

    #[inline(always)]
    pub fn extend(&mut self, bytes: &[u8]) {
        if self.room() < bytes.len() {
            self.grow(bytes.len());
        }
        self.0.extend_from_slice(bytes);
    }

    #[cold]
    fn grow(&mut self, more: usize) {
        let mut larger = Self::with_capacity(self.len() + more);
        larger.0.extend_from_slice(self);
        *self = larger;
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

#[cfg(feature = "tls")]
impl std::io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.extend(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if self.0.capacity() > 0 {
            give_back(std::mem::take(&mut self.0));
        }
    }
}

fn give_back(mut bytes: Vec<u8>) {
    let capacity = bytes.capacity();
    stats::adjust(|gauges| &gauges.held_bytes, -(capacity as isize));
    bytes.clear();
    let _ = POOL.try_with(|pool| {
        let pool = &mut *pool.borrow_mut();
        if let Some(spare) = pool.spare.get_mut(class(capacity))
            && pool.spare_bytes + capacity <= MOST_SPARE
        {
            pool.spare_bytes += capacity;
            spare.push(bytes);
        }
    });
}

/// A copy that counts as held until its last clone is dropped, on whichever thread.
pub fn keep(bytes: &[u8]) -> Bytes {
    struct Kept(Box<[u8]>);
    impl AsRef<[u8]> for Kept {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    impl Drop for Kept {
        fn drop(&mut self) {
            stats::KEPT_BYTES.fetch_sub(self.0.len() as u64, Ordering::Relaxed);
        }
    }
    stats::KEPT_BYTES.fetch_add(bytes.len() as u64, Ordering::Relaxed);
    Bytes::from_owner(Kept(bytes.into()))
}

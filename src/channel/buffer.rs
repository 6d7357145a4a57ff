//! Byte buffers that a channel borrows from its thread only while it has bytes to hold.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;

use super::stats;

/// Capacities are powers of two from this up.
const SMALLEST: usize = 256;
/// Spare capacity that one thread keeps for reuse. The rest goes back to the allocator.
const MAX_SPARE: usize = 8 << 20;
const CLASSES: usize = (MAX_SPARE / SMALLEST).ilog2() as usize;

struct Pool {
    spare: [Vec<Vec<u8>>; CLASSES],
    spare_bytes: usize,
}

thread_local! {
    static POOL: RefCell<Pool> =
        const { RefCell::new(Pool { spare: [const { Vec::new() }; CLASSES], spare_bytes: 0 }) };
}

/// Tells the calling thread's pool from the others.
fn this_pool() -> Option<usize> {
    POOL.try_with(|pool| pool.as_ptr().addr()).ok()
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
        Self::holding(reused.ok().flatten().unwrap_or_else(|| Vec::with_capacity(capacity)))
    }

    fn holding(bytes: Vec<u8>) -> Self {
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

    /// For a socket to fill. It must not be grown.
    pub fn as_vec(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }

    pub fn freeze(mut self) -> Frozen {
        Frozen(Arc::new(Kept::new(self.let_go())), this_pool())
    }

    fn let_go(&mut self) -> Vec<u8> {
        stats::adjust(|gauges| &gauges.held_bytes, -(self.0.capacity() as isize));
        std::mem::take(&mut self.0)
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
            give_back(self.let_go());
        }
    }
}

fn give_back(mut bytes: Vec<u8>) {
    let capacity = bytes.capacity();
    bytes.clear();
    let _ = POOL.try_with(|pool| {
        let pool = &mut *pool.borrow_mut();
        if let Some(spare) = pool.spare.get_mut(class(capacity))
            && pool.spare_bytes + capacity <= MAX_SPARE
        {
            pool.spare_bytes += capacity;
            spare.push(bytes);
        }
    });
}

/// Bytes that count as held until they are dropped, on whichever thread.
struct Kept(Vec<u8>);

impl Kept {
    fn new(bytes: Vec<u8>) -> Self {
        stats::KEPT_BYTES.fetch_add(bytes.capacity() as u64, Ordering::Relaxed);
        Self(bytes)
    }

    fn let_go(&mut self) -> Vec<u8> {
        stats::KEPT_BYTES.fetch_sub(self.0.capacity() as u64, Ordering::Relaxed);
        std::mem::take(&mut self.0)
    }
}

impl AsRef<[u8]> for Kept {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        drop(self.let_go());
    }
}

/// A copy of `bytes`, to keep or share.
pub fn keep(bytes: &[u8]) -> Bytes {
    Bytes::from_owner(Kept::new(bytes.to_vec()))
}

/// A buffer whose parts can be shared without a copy, and the pool that it came from.
#[derive(Clone)]
pub struct Frozen(Arc<Kept>, Option<usize>);

impl Frozen {
    /// None unless `part` lies in this, and is enough of it to be worth keeping the rest for.
    pub fn share(&self, part: &[u8]) -> Option<Bytes> {
        let (whole, ends) = (self.as_ref().as_ptr_range(), part.as_ptr_range());
        let is_within = whole.start <= ends.start && ends.end <= whole.end;
        (is_within && part.len() >= self.0.0.capacity() / 4)
            .then(|| Bytes::from_owner(self.clone()).slice_ref(part))
    }

    /// The buffer again, unless a part of it is still shared.
    pub fn thaw(&mut self) -> Option<Buffer> {
        Arc::get_mut(&mut self.0).map(|kept| Buffer::holding(kept.let_go()))
    }
}

impl AsRef<[u8]> for Frozen {
    fn as_ref(&self) -> &[u8] {
        &self.0.0
    }
}

impl Drop for Frozen {
    /// A thread with no channel, such as a pool's, would keep the buffer and never use it.
    fn drop(&mut self) {
        if self.1 == this_pool() {
            drop(self.thaw());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_buffer_is_kept_for_reuse_only_by_the_thread_that_it_came_from() {
        let spare_after_dropping = |frozen: Frozen| {
            drop(frozen);
            POOL.with_borrow(|pool| pool.spare_bytes)
        };
        let [stays, leaves] = [(); 2].map(|()| Buffer::with_capacity(1 << 20).freeze());
        assert_eq!(std::thread::spawn(move || spare_after_dropping(leaves)).join().unwrap(), 0);
        assert_eq!(spare_after_dropping(stays), 1 << 20);
    }
}

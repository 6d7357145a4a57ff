//! Pooled byte buffers. A channel borrows one from its thread only while it has bytes to hold, so
//! an idle channel holds none.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;

use super::stats;

/// Every capacity is a power of two, and at least this.
const MIN_CAPACITY: usize = 256;
/// How many bytes of spare buffers one thread keeps for reuse. The rest go back to the allocator.
const MAX_SPARE: usize = 8 << 20;
const SIZE_CLASSES: usize = (MAX_SPARE / MIN_CAPACITY).ilog2() as usize;

struct BufferPool {
    spare: [Vec<Vec<u8>>; SIZE_CLASSES],
    spare_bytes: usize,
}

thread_local! {
    static POOL: RefCell<BufferPool> =
        const { RefCell::new(BufferPool { spare: [const { Vec::new() }; SIZE_CLASSES], spare_bytes: 0 }) };
}

/// Returns a number that identifies the calling thread's pool, or None if the thread is exiting.
fn current_pool_id() -> Option<usize> {
    POOL.try_with(|pool| pool.as_ptr().addr()).ok()
}

fn size_class(capacity: usize) -> usize {
    (capacity / MIN_CAPACITY).ilog2() as usize
}

/// A growable buffer that returns to its thread's pool when dropped.
#[derive(Default)]
pub struct Buffer(Vec<u8>, PhantomData<*const ()>);

impl Buffer {
    pub fn with_capacity(min_capacity: usize) -> Self {
        let capacity = min_capacity.max(MIN_CAPACITY).next_power_of_two();
        let reused = POOL.try_with(|pool| {
            let mut pool = pool.borrow_mut();
            let spare = pool.spare.get_mut(size_class(capacity))?.pop()?;
            pool.spare_bytes -= spare.capacity();
            Some(spare)
        });
        Self::from_vec(reused.ok().flatten().unwrap_or_else(|| Vec::with_capacity(capacity)))
    }

    fn from_vec(bytes: Vec<u8>) -> Self {
        stats::adjust(|gauges| &gauges.held_bytes, bytes.capacity() as isize);
        Self(bytes, PhantomData)
    }

    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// Returns how many bytes can be added without growing.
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

    /// Exposes the vector for a socket to fill. The caller must not grow it, since the gauge of
    /// held bytes has already counted its capacity.
    pub fn as_vec(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }

    pub fn freeze(mut self) -> FrozenBuffer {
        FrozenBuffer(Arc::new(CountedBytes::new(self.take_vec())), current_pool_id())
    }

    fn take_vec(&mut self) -> Vec<u8> {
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
            recycle(self.take_vec());
        }
    }
}

fn recycle(mut bytes: Vec<u8>) {
    let capacity = bytes.capacity();
    bytes.clear();
    let _ = POOL.try_with(|pool| {
        let pool = &mut *pool.borrow_mut();
        if let Some(spare) = pool.spare.get_mut(size_class(capacity))
            && pool.spare_bytes + capacity <= MAX_SPARE
        {
            pool.spare_bytes += capacity;
            spare.push(bytes);
        }
    });
}

/// Bytes that count towards the gauge of held bytes until they are dropped, on any thread.
struct CountedBytes(Vec<u8>);

impl CountedBytes {
    fn new(bytes: Vec<u8>) -> Self {
        stats::KEPT_BYTES.fetch_add(bytes.capacity() as u64, Ordering::Relaxed);
        Self(bytes)
    }

    fn take_vec(&mut self) -> Vec<u8> {
        stats::KEPT_BYTES.fetch_sub(self.0.capacity() as u64, Ordering::Relaxed);
        std::mem::take(&mut self.0)
    }
}

impl AsRef<[u8]> for CountedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for CountedBytes {
    fn drop(&mut self) {
        drop(self.take_vec());
    }
}

/// Copies `bytes` into memory that the caller can keep or share, and that counts as held.
pub fn counted_copy(bytes: &[u8]) -> Bytes {
    Bytes::from_owner(CountedBytes::new(bytes.to_vec()))
}

/// A read-only buffer whose slices can be shared without a copy. The second field identifies the
/// pool that it came from.
#[derive(Clone)]
pub struct FrozenBuffer(Arc<CountedBytes>, Option<usize>);

impl FrozenBuffer {
    /// Shares `part` without copying it. Returns None if `part` is outside this buffer, or is too
    /// small a share of it to justify keeping the whole buffer alive.
    pub fn share(&self, part: &[u8]) -> Option<Bytes> {
        let (whole, range) = (self.as_ref().as_ptr_range(), part.as_ptr_range());
        let is_within = whole.start <= range.start && range.end <= whole.end;
        (is_within && part.len() >= self.0.0.capacity() / 4)
            .then(|| Bytes::from_owner(self.clone()).slice_ref(part))
    }

    /// Takes the buffer back for writing, unless a slice of it is still shared.
    pub fn try_unfreeze(&mut self) -> Option<Buffer> {
        Arc::get_mut(&mut self.0).map(|counted| Buffer::from_vec(counted.take_vec()))
    }
}

impl AsRef<[u8]> for FrozenBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.0.0
    }
}

impl Drop for FrozenBuffer {
    /// Returns the buffer to a pool only on the thread that it came from. A thread with no
    /// channels, such as a worker, would keep it and never use it.
    fn drop(&mut self) {
        if self.1 == current_pool_id() {
            drop(self.try_unfreeze());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_buffer_is_kept_for_reuse_only_by_the_thread_that_it_came_from() {
        let spare_after_dropping = |frozen: FrozenBuffer| {
            drop(frozen);
            POOL.with_borrow(|pool| pool.spare_bytes)
        };
        let [stays, leaves] = [(); 2].map(|()| Buffer::with_capacity(1 << 20).freeze());
        assert_eq!(std::thread::spawn(move || spare_after_dropping(leaves)).join().unwrap(), 0);
        assert_eq!(spare_after_dropping(stays), 1 << 20);
    }
}

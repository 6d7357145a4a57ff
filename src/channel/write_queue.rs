//! The queue of bytes that a channel has written and the kernel has not yet taken.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::Bytes;

use super::buffer::Buffer;
use super::{Promise, stats};

/// Owned bytes of at least this length are sent without a copy. Shorter ones are cheaper to copy
/// than to gather.
pub const MIN_ZERO_COPY: usize = 2048;
const FIRST_CHUNK: usize = 4 << 10;
const MAX_CHUNK: usize = 256 << 10;
/// The maximum number of chunks in one system call.
const MAX_SLICES: usize = 64;
/// How many empty queues a thread keeps for reuse, and how many entries each keeps room for.
const MAX_SPARE: usize = 64;

thread_local! {
    #[expect(clippy::vec_box, reason = "it is the boxes that are reused")]
    static SPARE: RefCell<Vec<Box<WriteQueue>>> = const { RefCell::new(Vec::new()) };
}

enum Chunk {
    Copied(Buffer),
    Shared(ZeroCopyBytes),
}

/// Bytes that are sent without a copy. They count as held until they are dropped.
struct ZeroCopyBytes(Bytes);

impl Drop for ZeroCopyBytes {
    fn drop(&mut self) {
        stats::adjust(|gauges| &gauges.held_bytes, -(self.0.len() as isize));
    }
}

impl Chunk {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Copied(buffer) => buffer,
            Self::Shared(shared) => &shared.0,
        }
    }
}

/// A channel's unsent bytes, and the promises that wait for them. Its positions count bytes since
/// the queue was last empty, and `sent <= flushed <= written`.
#[derive(Default)]
pub struct WriteQueue {
    chunks: VecDeque<Chunk>,
    /// The buffer that small writes are appended to. Its bytes come after those of `chunks`.
    open: Buffer,
    /// Bytes already sent from the oldest chunk.
    offset: usize,
    written: usize,
    flushed: usize,
    sent: usize,
    /// Each promise has the position at which its write ends.
    promises: VecDeque<(usize, Promise)>,
    flushed_promises: usize,
}

impl WriteQueue {
    pub fn acquire() -> Box<Self> {
        SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or_default()
    }

    /// Keeps an empty queue for this thread to reuse.
    pub fn recycle(mut self: Box<Self>) {
        self.open = Buffer::default();
        (self.offset, self.written, self.flushed, self.sent) = (0, 0, 0, 0);
        self.chunks.shrink_to(MAX_SPARE);
        self.promises.shrink_to(MAX_SPARE);
        let _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < MAX_SPARE {
                spare.push(self);
            }
        });
    }

    #[inline(always)]
    pub fn copy(&mut self, bytes: &[u8]) {
        self.written += bytes.len();
        if bytes.len() <= self.open.room() {
            self.open.extend(bytes);
        } else {
            self.copy_across_chunks(bytes);
        }
    }

    /// Copies `parts`, of `length` bytes in all, unless that needs another chunk.
    #[inline(always)]
    pub fn copy_if_room<const N: usize>(&mut self, parts: [&[u8]; N], length: usize) -> bool {
        let fits = length <= self.open.room();
        if fits {
            self.written += length;
            for part in parts {
                self.open.extend(part);
            }
        }
        fits
    }

    #[inline(never)]
    fn copy_across_chunks(&mut self, mut bytes: &[u8]) {
        loop {
            let (fits, rest) = bytes.split_at(bytes.len().min(self.open.room()));
            self.open.extend(fits);
            if rest.is_empty() {
                return;
            }
            // What follows uncopied bytes is usually just the next header, so start small there.
            let min_capacity = if self.chunks.is_empty() { FIRST_CHUNK } else { 0 };
            let capacity = rest.len().max(self.open.capacity() * 2).clamp(min_capacity, MAX_CHUNK);
            self.finish_chunk();
            (self.open, bytes) = (Buffer::with_capacity(capacity), rest);
        }
    }

    pub fn share(&mut self, bytes: Bytes) {
        self.finish_chunk();
        self.written += bytes.len();
        stats::adjust(|gauges| &gauges.held_bytes, bytes.len() as isize);
        self.chunks.push_back(Chunk::Shared(ZeroCopyBytes(bytes)));
    }

    fn finish_chunk(&mut self) {
        if !self.open.is_empty() {
            self.chunks.push_back(Chunk::Copied(std::mem::take(&mut self.open)));
        }
    }

    /// Keeps `promise` until everything written so far has been sent.
    pub fn add_promise(&mut self, promise: Promise) {
        self.promises.push_back((self.written, promise));
    }

    pub fn promise_count(&self) -> usize {
        self.promises.len()
    }

    pub fn flush(&mut self) {
        stats::adjust(|gauges| &gauges.pending_bytes, (self.written - self.flushed) as isize);
        (self.flushed, self.flushed_promises) = (self.written, self.promises.len());
    }

    pub fn has_flushed_bytes(&self) -> bool {
        self.sent < self.flushed
    }

    pub fn is_empty(&self) -> bool {
        self.sent == self.written && self.promises.is_empty()
    }

    /// Offers the oldest flushed bytes to `send`.
    #[inline(always)]
    pub fn gather<R>(&self, send: impl FnOnce(&[IoSlice<'_>]) -> R) -> R {
        if self.chunks.is_empty() {
            send(&[IoSlice::new(&self.open[self.offset..][..self.flushed - self.sent])])
        } else {
            self.gather_chunks(send)
        }
    }

    #[inline(never)]
    fn gather_chunks<R>(&self, send: impl FnOnce(&[IoSlice<'_>]) -> R) -> R {
        let (mut skip, mut left) = (self.offset, self.flushed - self.sent);
        let (mut slices, mut count) = ([IoSlice::new(&[]); MAX_SLICES], 0);
        for bytes in self.chunks.iter().map(Chunk::bytes).chain([&*self.open]).take(MAX_SLICES) {
            let bytes = &bytes[std::mem::take(&mut skip)..];
            slices[count] = IoSlice::new(&bytes[..bytes.len().min(left)]);
            left -= slices[count].len();
            count += 1;
            if left == 0 {
                break;
            }
        }
        send(&slices[..count])
    }

    #[inline]
    pub fn advance(&mut self, sent: usize) {
        stats::adjust(|gauges| &gauges.pending_bytes, -(sent as isize));
        self.sent += sent;
        self.offset += sent;
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.bytes().len() <= self.offset)
        {
            self.offset -= chunk.bytes().len();
        }
    }

    /// Takes the oldest promise, if its write has been flushed and sent.
    pub fn pop_sent(&mut self) -> Option<Promise> {
        let is_sent = |(end, _): &mut (usize, _)| self.flushed_promises > 0 && *end <= self.sent;
        let (_, promise) = self.promises.pop_front_if(is_sent)?;
        self.flushed_promises -= 1;
        Some(promise)
    }

    /// Returns the number of bytes that were never sent, and the promises that waited for them.
    pub fn abandon(self) -> (usize, impl Iterator<Item = Promise>) {
        stats::adjust(|gauges| &gauges.pending_bytes, -((self.flushed - self.sent) as isize));
        (self.written - self.sent, self.promises.into_iter().map(|(_, promise)| promise))
    }
}

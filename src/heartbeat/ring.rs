//! The newest few entries that one thread has written, for a reader that may be late.
//!
//! # Invariant
//! Entry number `n` is written to its slot before the count passes `n`. A slot's version says which
//! entry it holds, so a reader gets the entry that it asked for or none.
//!
//! `tests/loom/writer.rs` models this.

use super::seqlock::SeqLock;
use crate::sys::sync::{AtomicU64, Ordering};

#[derive(Debug)]
pub struct Ring<const WORDS: usize> {
    count: AtomicU64,
    slots: Box<[SeqLock<WORDS>]>,
}

impl<const WORDS: usize> Ring<WORDS> {
    pub fn new(size: u64) -> Self {
        Self { count: AtomicU64::new(0), slots: (0..size).map(|_| SeqLock::new()).collect() }
    }

    /// How many entries have been written.
    pub fn count(&self) -> u64 {
        self.count.load(Ordering::Acquire)
    }

    /// Entry `number`, unless a later one has taken its place.
    pub fn get(&self, number: u64) -> Option<[u64; WORDS]> {
        let size = self.slots.len() as u64;
        self.slots[(number % size) as usize].read_version(number / size + 1)
    }

    /// Only one thread may write.
    pub fn push(&self, words: &[u64; WORDS]) {
        let number = self.count.load(Ordering::Relaxed);
        self.slots[number as usize % self.slots.len()].write(words);
        self.count.store(number + 1, Ordering::Release);
    }
}

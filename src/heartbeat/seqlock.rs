//! A few words that one thread writes without waiting, and others read whole or not at all.
//!
//! # Invariant
//! `sequence` is twice the number of finished writes, plus one during a write. A reader that sees
//! the same even value before and after the words has the words of exactly that write.
//!
//! `tests/loom/heartbeat.rs` models this.

use crate::sys::sync::{AtomicU64, Ordering, fence};

#[derive(Debug)]
pub struct SeqLock<const WORDS: usize> {
    sequence: AtomicU64,
    words: [AtomicU64; WORDS],
}

impl<const WORDS: usize> SeqLock<WORDS> {
    pub fn new() -> Self {
        Self { sequence: AtomicU64::new(0), words: std::array::from_fn(|_| AtomicU64::new(0)) }
    }

    /// Replaces the first `words.len()` words. Only one thread may write.
    #[inline]
    pub fn write(&self, words: &[u64]) {
        let sequence = self.sequence.load(Ordering::Relaxed);
        self.sequence.store(sequence + 1, Ordering::Relaxed);
        fence(Ordering::Release);
        for (slot, &word) in self.words.iter().zip(words) {
            slot.store(word, Ordering::Relaxed);
        }
        self.sequence.store(sequence + 2, Ordering::Release);
    }

    /// Gives up after a few tries, since the writer may be descheduled in the middle of a write.
    pub fn read(&self) -> Option<[u64; WORDS]> {
        (0..4).find_map(|_| self.read_version(self.sequence.load(Ordering::Relaxed) / 2))
    }

    /// The words as write number `version` left them, counting from one, if they still stand.
    pub fn read_version(&self, version: u64) -> Option<[u64; WORDS]> {
        let before = self.sequence.load(Ordering::Acquire);
        let words = std::array::from_fn(|index| self.words[index].load(Ordering::Relaxed));
        fence(Ordering::Acquire);
        (before == version * 2 && self.sequence.load(Ordering::Relaxed) == before).then_some(words)
    }
}

//! The tasks that are ready to run, and how long the oldest has waited.

use std::collections::VecDeque;

use crate::sys::clock::Stamp;

/// The slots of ready tasks, in the order that they were woken. A timestamp on each entry would
/// cost a store for every wake-up. Instead an occasional *mark* records that all entries before a
/// position were ready by a certain time.
#[derive(Debug, Default)]
pub struct ReadyQueue {
    /// Entries are taken from one list while the next fills, which is cheaper than a ring.
    taking: Vec<u32>,
    taken: usize,
    filling: Vec<u32>,
    /// The position of the first entry of `taking`.
    start: u64,
    /// The marks, whose positions and times both increase.
    marks: VecDeque<(u64, Stamp)>,
    /// The position of the oldest mark, relative to the start of `taking`.
    first_mark: usize,
}

impl ReadyQueue {
    /// A queue with room for a light load. Otherwise a task's first wake-ups would allocate inside
    /// its poll, and could wait there for the allocator's lock.
    pub fn new() -> Self {
        const ROOM: usize = 256;
        let [taking, filling] = [(); 2].map(|()| Vec::with_capacity(ROOM));
        Self { taking, filling, marks: VecDeque::with_capacity(ROOM), ..Self::default() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.taking.len() - self.taken + self.filling.len()
    }

    #[inline]
    pub fn push(&mut self, slot: u32) {
        self.filling.push(slot);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<u32> {
        if self.taken == self.taking.len() {
            self.start += std::mem::take(&mut self.taken) as u64;
            self.taking.clear();
            self.find_mark();
            std::mem::swap(&mut self.taking, &mut self.filling);
        }
        let slot = *self.taking.get(self.taken)?;
        self.taken += 1;
        Some(slot)
    }

    /// The position of the first entry.
    #[inline]
    fn popped(&self) -> u64 {
        self.start + self.taken as u64
    }

    /// Records that the last entry was ready by `time`.
    pub fn mark(&mut self, time: Stamp) {
        if self.len() == 0 {
            return;
        }
        while self.marks.pop_back_if(|mark| mark.1 >= time).is_some() {}
        let end = self.popped() + self.len() as u64;
        if self.marks.back().is_none_or(|mark| mark.0 < end) {
            self.marks.push_back((end, time));
        }
        self.find_mark();
    }

    pub fn forget_marks(&mut self) {
        self.marks.clear();
        self.find_mark();
    }

    #[inline]
    fn find_mark(&mut self) {
        let position = self.marks.front().map_or(u64::MAX, |mark| mark.0);
        self.first_mark = position.saturating_sub(self.start) as usize;
    }

    /// Whether every entry before the oldest mark has been taken, so that `oldest` would change.
    #[inline]
    pub fn passed_a_mark(&self) -> bool {
        self.taken >= self.first_mark
    }

    /// The earliest time by which a waiting entry is known to have been ready.
    #[inline]
    pub fn oldest(&mut self) -> Option<Stamp> {
        while self.passed_a_mark() {
            self.marks.pop_front();
            self.find_mark();
        }
        self.marks.front().map(|mark| mark.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_is_the_least_time_of_any_entry_still_waiting() {
        let mut queue = ReadyQueue::default();
        for (slot, time) in [(0, 10), (1, 30), (2, 20), (3, 40)] {
            queue.push(slot);
            queue.mark(Stamp(time));
        }
        for (slot, oldest) in [(0, 10), (1, 20), (2, 20), (3, 40)] {
            assert_eq!(queue.oldest(), Some(Stamp(oldest)));
            assert_eq!(queue.pop(), Some(slot));
        }
        assert_eq!(queue.oldest(), None);
    }
}

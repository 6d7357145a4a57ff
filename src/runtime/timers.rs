//! A loop's timers, ordered by deadline and then by age.
//!
//! Timeouts of the same length arrive in order of deadline. So most timers can be appended to one
//! of a few sorted lists, where arming and cancelling take constant time. A heap takes the rest.

use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

use slab::Slab;

use super::time::Deadline;

/// Identifies a timer. It is unique among all the timers that the process has had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimerKey {
    slot: u32,
    serial: u64,
}

#[derive(Clone, Copy)]
struct Entry {
    deadline: Deadline,
    key: TimerKey,
}

impl Entry {
    #[inline]
    fn is_before(&self, other: &Self) -> bool {
        (self.deadline, self.key.serial) < (other.deadline, other.key.serial)
    }
}

struct Timer {
    waker: Waker,
    entry: Entry,
    /// The slots of the previous and the next timer in its list. For a timer in the heap, `before`
    /// is `IN_HEAP` and `after` is its position there.
    before: u32,
    after: u32,
}

const IN_HEAP: u32 = u32::MAX;
/// The number of lists. Each is circular, with a sentinel in one of the first slots, whose deadline
/// is earlier than any timer's.
const LISTS: u32 = 4;
/// Four children to a node halves the heap's depth.
const FAN_OUT: usize = 4;
/// A loop takes serial numbers from the process's counter in blocks of this size.
const SERIAL_BLOCK: u64 = 1 << 24;

pub struct Timers {
    heap: Vec<Entry>,
    timers: Slab<Timer>,
    next_serial: u64,
}

impl Default for Timers {
    fn default() -> Self {
        let ring = |slot| {
            let entry = Entry { deadline: Deadline(0), key: TimerKey { slot, serial: u64::MAX } };
            let waker = Waker::noop().clone();
            (slot as usize, Timer { waker, entry, before: slot, after: slot })
        };
        Self { heap: Vec::new(), timers: (0..LISTS).map(ring).collect(), next_serial: 0 }
    }
}

impl Timers {
    #[inline]
    pub fn earliest(&self) -> Option<Deadline> {
        let has_any = self.timers.len() > LISTS as usize;
        if has_any { self.first().map(|entry| entry.deadline) } else { None }
    }

    fn first(&self) -> Option<Entry> {
        let heads = (0..LISTS).map(|list| self.at(list).after).filter(|&head| head >= LISTS);
        let heads = heads.map(|head| self.at(head).entry);
        heads.chain(self.heap.first().copied()).reduce(|a, b| if b.is_before(&a) { b } else { a })
    }

    #[inline]
    fn at(&self, slot: u32) -> &Timer {
        &self.timers[slot as usize]
    }

    #[inline]
    pub fn insert(&mut self, deadline: Deadline, waker: Waker) -> TimerKey {
        static SUPPLY: AtomicU64 = AtomicU64::new(0);
        if self.next_serial.is_multiple_of(SERIAL_BLOCK) {
            self.next_serial = SUPPLY.fetch_add(SERIAL_BLOCK, Ordering::Relaxed);
        }
        let slot = self.timers.vacant_key() as u32;
        let entry = Entry { deadline, key: TimerKey { slot, serial: self.next_serial } };
        self.next_serial += 1;
        // Taking the first list that fits gives each length of timeout its own list, longest first.
        let mut ends = (0..LISTS).map(|list| (self.at(list).before, list));
        let end = ends.find(|&(last, _)| self.at(last).entry.deadline <= deadline);
        let (before, after) = end.unwrap_or((IN_HEAP, 0));
        self.timers.insert(Timer { waker, entry, before, after });
        if before == IN_HEAP {
            self.add_to_heap(entry);
        } else {
            self.link(before, slot);
            self.link(slot, after);
        }
        entry.key
    }

    /// The waker of a timer that has neither fired nor been removed.
    #[inline]
    pub fn waker(&mut self, key: TimerKey) -> Option<&mut Waker> {
        let timer = self.timers.get_mut(key.slot as usize)?;
        (timer.entry.key == key).then_some(&mut timer.waker)
    }

    #[inline]
    pub fn remove(&mut self, key: TimerKey) -> Option<Waker> {
        self.waker(key)?;
        let Timer { waker, before, after, .. } = self.timers.remove(key.slot as usize);
        if before == IN_HEAP {
            self.remove_from_heap(after as usize);
        } else {
            self.link(before, after);
        }
        Some(waker)
    }

    pub fn pop_due(&mut self, now: Deadline) -> Option<(Deadline, Waker)> {
        let first = self.first().filter(|first| first.deadline <= now)?;
        Some((first.deadline, self.remove(first.key)?))
    }

    #[inline]
    fn link(&mut self, earlier: u32, later: u32) {
        self.timers[earlier as usize].after = later;
        self.timers[later as usize].before = earlier;
    }

    #[inline(never)]
    fn add_to_heap(&mut self, entry: Entry) {
        self.heap.push(entry);
        self.sift_up(self.heap.len() - 1, entry);
    }

    #[inline(never)]
    fn remove_from_heap(&mut self, position: usize) {
        if let Some(last) = self.heap.pop().filter(|_| position < self.heap.len()) {
            let position = self.sift_down(position, &last);
            self.sift_up(position, last);
        }
    }

    #[inline]
    fn place(&mut self, position: usize, entry: Entry) {
        self.heap[position] = entry;
        self.timers[entry.key.slot as usize].after = position as u32;
    }

    /// Puts `entry` in the hole at `position`, or above it.
    #[inline]
    fn sift_up(&mut self, mut position: usize, entry: Entry) {
        while position > 0 {
            let parent = (position - 1) / FAN_OUT;
            if !entry.is_before(&self.heap[parent]) {
                break;
            }
            self.place(position, self.heap[parent]);
            position = parent;
        }
        self.place(position, entry);
    }

    /// Moves the hole at `position` down until no child is before `entry`.
    fn sift_down(&mut self, mut position: usize, entry: &Entry) -> usize {
        loop {
            let first = position * FAN_OUT + 1;
            let children = first..self.heap.len().min(first + FAN_OUT);
            let earlier =
                |a: usize, b: usize| if self.heap[b].is_before(&self.heap[a]) { b } else { a };
            match children.reduce(earlier) {
                Some(child) if self.heap[child].is_before(entry) => {
                    self.place(position, self.heap[child]);
                    position = child;
                }
                _ => return position,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_fire_as_a_sorted_list_would() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut timers, mut now) = (Timers::default(), 0);
            let (mut model, mut gone) = (Vec::new(), Vec::new());
            for _ in 0..1_000 {
                match random.u8(0..8) {
                    0..5 => {
                        let deadline = Deadline(now + random.u64(0..100));
                        model.push((deadline, timers.insert(deadline, Waker::noop().clone())));
                        model.sort_by_key(|timer| timer.0);
                    }
                    5 if !model.is_empty() => {
                        let (_, key) = model.remove(random.usize(..model.len()));
                        assert!(timers.remove(key).is_some());
                        gone.push(key);
                    }
                    6 => assert!(
                        random.choice(&gone).is_none_or(|key| timers.remove(*key).is_none())
                    ),
                    _ => {
                        now += random.u64(0..5);
                        while let Some((deadline, _)) = timers.pop_due(Deadline(now)) {
                            let (expected, key) = model.remove(0);
                            assert_eq!(deadline, expected, "seed {seed}");
                            assert!(timers.waker(key).is_none(), "seed {seed}: fired out of order");
                            gone.push(key);
                        }
                        assert!(model.first().is_none_or(|timer| timer.0 > Deadline(now)));
                    }
                }
            }
        }
    }
}

//! A loop's timers, ordered by deadline and then by age.
//!
//! Timeouts of one length arrive in order of deadline, so a few lists take most timers at their
//! ends, and arm and cancel them in constant time. A heap takes the ones that fit no list.

use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

use slab::Slab;

use super::time::Deadline;

/// Names one timer among all that the process's loops have had.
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
    place: Place,
}

#[derive(Clone, Copy)]
enum Place {
    Heap(usize),
    /// With the slots of its neighbours.
    List {
        list: u8,
        before: Option<u32>,
        after: Option<u32>,
    },
}

/// A list's ends, unless it is empty.
type List = Option<Ends>;

#[derive(Clone, Copy)]
struct Ends {
    first: u32,
    last: u32,
}

const LISTS: usize = 4;
/// For so few timers the heap is quicker.
const FEW: usize = 8;
/// Four children to a node halves the heap's depth.
const FAN_OUT: usize = 4;
/// Serials that a loop takes from the process's supply at a time.
const SERIAL_BLOCK: u64 = 1 << 24;

#[derive(Default)]
pub struct Timers {
    lists: [List; LISTS],
    heap: Vec<Entry>,
    timers: Slab<Timer>,
    next_serial: u64,
}

impl Timers {
    #[inline]
    pub fn earliest(&self) -> Option<Deadline> {
        if self.timers.is_empty() { None } else { self.first().map(|entry| entry.deadline) }
    }

    fn first(&self) -> Option<Entry> {
        let heads = self.lists.iter().flatten().map(|ends| self.timers[ends.first as usize].entry);
        heads.chain(self.heap.first().copied()).reduce(|a, b| if b.is_before(&a) { b } else { a })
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
        self.timers.insert(Timer { waker, entry, place: Place::Heap(self.heap.len()) });
        if self.timers.len() <= FEW || !self.append_to_a_list(slot, deadline) {
            self.heap.push(entry);
            self.sift_up(self.heap.len() - 1, entry);
        }
        entry.key
    }

    /// Taking the first list that fits sorts the lengths into lists, the longest first.
    #[inline(never)]
    fn append_to_a_list(&mut self, slot: u32, deadline: Deadline) -> bool {
        let fits = |list: &List| {
            list.is_none_or(|ends| self.timers[ends.last as usize].entry.deadline <= deadline)
        };
        let Some(list) = self.lists.iter().position(fits) else { return false };
        let before = self.lists[list].map(|ends| ends.last);
        self.timers[slot as usize].place = Place::List { list: list as u8, before, after: None };
        self.link(list, before, Some(slot));
        self.link(list, Some(slot), None);
        true
    }

    /// The waker of a timer that has neither fired nor been removed.
    #[inline]
    pub fn waker(&mut self, key: TimerKey) -> Option<&mut Waker> {
        let timer = self.timers.get_mut(key.slot as usize)?;
        (timer.entry.key == key).then_some(&mut timer.waker)
    }

    #[inline]
    pub fn remove(&mut self, key: TimerKey) -> Option<Waker> {
        match self.timers.get(key.slot as usize).filter(|timer| timer.entry.key == key)?.place {
            Place::List { list, before, after } => self.link(list.into(), before, after),
            Place::Heap(position) => {
                let last = self.heap.pop()?;
                if position < self.heap.len() {
                    let position = self.sift_down(position, &last);
                    self.sift_up(position, last);
                }
            }
        }
        Some(self.timers.remove(key.slot as usize).waker)
    }

    pub fn pop_due(&mut self, now: Deadline) -> Option<(Deadline, Waker)> {
        let first = self.first().filter(|first| first.deadline <= now)?;
        Some((first.deadline, self.remove(first.key)?))
    }

    /// Makes two timers neighbours in a list. None stands for the list's end.
    #[inline(never)]
    fn link(&mut self, list: usize, earlier: Option<u32>, later: Option<u32>) {
        if let Some(Place::List { after, .. }) =
            earlier.map(|slot| &mut self.timers[slot as usize].place)
        {
            *after = later;
        }
        if let Some(Place::List { before, .. }) =
            later.map(|slot| &mut self.timers[slot as usize].place)
        {
            *before = earlier;
        }
        let ends = self.lists[list];
        self.lists[list] = match (earlier, later) {
            (None, None) => None,
            (None, Some(first)) => Some(Ends { first, last: ends.map_or(first, |ends| ends.last) }),
            (Some(last), None) => ends.map(|ends| Ends { last, ..ends }),
            (Some(_), Some(_)) => ends,
        };
    }

    #[inline]
    fn place(&mut self, position: usize, entry: Entry) {
        self.heap[position] = entry;
        self.timers[entry.key.slot as usize].place = Place::Heap(position);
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

//! What epoll last said of one descriptor, and who waits to hear more.
//!
//! # Invariant
//! Only the descriptor's own loop counts `events`. Whoever finds that an operation would block
//! copies the count that it saw before trying into `drained`, and a direction is ready while the
//! two differ. So an event that comes during the try is never erased, and a late copy of an old
//! count only costs a needless try.
//!
//! A *neighbour* is a task of that same loop, waiting on that loop's thread, so it cannot race with
//! an event. Any other waiter is a *stranger*. A stranger sets `STRANGERS` and then reads the count,
//! and an event writes the count and then reads `STRANGERS`. Both go through a read-modify-write of
//! `flags`, so either the stranger sees the event, or the event takes the strangers' lock.
//!
//! `tests/loom/readiness.rs` models this.

use std::task::Waker;

use crate::sys::sync::{AtomicU8, AtomicU32, AtomicU64, Mutex, Ordering};

/// Which way a descriptor is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Reading, receiving or accepting.
    Read,
    /// Writing, sending or connecting.
    Write,
}

/// An end, an error or urgent data has been seen. Any of them can cut a read short with more to
/// come and no further event, so a short read no longer shows that the socket is drained.
const IRREGULAR: u8 = 1;
const LOOP_GONE: u8 = 2;
const STRANGERS: u8 = 4;

const NOBODY: u64 = u64::MAX;
/// Strangers that may wait on one descriptor before all are woken, to shed those that have ended.
const MAX_STRANGERS: usize = 1 << 20;

#[derive(Debug)]
pub struct Readiness {
    sides: [Side; 2],
    flags: AtomicU8,
    strangers: Mutex<Option<Box<Strangers>>>,
}

#[derive(Debug)]
struct Side {
    events: AtomicU32,
    drained: AtomicU32,
    /// The address of a task.
    neighbour: AtomicU64,
}

#[derive(Debug, Default)]
struct Strangers {
    first: [Option<Waker>; 2],
    /// For the rare descriptor that many tasks share. Any event wakes them all.
    more: Vec<Waker>,
}

/// The state in which an operation is tried.
#[derive(Clone, Copy, Debug)]
pub struct Seen {
    events: u32,
    flags: u8,
}

impl Seen {
    /// Whether no more events will come.
    #[inline]
    pub fn loop_is_gone(self) -> bool {
        self.flags & LOOP_GONE != 0
    }
}

impl Readiness {
    /// A new socket can nearly always be written, and trying at once saves a turn.
    pub fn new() -> Self {
        let side = |events| Side {
            events: AtomicU32::new(events),
            drained: AtomicU32::new(0),
            neighbour: AtomicU64::new(NOBODY),
        };
        Self { sides: [side(0), side(1)], flags: AtomicU8::new(0), strangers: Mutex::new(None) }
    }

    /// Some if an operation is worth trying.
    #[inline]
    pub fn check(&self, direction: Direction) -> Option<Seen> {
        let side = &self.sides[direction as usize];
        let events = side.events.load(Ordering::Acquire);
        let seen = Seen { events, flags: self.flags.load(Ordering::Relaxed) };
        (events != side.drained.load(Ordering::Relaxed) || seen.loop_is_gone()).then_some(seen)
    }

    /// After a failed check on the loop's own thread, leaves the address of one of its tasks.
    /// Returns false if another has the place.
    #[inline]
    pub fn wait_as_neighbour(&self, direction: Direction, task: u64) -> bool {
        let place = &self.sides[direction as usize].neighbour;
        let holder = place.load(Ordering::Relaxed);
        if holder == NOBODY {
            place.store(task, Ordering::Relaxed);
        }
        holder == NOBODY || holder == task
    }

    /// Checks again, from any thread, and leaves `waker` if that fails too.
    pub fn wait_as_stranger(&self, direction: Direction, waker: &Waker) -> Option<Seen> {
        self.flags.fetch_or(STRANGERS, Ordering::AcqRel);
        let mut strangers = self.strangers.lock();
        let seen = self.check(direction);
        if seen.is_none() {
            let shed = strangers.get_or_insert_default().add(direction, waker);
            drop(strangers);
            shed.into_iter().for_each(Waker::wake);
        }
        seen
    }

    /// Says that an operation would have blocked.
    #[inline]
    pub fn clear(&self, direction: Direction, seen: Seen) {
        self.sides[direction as usize].drained.store(seen.events, Ordering::Relaxed);
    }

    /// Says that a stream moved less than it was offered, so that the next try would block.
    #[inline]
    pub fn clear_after_short(&self, direction: Direction, seen: Seen) {
        if seen.flags & IRREGULAR == 0 {
            self.clear(direction, seen);
        }
    }

    /// Takes in the `EPOLL*` flags of an event, on the loop's own thread. Returns whether
    /// [`Self::wake_strangers`] must follow.
    #[inline]
    pub fn deliver(&self, events: i32, mut wake_neighbour: impl FnMut(u64)) -> bool {
        if events & (libc::EPOLLRDHUP | libc::EPOLLPRI | libc::EPOLLHUP | libc::EPOLLERR) != 0 {
            // Before the count, so that whoever sees the event sees this.
            self.flags.fetch_or(IRREGULAR, Ordering::Relaxed);
        }
        for (side, _) in self.sides.iter().zip(concerned(events)).filter(|(_, is)| *is) {
            let next = side.events.load(Ordering::Relaxed).wrapping_add(1);
            // A side that never blocks must not seem drained when its count comes round.
            let skip = u32::from(next == side.drained.load(Ordering::Relaxed));
            side.events.store(next.wrapping_add(skip), Ordering::Release);
            let neighbour = side.neighbour.load(Ordering::Relaxed);
            if neighbour != NOBODY {
                side.neighbour.store(NOBODY, Ordering::Relaxed);
                wake_neighbour(neighbour);
            }
        }
        self.flags.fetch_or(0, Ordering::AcqRel) & STRANGERS != 0
    }

    /// A stranger's waker may run any code.
    pub fn wake_strangers(&self, events: i32) {
        let mut locked = self.strangers.lock();
        let Some(strangers) = &mut *locked else { return };
        let first = [0, 1].map(|side| strangers.first[side].take_if(|_| concerned(events)[side]));
        let more = std::mem::take(&mut strangers.more);
        drop(locked);
        first.into_iter().flatten().chain(more).for_each(Waker::wake);
    }

    /// Fails every operation, now and later. The neighbours have gone with their loop.
    pub fn orphan(&self) {
        self.flags.fetch_or(LOOP_GONE, Ordering::Relaxed);
        self.wake_strangers(libc::EPOLLHUP);
    }
}

/// Whether an event concerns reading, and writing.
#[inline]
fn concerned(events: i32) -> [bool; 2] {
    [libc::EPOLLIN | libc::EPOLLRDHUP | libc::EPOLLPRI, libc::EPOLLOUT]
        .map(|own| events & (own | libc::EPOLLHUP | libc::EPOLLERR) != 0)
}

impl Strangers {
    /// Returns the wakers that made room for this one.
    fn add(&mut self, direction: Direction, waker: &Waker) -> Vec<Waker> {
        let first = self.first[direction as usize].get_or_insert_with(|| waker.clone());
        if first.will_wake(waker) || self.more.iter().rev().take(8).any(|it| it.will_wake(waker)) {
            return Vec::new();
        }
        let full = self.more.len() == MAX_STRANGERS;
        let shed = if full { std::mem::take(&mut self.more) } else { Vec::new() };
        self.more.push(waker.clone());
        shed
    }
}

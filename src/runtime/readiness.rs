//! The readiness of one descriptor, and the tasks that wait for it to change.
//!
//! # Invariant
//! Only the descriptor's own loop increments `events`. When an operation would block, its caller
//! stores in `drained` the count that it read before it tried. A direction is ready while the two
//! counts differ. So an event that arrives during the try is never lost, and storing an old count
//! late only costs one needless try.
//!
//! A *local* waiter is a task of that same loop, polled on that loop's thread, so it cannot race
//! with an event. Any other waiter is *foreign*. A foreign waiter sets `HAS_FOREIGN` and then reads
//! the count, while an event writes the count and then reads `HAS_FOREIGN`. Both use a
//! read-modify-write of `flags`, so either the waiter sees the event, or the event takes the lock
//! and finds its waker.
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

/// Set once a hang-up, an error or urgent data has been seen. Each of these can cut a read short
/// while more data waits, and no further event follows. So a short read then no longer proves that
/// the socket is drained.
const MAY_READ_SHORT: u8 = 1;
const LOOP_GONE: u8 = 2;
const HAS_FOREIGN: u8 = 4;

const NO_TASK: u64 = u64::MAX;
/// When this many foreign wakers wait on one descriptor, all are woken, which discards those whose
/// tasks have ended.
const MAX_FOREIGN: usize = 1 << 20;

#[derive(Debug)]
pub struct Readiness {
    sides: [Side; 2],
    flags: AtomicU8,
    foreign: Mutex<Option<Box<ForeignWakers>>>,
}

#[derive(Debug)]
struct Side {
    events: AtomicU32,
    drained: AtomicU32,
    /// The address of the local task that waits, or `NO_TASK`.
    local_task: AtomicU64,
}

#[derive(Debug, Default)]
struct ForeignWakers {
    first: [Option<Waker>; 2],
    /// Further wakers, for the rare descriptor that many tasks share. Any event wakes them all.
    more: Vec<Waker>,
}

/// The readiness that a caller saw before it tried an operation.
#[derive(Clone, Copy, Debug)]
pub struct ReadyEvent {
    events: u32,
    flags: u8,
}

impl ReadyEvent {
    /// Whether no more events will come.
    #[inline]
    pub fn loop_is_gone(self) -> bool {
        self.flags & LOOP_GONE != 0
    }
}

impl Readiness {
    /// Starts out writable, since a new socket nearly always is, and trying at once saves a turn.
    pub fn new() -> Self {
        let side = |events| Side {
            events: AtomicU32::new(events),
            drained: AtomicU32::new(0),
            local_task: AtomicU64::new(NO_TASK),
        };
        Self { sides: [side(0), side(1)], flags: AtomicU8::new(0), foreign: Mutex::new(None) }
    }

    /// Returns `Some` if an operation is worth trying.
    #[inline]
    pub fn check(&self, direction: Direction) -> Option<ReadyEvent> {
        let side = &self.sides[direction as usize];
        let events = side.events.load(Ordering::Acquire);
        let seen = ReadyEvent { events, flags: self.flags.load(Ordering::Relaxed) };
        (events != side.drained.load(Ordering::Relaxed) || seen.loop_is_gone()).then_some(seen)
    }

    /// Registers a local task after a failed check on the loop's own thread. Returns false if
    /// another task already waits in this direction.
    #[inline]
    pub fn wait_locally(&self, direction: Direction, task: u64) -> bool {
        let waiting = &self.sides[direction as usize].local_task;
        let holder = waiting.load(Ordering::Relaxed);
        if holder == NO_TASK {
            waiting.store(task, Ordering::Relaxed);
        }
        holder == NO_TASK || holder == task
    }

    /// Checks again, from any thread, and registers `waker` if the descriptor is still not ready.
    pub fn wait_with_waker(&self, direction: Direction, waker: &Waker) -> Option<ReadyEvent> {
        self.flags.fetch_or(HAS_FOREIGN, Ordering::AcqRel);
        let mut foreign = self.foreign.lock();
        let seen = self.check(direction);
        if seen.is_none() {
            let shed = foreign.get_or_insert_default().add(direction, waker);
            drop(foreign);
            shed.into_iter().for_each(Waker::wake);
        }
        seen
    }

    /// Records that an operation would have blocked.
    #[inline]
    pub fn clear(&self, direction: Direction, seen: ReadyEvent) {
        self.sides[direction as usize].drained.store(seen.events, Ordering::Relaxed);
    }

    /// Records that a stream transferred fewer bytes than it was offered, so the next try would
    /// block.
    #[inline]
    pub fn clear_after_short(&self, direction: Direction, seen: ReadyEvent) {
        if seen.flags & MAY_READ_SHORT == 0 {
            self.clear(direction, seen);
        }
    }

    /// Records the `EPOLL*` flags of an event, on the loop's own thread. Returns whether the caller
    /// must then call [`Self::wake_foreign`].
    #[inline]
    pub fn deliver(&self, events: i32, mut wake_local: impl FnMut(u64)) -> bool {
        if events & (libc::EPOLLRDHUP | libc::EPOLLPRI | libc::EPOLLHUP | libc::EPOLLERR) != 0 {
            // This is set before the count, so that whoever sees the event also sees the flag.
            self.flags.fetch_or(MAY_READ_SHORT, Ordering::Relaxed);
        }
        for (side, _) in self.sides.iter().zip(directions(events)).filter(|(_, is)| *is) {
            let next = side.events.load(Ordering::Relaxed).wrapping_add(1);
            // A direction that never blocks must not look drained when its count wraps around.
            let skip = u32::from(next == side.drained.load(Ordering::Relaxed));
            side.events.store(next.wrapping_add(skip), Ordering::Release);
            let local_task = side.local_task.load(Ordering::Relaxed);
            if local_task != NO_TASK {
                side.local_task.store(NO_TASK, Ordering::Relaxed);
                wake_local(local_task);
            }
        }
        self.flags.fetch_or(0, Ordering::AcqRel) & HAS_FOREIGN != 0
    }

    /// Wakes the foreign waiters. Their wakers may run any code, so the caller must hold no borrow.
    pub fn wake_foreign(&self, events: i32) {
        let mut locked = self.foreign.lock();
        let Some(foreign) = &mut *locked else { return };
        let first = [0, 1].map(|side| foreign.first[side].take_if(|_| directions(events)[side]));
        let more = std::mem::take(&mut foreign.more);
        drop(locked);
        first.into_iter().flatten().chain(more).for_each(Waker::wake);
    }

    /// Makes every operation fail from now on. Local waiters were dropped with their loop.
    pub fn mark_loop_gone(&self) {
        self.flags.fetch_or(LOOP_GONE, Ordering::Relaxed);
        self.wake_foreign(libc::EPOLLHUP);
    }
}

/// Returns whether an event affects reading, and whether it affects writing.
#[inline]
fn directions(events: i32) -> [bool; 2] {
    [libc::EPOLLIN | libc::EPOLLRDHUP | libc::EPOLLPRI, libc::EPOLLOUT]
        .map(|own| events & (own | libc::EPOLLHUP | libc::EPOLLERR) != 0)
}

impl ForeignWakers {
    /// Adds `waker`. Returns the wakers that were evicted for it, which the caller must wake.
    fn add(&mut self, direction: Direction, waker: &Waker) -> Vec<Waker> {
        let first = self.first[direction as usize].get_or_insert_with(|| waker.clone());
        if first.will_wake(waker) || self.more.iter().rev().take(8).any(|it| it.will_wake(waker)) {
            return Vec::new();
        }
        let full = self.more.len() == MAX_FOREIGN;
        let shed = if full { std::mem::take(&mut self.more) } else { Vec::new() };
        self.more.push(waker.clone());
        shed
    }
}

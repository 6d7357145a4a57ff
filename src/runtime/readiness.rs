//! What epoll last said of one descriptor, and who waits to hear more.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

/// Which way a descriptor is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Reading, receiving or accepting.
    Read,
    /// Writing, sending or connecting.
    Write,
}

const READABLE: u32 = 1;
const WRITABLE: u32 = 2;
/// An end, an error or urgent data has been seen. Any of them can cut a read short with more to
/// come and no further event, so a short read no longer shows that the socket is drained.
const IRREGULAR: u32 = 4;
const LOOP_GONE: u32 = 8;
/// The bits above count events, so that clearing a flag cannot erase a newer one.
const EVENT: u32 = 16;

/// Tasks that may wait on one descriptor before all are woken, to shed those that have ended.
const MOST_WAITERS: usize = 1 << 16;

#[derive(Debug)]
pub struct Readiness {
    state: AtomicU32,
    waiters: Mutex<Waiters>,
}

#[derive(Debug, Default)]
struct Waiters {
    first: [Option<Waker>; 2],
    /// For the rare descriptor that several tasks share. Any event wakes them all.
    more: Vec<Waker>,
}

/// The state in which an operation was tried.
#[derive(Clone, Copy, Debug)]
pub struct Seen(u32);

impl Direction {
    fn flag(self) -> u32 {
        match self {
            Self::Read => READABLE,
            Self::Write => WRITABLE,
        }
    }
}

impl Readiness {
    /// A new socket can nearly always be written, and trying at once saves a turn.
    pub fn new() -> Self {
        Self { state: AtomicU32::new(WRITABLE), waiters: Mutex::default() }
    }

    #[inline]
    pub fn poll(&self, direction: Direction, cx: &Context<'_>) -> Poll<io::Result<Seen>> {
        let is_ready = |state| state & (direction.flag() | LOOP_GONE) != 0;
        let mut state = self.state.load(Ordering::Acquire);
        if !is_ready(state) {
            let mut waiters = self.waiters.lock();
            // An event sets its flags before it takes this lock, so one side sees the other.
            state = self.state.load(Ordering::Acquire);
            if !is_ready(state) {
                let shed = waiters.add(direction, cx.waker());
                drop(waiters);
                shed.into_iter().for_each(Waker::wake);
                return Poll::Pending;
            }
        }
        if state & LOOP_GONE != 0 {
            return Poll::Ready(Err(io::Error::other(
                "the loop that owned this socket has shut down",
            )));
        }
        Poll::Ready(Ok(Seen(state)))
    }

    /// Says that an operation would have blocked.
    #[inline]
    pub fn clear(&self, direction: Direction, seen: Seen) {
        let clear =
            |state: u32| (state / EVENT == seen.0 / EVENT).then_some(state & !direction.flag());
        let _ = self.state.fetch_update(Ordering::AcqRel, Ordering::Acquire, clear);
    }

    /// Says that a stream moved less than it was offered, so that the next try would block.
    #[inline]
    pub fn clear_after_short(&self, direction: Direction, seen: Seen) {
        if seen.0 & IRREGULAR == 0 {
            self.clear(direction, seen);
        }
    }

    /// Takes in the `EPOLL*` flags of an event.
    #[inline]
    pub fn deliver(&self, events: i32) {
        let when = |mask: i32, flags: u32| if events & mask != 0 { flags } else { 0 };
        self.raise(
            when(libc::EPOLLIN, READABLE)
                | when(libc::EPOLLOUT, WRITABLE)
                | when(libc::EPOLLRDHUP | libc::EPOLLPRI, READABLE | IRREGULAR)
                | when(libc::EPOLLHUP | libc::EPOLLERR, READABLE | WRITABLE | IRREGULAR),
        );
    }

    /// Fails every operation, now and later, because no more events will come.
    pub fn orphan(&self) {
        self.raise(READABLE | WRITABLE | LOOP_GONE);
    }

    #[inline]
    fn raise(&self, flags: u32) {
        let raise = |state: u32| Some((state | flags).wrapping_add(EVENT));
        let _ = self.state.fetch_update(Ordering::AcqRel, Ordering::Acquire, raise);
        let mut waiters = self.waiters.lock();
        let reader = waiters.first[Direction::Read as usize].take_if(|_| flags & READABLE != 0);
        let writer = waiters.first[Direction::Write as usize].take_if(|_| flags & WRITABLE != 0);
        let more = (!waiters.more.is_empty()).then(|| std::mem::take(&mut waiters.more));
        drop(waiters);
        reader.into_iter().chain(writer).for_each(Waker::wake);
        if let Some(more) = more {
            more.into_iter().for_each(Waker::wake);
        }
    }
}

impl Waiters {
    /// Returns the wakers that made room for this one.
    #[inline]
    fn add(&mut self, direction: Direction, waker: &Waker) -> Vec<Waker> {
        let first = self.first[direction as usize].get_or_insert_with(|| waker.clone());
        if first.will_wake(waker)
            || self.more.iter().rev().take(8).any(|other| other.will_wake(waker))
        {
            return Vec::new();
        }
        let shed = if self.more.len() == MOST_WAITERS {
            std::mem::take(&mut self.more)
        } else {
            Vec::new()
        };
        self.more.push(waker.clone());
        shed
    }
}

//! epoll, and the two descriptors that interrupt its wait: one for threads and one for time.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;
use std::time::Duration;

use super::{check, once_after, own};

/// An epoll instance. Everything in it is edge-triggered, so it is added once and never modified.
#[derive(Debug)]
pub struct Epoll(OwnedFd);

/// The events that a descriptor is added for.
#[derive(Clone, Copy, Debug)]
pub enum Interest {
    Read,
    ReadWrite,
    /// Reading, on a descriptor in several instances, of which one waiting instance is woken.
    ReadExclusive,
}

/// What one wait reported.
pub struct Events(Vec<libc::epoll_event>);

impl Epoll {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call returns a new descriptor.
        unsafe { own(libc::epoll_create1(libc::EPOLL_CLOEXEC)) }.map(Self)
    }

    pub fn add(&self, fd: BorrowedFd<'_>, token: u64, interest: Interest) -> io::Result<()> {
        let more = match interest {
            Interest::Read => 0,
            Interest::ReadWrite => libc::EPOLLOUT | libc::EPOLLRDHUP | libc::EPOLLPRI,
            Interest::ReadExclusive => libc::EPOLLEXCLUSIVE,
        };
        self.control(libc::EPOLL_CTL_ADD, fd, libc::EPOLLIN | libc::EPOLLET | more, token)
    }

    pub fn remove(&self, fd: BorrowedFd<'_>) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_DEL, fd, 0, 0)
    }

    fn control(&self, op: i32, fd: BorrowedFd<'_>, events: i32, token: u64) -> io::Result<()> {
        let mut event = libc::epoll_event { events: events as u32, u64: token };
        // SAFETY: both descriptors are open, and `event` outlives the call.
        check(unsafe { libc::epoll_ctl(self.0.as_raw_fd(), op, fd.as_raw_fd(), &mut event) })?;
        Ok(())
    }

    /// Collects events, waiting for one if `block`. A signal ends the wait with none.
    pub fn wait(&self, events: &mut Events, block: bool) {
        let (buffer, room) = (events.0.as_mut_ptr(), events.0.capacity() as i32);
        // SAFETY: the kernel writes at most `room` events, which the buffer has capacity for.
        let result =
            unsafe { libc::epoll_wait(self.0.as_raw_fd(), buffer, room, -i32::from(block)) };
        let count = match check(result) {
            Ok(count) => count as usize,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
            Err(error) => panic!("epoll_wait failed, so other code closed our descriptor: {error}"),
        };
        // SAFETY: the kernel has written `count` events.
        unsafe { events.0.set_len(count) };
    }
}

impl Events {
    pub fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity))
    }

    /// Each event's token and `EPOLL*` flags.
    pub fn iter(&self) -> impl Iterator<Item = (u64, i32)> {
        self.0.iter().map(|event| (event.u64, event.events as i32))
    }
}

/// An eventfd. Each write is a new edge, so it is never read.
#[derive(Debug)]
pub struct EventFd(OwnedFd);

impl EventFd {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call returns a new descriptor.
        unsafe { own(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK)) }.map(Self)
    }

    pub fn notify(&self) {
        // SAFETY: the descriptor is open. The write fails only after 2^64 others.
        unsafe { libc::eventfd_write(self.0.as_raw_fd(), 1) };
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A timerfd. Unlike a timeout on the wait, it counts nanoseconds and stays armed across waits.
#[derive(Debug)]
pub struct TimerFd(OwnedFd);

impl TimerFd {
    pub fn new() -> io::Result<Self> {
        let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
        // SAFETY: the call returns a new descriptor.
        unsafe { own(libc::timerfd_create(libc::CLOCK_MONOTONIC, flags)) }.map(Self)
    }

    pub fn fire_after(&self, delay: Duration) {
        let setting = once_after(delay.max(Duration::from_nanos(1)));
        // SAFETY: the descriptor is open and the setting is valid, so the call cannot fail.
        unsafe { libc::timerfd_settime(self.0.as_raw_fd(), 0, &setting, ptr::null_mut()) };
    }
}

impl AsFd for TimerFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

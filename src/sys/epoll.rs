//! epoll, and the two descriptors that end its wait: an eventfd for other threads, and a timerfd.

#![cfg_attr(not(feature = "runtime"), allow(dead_code, reason = "the watch needs only a part"))]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use super::check;

/// An epoll instance. Everything in it is edge-triggered, so it is added once and never modified.
#[derive(Debug)]
pub struct Epoll(OwnedFd);

/// The events that a descriptor is added for.
#[derive(Clone, Copy, Debug)]
pub enum Interest {
    Read,
    ReadWrite,
    /// Reading, for a descriptor that is in several instances. An event wakes only one of them.
    ReadExclusive,
}

/// What one wait reported.
pub struct Events(Vec<libc::epoll_event>);

impl Epoll {
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(CreateFlags::CLOEXEC)?))
    }

    pub fn add(&self, fd: BorrowedFd<'_>, token: u64, interest: Interest) -> io::Result<()> {
        let more = match interest {
            Interest::Read => EventFlags::empty(),
            Interest::ReadWrite => EventFlags::OUT | EventFlags::RDHUP | EventFlags::PRI,
            Interest::ReadExclusive => EventFlags::EXCLUSIVE,
        };
        let flags = EventFlags::IN | EventFlags::ET | more;
        Ok(epoll::add(&self.0, fd, EventData::new_u64(token), flags)?)
    }

    pub fn remove(&self, fd: BorrowedFd<'_>) -> io::Result<()> {
        Ok(epoll::delete(&self.0, fd)?)
    }

    /// Collects events, waiting for one if `block`. A signal or a stop ends the wait with none.
    /// Returns whether there are any.
    pub fn wait(&self, events: &mut Events, block: bool) -> bool {
        // rustix would call `epoll_pwait`, and thread dumps show an idle loop in `epoll_wait`.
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
        count > 0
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

/// An eventfd. Each write raises a new edge-triggered event, so it never needs to be read.
#[derive(Debug)]
pub struct EventFd(OwnedFd);

impl EventFd {
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    /// Raises an event. This is safe in a signal handler.
    pub fn notify(&self) {
        // The write fails only after 2^64 others.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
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
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        Ok(Self(timerfd_create(TimerfdClockId::Monotonic, flags)?))
    }

    /// Arms the timer to fire once, in place of any earlier setting.
    pub fn fire_after(&self, delay: Duration) {
        self.set(delay.max(Duration::from_nanos(1)));
    }

    pub fn disarm(&self) {
        self.set(Duration::ZERO);
    }

    /// Waits until the timer fires, or for `timeout`.
    pub fn wait(&self, timeout: Duration) {
        // The call is refused if the limit on descriptors is zero, and the caller must not spin then.
        if poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&timespec(timeout))).is_err() {
            std::thread::sleep(timeout.min(Duration::from_millis(250)));
        }
        let _ = rustix::io::read(&self.0, &mut [0u8; 8]);
    }

    fn set(&self, delay: Duration) {
        let setting = Itimerspec { it_interval: Timespec::default(), it_value: timespec(delay) };
        // The descriptor is open and the setting is valid, so the call cannot fail.
        let _ = timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &setting);
    }
}

fn timespec(time: Duration) -> Timespec {
    Timespec::try_from(time).unwrap_or(Timespec { tv_sec: i64::MAX, tv_nsec: 0 })
}

impl AsFd for TimerFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

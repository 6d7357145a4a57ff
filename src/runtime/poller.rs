//! A loop's epoll set. It waits for events, and records each in its descriptor's `Readiness`.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use slab::Slab;

use super::readiness::Readiness;
use super::remote::TaskAddress;
use super::tasks::Tasks;
use super::time::Deadline;
use crate::sys::epoll::{Epoll, EventFd, Events, Interest, TimerFd};

const EVENTS_PER_TURN: usize = 1024;
/// The tokens of the loop's own descriptors. No slot matches them.
const NOTIFIER: u64 = u64::MAX;
const TIMER: u64 = u64::MAX - 1;

/// The descriptors that a loop waits on. They are opened before its thread starts, so that `build`
/// can return the error if that fails.
pub struct PollFds {
    pub epoll: Epoll,
    timer: TimerFd,
}

impl PollFds {
    pub fn new(notifier: &EventFd) -> io::Result<Self> {
        let fds = Self { epoll: Epoll::new()?, timer: TimerFd::new()? };
        fds.epoll.add(notifier.as_fd(), NOTIFIER, Interest::Read)?;
        fds.epoll.add(fds.timer.as_fd(), TIMER, Interest::Read)?;
        Ok(fds)
    }
}

pub struct Poller {
    fds: Arc<PollFds>,
    events: RefCell<Events>,
    /// Each source's epoll token and readiness. A token holds the slot and a serial number, so that
    /// a source that reuses a slot gets none of the previous one's events.
    sources: RefCell<Slab<(u64, Arc<Readiness>)>>,
    serial: Cell<u32>,
    armed_for: Cell<Option<Deadline>>,
}

impl Poller {
    pub fn new(fds: Arc<PollFds>) -> Self {
        Self {
            fds,
            events: RefCell::new(Events::with_capacity(EVENTS_PER_TURN)),
            sources: RefCell::default(),
            serial: Cell::new(0),
            armed_for: Cell::new(None),
        }
    }

    pub fn add(
        &self,
        fd: BorrowedFd<'_>,
        interest: Interest,
        readiness: Arc<Readiness>,
    ) -> io::Result<u32> {
        let mut sources = self.sources.borrow_mut();
        let entry = sources.vacant_entry();
        let slot = entry.key() as u32;
        let token = u64::from(self.serial.replace(self.serial.get().wrapping_add(1))) << 32
            | u64::from(slot);
        self.fds.epoll.add(fd, token, interest)?;
        entry.insert((token, readiness));
        Ok(slot)
    }

    pub fn release(&self, slot: u32) {
        let _dropped_outside_the_borrow = self.sources.borrow_mut().try_remove(slot as usize);
    }

    /// Makes sure that a wait ends by `deadline`. A timer that is set too early is left alone: one
    /// needless wake-up costs less than a system call each time that a timeout is cancelled.
    pub fn wake_by(&self, deadline: Deadline) {
        if self.armed_for.get().is_none_or(|armed_for| deadline < armed_for) {
            self.fds.timer.fire_after(deadline.since(Deadline::now()));
            self.armed_for.set(Some(deadline));
        }
    }

    #[inline]
    pub fn wait(&self, block: bool) {
        // A loop that was only interrupted is still idle, and must not seem to have had work.
        while !self.fds.epoll.wait(&mut self.events.borrow_mut(), block) && block {}
    }

    /// Wakes the tasks that the last wait's events are for.
    #[inline]
    pub fn deliver(&self, tasks: &RefCell<Tasks>) {
        for (token, events) in self.events.borrow().iter() {
            if token == TIMER {
                self.armed_for.set(None);
            }
            let sources = self.sources.borrow();
            let source = sources.get(token as u32 as usize).filter(|source| source.0 == token);
            if let Some((_, readiness)) = source
                && readiness.deliver(events, |task| _ = tasks.borrow_mut().wake(TaskAddress(task)))
            {
                // A foreign waker may drop a socket, which borrows the table again.
                let readiness = readiness.clone();
                drop(sources);
                readiness.wake_foreign(events);
            }
        }
    }

    /// Fails the sockets that outlive the loop.
    pub fn close(&self) {
        self.sources.take().drain().for_each(|(_, readiness)| readiness.mark_loop_gone());
    }
}

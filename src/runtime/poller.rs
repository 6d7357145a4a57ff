//! A loop's epoll set: waits for events and hands them to the descriptors' readiness.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use slab::Slab;

use super::readiness::Readiness;
use super::shared::Address;
use super::tasks::Tasks;
use super::time::Deadline;
use crate::sys::epoll::{Epoll, EventFd, Events, Interest, TimerFd};

const EVENTS_PER_TURN: usize = 1024;
/// The tokens of the loop's own descriptors. No slot matches them.
const ALARM: u64 = u64::MAX;
const TIMER: u64 = u64::MAX - 1;

/// The descriptors that a loop waits with, opened before its thread starts so that failure is an
/// error of `build`.
pub struct Waiter {
    pub epoll: Epoll,
    timer: TimerFd,
}

impl Waiter {
    pub fn new(alarm: &EventFd) -> io::Result<Self> {
        let waiter = Self { epoll: Epoll::new()?, timer: TimerFd::new()? };
        waiter.epoll.add(alarm.as_fd(), ALARM, Interest::Read)?;
        waiter.epoll.add(waiter.timer.as_fd(), TIMER, Interest::Read)?;
        Ok(waiter)
    }
}

pub struct Poller {
    waiter: Arc<Waiter>,
    events: RefCell<Events>,
    /// Each with its token: the slot and a serial, so that a slot's next tenant gets no stale event.
    sources: RefCell<Slab<(u64, Arc<Readiness>)>>,
    serial: Cell<u32>,
    armed_for: Cell<Option<Deadline>>,
}

impl Poller {
    pub fn new(waiter: Arc<Waiter>) -> Self {
        Self {
            waiter,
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
        self.waiter.epoll.add(fd, token, interest)?;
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
            self.waiter.timer.fire_after(deadline.since(Deadline::now()));
            self.armed_for.set(Some(deadline));
        }
    }

    #[inline]
    pub fn wait(&self, block: bool) {
        self.waiter.epoll.wait(&mut self.events.borrow_mut(), block);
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
                && readiness.deliver(events, |task| _ = tasks.borrow_mut().wake(Address(task)))
            {
                // A stranger's waker may drop a socket, so the table is not borrowed meanwhile.
                let readiness = readiness.clone();
                drop(sources);
                readiness.wake_strangers(events);
            }
        }
    }

    /// Fails the sockets that outlive the loop.
    pub fn close(&self) {
        self.sources.take().drain().for_each(|(_, readiness)| readiness.orphan());
    }
}

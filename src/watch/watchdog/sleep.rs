//! What the watchdog sleeps on: its own deadline, a call from another thread, and the loops' timers.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use crate::heartbeat::timer::WatchdogTimer;
use crate::sys::clock::Stamp;
use crate::sys::epoll::{Epoll, EventFd, Events, Interest, TimerFd};
use crate::sys::procfs::ThreadFiles;
use crate::sys::stops::StopClock;
use crate::sys::usage::Usage;
use crate::watch::sampler::WatchdogClocks;

pub struct WakeSources {
    pub notifier: Arc<EventFd>,
    deadline: TimerFd,
    /// The first set holds those two, and the second also holds the loops' timers.
    sets: [Epoll; 2],
    events: Events,
}

impl WakeSources {
    pub fn new() -> io::Result<Self> {
        let (notifier, deadline) = (Arc::new(EventFd::new()?), TimerFd::new()?);
        let sets = [Epoll::new()?, Epoll::new()?];
        for set in &sets {
            set.add(notifier.as_fd(), 0, Interest::Read)?;
            set.add(deadline.as_fd(), 0, Interest::Read)?;
        }
        Ok(Self { notifier, deadline, sets, events: Events::with_capacity(256) })
    }

    /// Returns whether the timer can now wake the watchdog.
    pub fn add(&self, timer: &WatchdogTimer) -> bool {
        self.sets[1].add(timer.fd.as_fd(), 0, Interest::Read).is_ok()
    }

    /// A stop of the process also ends the wait, once the process has been continued.
    pub fn wait(&mut self, deadline: Option<Stamp>, for_loop_timers: bool) {
        match deadline {
            Some(deadline) => self.deadline.fire_after((deadline - Stamp::now()).duration()),
            None => self.deadline.disarm(),
        }
        self.sets[usize::from(for_loop_timers)].wait(&mut self.events, true);
    }
}

/// The watchdog's own files, and the process's stops.
impl WatchdogClocks for (ThreadFiles, StopClock) {
    fn usage(&mut self, last: &Usage) -> Usage {
        last.read_again(&self.0)
    }

    fn since_new_stop(&mut self) -> Option<Duration> {
        self.1.since_new_stop()
    }
}

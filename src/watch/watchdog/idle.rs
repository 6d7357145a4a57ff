//! Threads that stay idle, kept so that a round reads only one cache line of each.
//!
//! A server with a thread for each connection has thousands, and a full visit to them all would take
//! half of a core.

use std::sync::Arc;

use super::monitor::Monitor;
use crate::heartbeat::WatchGroup;
use crate::heartbeat::timer::overdue_after;
use crate::sys::clock::Stamp;
use crate::watch::detector::IdleMark;

#[derive(Default)]
pub struct IdleThreads(Vec<IdleThread>);

struct IdleThread {
    mark: IdleMark,
    watch_group: Arc<WatchGroup>,
    is_loop: bool,
    monitor: Monitor,
}

impl IdleThreads {
    pub fn add(&mut self, monitor: Monitor, mark: IdleMark) {
        let watch_group = monitor.detector.identity().watch_group.clone();
        self.0.push(IdleThread { mark, watch_group, is_loop: monitor.is_loop(), monitor });
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn reserve(&mut self, more: usize) {
        self.0.reserve(more);
    }

    pub fn take_changed(&mut self) -> impl Iterator<Item = Monitor> {
        self.0.extract_if(.., |it| it.mark.has_changed()).map(|it| it.monitor)
    }

    /// Whether every loop among them is still idle.
    pub fn may_park(&self) -> bool {
        !self.0.iter().any(|it| it.is_loop && it.mark.has_changed())
    }

    /// The soonest that a loop, and a pool's thread, could become overdue if it woke at `now`.
    pub fn next_visits(&self, now: Stamp) -> [Option<Stamp>; 2] {
        [true, false].map(|is_loop| {
            let of_kind = self.0.iter().filter(|it| it.is_loop == is_loop);
            of_kind.map(|it| it.watch_group.threshold()).min().map(|it| now + overdue_after(it))
        })
    }
}

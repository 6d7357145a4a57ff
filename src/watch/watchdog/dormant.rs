//! Threads that stay idle, kept so that a round reads only one cache line of each.
//!
//! A server with a thread for each connection has thousands, and a full visit to them all would take
//! half of a core.

use std::sync::Arc;

use super::watched::{Watched, overdue_after};
use crate::heartbeat::{Heartbeat, Mark, WatchGroup};
use crate::sys::clock::Stamp;

#[derive(Default)]
pub struct Dormant(Vec<Sleeper>);

struct Sleeper {
    heartbeat: Arc<Heartbeat>,
    mark: Mark,
    watch_group: Arc<WatchGroup>,
    is_loop: bool,
    watched: Box<Watched>,
}

impl Sleeper {
    fn has_stirred(&self) -> bool {
        self.heartbeat.mark() != self.mark
    }
}

impl Dormant {
    /// `mark` was taken before the visit that found the thread to need no other.
    pub fn add(&mut self, watched: Watched, mark: Mark) {
        let heartbeat = watched.heartbeat.clone();
        let (watch_group, is_loop) =
            (heartbeat.watch_group.clone(), heartbeat.role.loop_number().is_some());
        self.0.push(Sleeper { heartbeat, mark, watch_group, is_loop, watched: Box::new(watched) });
    }

    pub fn take_stirred(&mut self) -> impl Iterator<Item = Watched> {
        self.0.extract_if(.., |it| it.has_stirred()).map(|it| *it.watched)
    }

    pub fn has_a_loop_stirred(&self) -> bool {
        self.0.iter().any(|it| it.is_loop && it.has_stirred())
    }

    /// The soonest that a loop, and a worker, could become overdue if it woke at `now`.
    pub fn next_visits(&self, now: Stamp) -> [Option<Stamp>; 2] {
        [true, false].map(|is_loop| {
            let of_kind = self.0.iter().filter(|it| it.is_loop == is_loop);
            of_kind.map(|it| it.watch_group.threshold()).min().map(|it| now + overdue_after(it))
        })
    }
}

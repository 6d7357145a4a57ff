//! What is known of every thread of the process, kept from one search to the next.
//!
//! A thread whose CPU clock stands still has not moved, and reading that clock takes under a
//! microsecond. So hundreds of idle threads are read in full only once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::lock::Lock;
use super::mention::Pointers;
use super::suspect::Place;
use crate::sys::procfs::Blocked;
use crate::sys::thread::{OUR_PREFIX, Tid};
use crate::target::{Target, Thread};

/// How many threads are known. With their pointers, that is at most 16 MiB.
const MAX_THREADS: usize = 2048;
/// The threads of the watch that run the application's code, and so may hold its locks.
const APPLICATION_JOBS: [&str; 4] = ["callbacks", "gather", "subscriber", "log-lock"];

/// A thread at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Glance {
    pub cpu: Duration,
    /// This is None if the thread is runnable.
    pub position: Option<Blocked>,
    pub lock: Option<Lock>,
}

impl Glance {
    /// Returns None once the thread has exited.
    pub fn again(self, target: &dyn Target, thread: &dyn Thread) -> Option<Self> {
        let before = thread.cpu_time().ok()?;
        if before == self.cpu && self.position.is_some() {
            return Some(self);
        }
        let (position, cpu) = (thread.blocked().ok().flatten(), thread.cpu_time().ok()?);
        let position = position.filter(|_| cpu == before);
        Some(Self { cpu, position, lock: position.and_then(|it| Lock::of(target, &it)) })
    }

    pub fn waits_for(&self, lock: &Lock) -> bool {
        self.lock.is_some_and(|it| it.address == lock.address)
    }
}

pub struct KnownThread {
    pub thread: Arc<dyn Thread>,
    pub glance: Glance,
    /// Whether it ran between the last two counts.
    pub is_active: bool,
    /// What was on its stack at the glance.
    pub pointers: Pointers,
    /// Its last blocked stack, with the CPU time at which that was taken.
    pub place: Option<(Duration, Place)>,
    name: Option<String>,
}

impl KnownThread {
    pub fn name(&mut self) -> &str {
        self.name.get_or_insert_with(|| self.thread.name().unwrap_or_default())
    }

    /// Whether it is known to be a thread of the watch that holds none of the application's locks.
    pub fn is_ours(&self) -> bool {
        let job = self.name.as_deref().and_then(|name| name.strip_prefix(OUR_PREFIX));
        job.is_some_and(|job| !APPLICATION_JOBS.contains(&job))
    }
}

#[derive(Default)]
pub struct Census {
    pub threads: HashMap<Tid, KnownThread>,
    /// False if the threads could not be listed, or were too many.
    pub is_whole: bool,
}

impl Census {
    pub fn count(&mut self, target: &dyn Target) {
        let tids = target.thread_ids().unwrap_or_default();
        self.is_whole = (1..=MAX_THREADS).contains(&tids.len());
        let mut earlier = std::mem::replace(&mut self.threads, HashMap::with_capacity(tids.len()));
        for tid in tids.into_iter().take(MAX_THREADS) {
            let mut known = earlier.remove(&tid).unwrap_or_else(|| KnownThread {
                thread: target.thread(tid),
                glance: Glance::default(),
                is_active: false,
                pointers: Pointers::default(),
                place: None,
                name: None,
            });
            if !known.is_ours() {
                let Some(glance) = known.glance.again(target, &*known.thread) else { continue };
                let before = std::mem::replace(&mut known.glance, glance);
                known.is_active = before.cpu != glance.cpu && !before.cpu.is_zero();
                if (before.cpu, before.position) != (glance.cpu, glance.position) {
                    let pointers = glance.position.map(|it| Pointers::read(target, it.sp));
                    known.pointers = pointers.unwrap_or_default();
                }
                // A new thread names itself as it starts, which may have been after it was asked.
                known.name.take_if(|_| known.is_active);
            }
            self.threads.insert(tid, known);
        }
    }
}

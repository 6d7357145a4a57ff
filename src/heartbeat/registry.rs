//! The process's watched heartbeats, where the watchdog finds them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;

use super::waker::WATCHDOG;
use super::{Heartbeat, Role, WatchGroup};

/// How many threads can be watched at once. One more runs unwatched.
pub const MAX_THREADS: usize = 16_384;

/// A heartbeat's place in the order of registration. The default comes before them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Serial(u64);

struct Registry {
    heartbeats: BTreeMap<Serial, Arc<Heartbeat>>,
    last_serial: Serial,
    next_number: usize,
    free_numbers: BTreeSet<usize>,
}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    heartbeats: BTreeMap::new(),
    last_serial: Serial(0),
    next_number: 0,
    free_numbers: BTreeSet::new(),
});

/// A heartbeat that is watched until this is dropped.
#[derive(Debug)]
pub struct Registered(Arc<Heartbeat>);

/// Registers a loop under the lowest free number. Returns None if too many threads are watched.
pub fn add_loop(watch_group: &Arc<WatchGroup>) -> Option<Registered> {
    add(|registry| Heartbeat::new(registry.next_loop(), watch_group.clone()))
}

/// As [`add_loop`], for a worker of another scheduler than ours.
#[cfg(feature = "tokio")]
pub fn add_foreign_loop(
    watch_group: &Arc<WatchGroup>,
    scheduler: Box<dyn super::scheduler::Scheduler>,
) -> Option<Registered> {
    add(|registry| {
        Heartbeat::new(registry.next_loop(), watch_group.clone()).scheduled_by(scheduler)
    })
}

/// Registers a thread of the named pool. Returns None if too many threads are watched.
pub fn add_worker(watch_group: &Arc<WatchGroup>, pool: Arc<str>) -> Option<Registered> {
    add(|_| Heartbeat::new(Role::Worker(pool), watch_group.clone()))
}

fn add(make: impl FnOnce(&mut Registry) -> Heartbeat) -> Option<Registered> {
    let mut registry = REGISTRY.lock();
    if registry.heartbeats.len() >= MAX_THREADS {
        return None;
    }
    registry.last_serial.0 += 1;
    let serial = registry.last_serial;
    let heartbeat = Arc::new(Heartbeat { serial, ..make(&mut registry) });
    registry.heartbeats.insert(serial, heartbeat.clone());
    drop(registry);
    WATCHDOG.wake();
    Some(Registered(heartbeat))
}

impl Registry {
    fn next_loop(&mut self) -> Role {
        Role::Loop(self.free_numbers.pop_first().unwrap_or_else(|| {
            self.next_number += 1;
            self.next_number - 1
        }))
    }
}

/// The heartbeats registered after `seen`, oldest first. `seen` is moved past them.
pub fn added_since(seen: &mut Serial) -> Vec<Arc<Heartbeat>> {
    let registry = REGISTRY.lock();
    let first = Serial(std::mem::replace(seen, registry.last_serial).0 + 1);
    registry.heartbeats.range(first..).map(|(_, heartbeat)| heartbeat.clone()).collect()
}

/// Every heartbeat, oldest first.
pub fn all() -> Vec<Arc<Heartbeat>> {
    added_since(&mut Serial::default())
}

/// Forgets a retired heartbeat.
pub fn remove(serial: Serial) {
    let _dropped_outside_the_lock = REGISTRY.lock().heartbeats.remove(&serial);
}

impl Deref for Registered {
    type Target = Arc<Heartbeat>;

    fn deref(&self) -> &Arc<Heartbeat> {
        &self.0
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        self.0.retire();
        if let Role::Loop(number) = self.0.role {
            REGISTRY.lock().free_numbers.insert(number);
        }
        // A watchdog removes the heartbeat itself, once it has read the last stalls.
        if WATCHDOG.is_running() { WATCHDOG.wake() } else { remove(self.0.serial) }
    }
}

//! The process's watched heartbeats, where the watchdog finds them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::bell::BELL;
use super::{Heartbeat, Role, WatchGroup};

/// Threads watched at once. One more runs unwatched.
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

/// Registers a loop under the lowest free number. None if too many threads are watched.
pub fn add_loop(watch_group: &Arc<WatchGroup>) -> Option<Registered> {
    add(watch_group, |registry| {
        Role::Loop(registry.free_numbers.pop_first().unwrap_or_else(|| {
            registry.next_number += 1;
            registry.next_number - 1
        }))
    })
}

/// Registers a thread of the named pool. None if too many threads are watched.
pub fn add_worker(watch_group: &Arc<WatchGroup>, pool: Arc<str>) -> Option<Registered> {
    add(watch_group, |_| Role::Worker(pool))
}

fn add(
    watch_group: &Arc<WatchGroup>,
    role: impl FnOnce(&mut Registry) -> Role,
) -> Option<Registered> {
    let mut registry = REGISTRY.lock();
    if registry.heartbeats.len() >= MAX_THREADS {
        return None;
    }
    registry.last_serial.0 += 1;
    let serial = registry.last_serial;
    let heartbeat =
        Arc::new(Heartbeat { serial, ..Heartbeat::new(role(&mut registry), watch_group.clone()) });
    registry.heartbeats.insert(serial, heartbeat.clone());
    drop(registry);
    BELL.ring();
    Some(Registered(heartbeat))
}

/// The heartbeats registered after `seen`, oldest first. It is moved past them.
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
pub fn remove(heartbeat: &Arc<Heartbeat>) {
    REGISTRY.lock().heartbeats.remove(&heartbeat.serial);
}

impl Deref for Registered {
    type Target = Arc<Heartbeat>;

    fn deref(&self) -> &Arc<Heartbeat> {
        &self.0
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        self.0.retired.store(true, Ordering::Release);
        if let Role::Loop(number) = self.0.role {
            REGISTRY.lock().free_numbers.insert(number);
        }
        // A watchdog removes the heartbeat itself, once it has read the last stalls.
        if BELL.has_listener() { BELL.ring() } else { remove(&self.0) }
    }
}

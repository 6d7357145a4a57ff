//! What the watch's threads and its readers share.

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use parking_lot::Mutex;

use super::capture::Sources;
use super::loops::{Counters, LoopHistory};
use super::record::Stall;
use super::store::Store;
use super::symbols::Symbolizer;
use crate::heartbeat::WatchGroup;
use crate::sys::clock::Stamp;

/// Something that wants to hear of a watch_group's stalls. It is called on the analyst's thread, which it
/// must not hold up.
pub trait Listener: Send + Sync {
    fn hear(&self, event: &Event);

    /// Hears of stalls that were counted and could not be described.
    fn hear_of_unrecorded(&self, _count: u64) {}

    /// Drops `flush` once all that it has heard is dealt with.
    fn flush(&self, _flush: Flush) {}
}

/// A stall, or news of one.
pub struct Event {
    pub stall: Arc<Stall>,
    pub is_new: bool,
    /// How many stalls its site has had, and their total seconds.
    pub site_totals: Option<(u64, f64)>,
}

/// How one watch_group's stalls are treated.
pub struct Policy {
    /// A dispatch this long is a hang.
    pub hang_after: Duration,
    pub listeners: Vec<Arc<dyn Listener>>,
}

/// Travels behind the stalls found so far. Its waiter goes on once every clone is dropped.
#[derive(Clone)]
pub struct Flush {
    pub(super) _waiter: mpsc::Sender<()>,
    pub(super) reaches_listeners: bool,
}

/// Counted stalls that will never have a record of their own.
#[derive(Default)]
pub struct Unrecorded {
    pub count: u64,
    /// Stalls whose end was dropped, and which are on record as ongoing.
    pub ended: Vec<u64>,
}

impl Unrecorded {
    /// Notes a stall whose end was dropped. `was_sent` says that its start was not.
    pub fn note(&mut self, stall: &Stall, was_sent: bool) {
        if was_sent {
            self.ended.push(stall.id);
        } else {
            self.count += u64::from(stall.is_counted());
        }
    }
}

pub struct Shared {
    pub started: Stamp,
    pub sources: Sources,
    pub counters: Counters,
    pub loops: LoopHistory,
    pub store: Mutex<Store>,
    pub symbolizer: Mutex<Symbolizer>,
    /// The symbolizer has it too, but can be busy for long.
    pub own_code: Mutex<Vec<String>>,
    pub policies: Mutex<Vec<(Weak<WatchGroup>, Arc<Policy>)>>,
    pub unrecorded: Mutex<Unrecorded>,
    pub flushes: Mutex<Vec<Flush>>,
    /// When the watchdog should next wake, or when it woke if it is in the middle of a round.
    pub due: AtomicU64,
    pub stopping: AtomicBool,
}

impl Shared {
    pub fn policy_of(&self, watch_group: &Arc<WatchGroup>) -> Option<Arc<Policy>> {
        self.policies
            .lock()
            .iter()
            .find(|entry| entry.0.as_ptr() == Arc::as_ptr(watch_group))
            .map(|entry| entry.1.clone())
    }
}

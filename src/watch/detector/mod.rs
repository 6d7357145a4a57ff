//! Stage 1: says of a thread whether it is idle or busy, since when, and in what.
//!
//! This is the only stage that reads heartbeats. [`heartbeat`] serves a thread that marks its own
//! dispatches, and [`scheduler`] a worker of a scheduler such as tokio, which does not. A dispatch
//! whose activity is [`UNNAMED`](crate::heartbeat::Activity::UNNAMED) may be many short polls.

mod delays;
mod heartbeat;
mod reading;
mod scheduler;
mod turns;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

pub use heartbeat::IdleMark;
pub use reading::{Reading, RunStatus};

use crate::heartbeat::lag::LagTotals;
use crate::heartbeat::reading::KEPT_READINGS;
use crate::heartbeat::registry::{self, Serial};
use crate::heartbeat::scheduler::Scheduler;
use crate::heartbeat::timer::WatchdogTimer;
use crate::heartbeat::{Beat, Heartbeat, RING_SIZE, Role, StallInterval, WatchGroup};
use crate::sys::clock::{Stamp, Ticks};
use crate::target::Thread;
use heartbeat::HeartbeatDetector;
use scheduler::SchedulerDetector;

/// Follows one thread. Only the watchdog calls the methods that change it.
pub trait Detector: Send + Sync {
    fn identity(&self) -> &Identity;

    /// Catches up with the thread. It adds to `findings` every stall that ended before the beat
    /// that it returns, and no other. It allocates nothing.
    fn poll(&self, findings: &mut Findings) -> State;

    /// Does what a poll has left until the thread has been sampled.
    fn end_visit(&self) {}

    /// Notes what a later poll could no longer see. The standby thread calls this, so it neither
    /// allocates nor waits.
    fn stand_in(&self) {}

    /// What the thread is doing now, for a reader such as a scrape.
    fn state(&self) -> State;

    /// The thread's lag up to `now`, unless it cannot be read just now.
    fn lag(&self, now: Stamp) -> Option<LagTotals>;

    /// How long the thread has been in dispatches up to `now`, unless it cannot be read just now.
    fn busy(&self, now: Stamp) -> Option<Ticks>;

    /// Adds the lag of work that waited for all this time while the thread seemed idle.
    fn add_lag(&self, start: Stamp, end: Stamp);

    /// How often the thread has stopped being idle, as far as is known.
    fn wakes(&self) -> u64;

    /// The thread that does the work, once there is one.
    fn binding(&self) -> Option<Binding>;

    /// The timer that the thread pushes back while it is healthy, if it has one.
    fn timer(&self) -> Option<&WatchdogTimer>;

    /// A cheap test of whether the thread has left this idle beat. It is None if only a poll can tell.
    fn idle_mark(&self, _beat: Beat) -> Option<IdleMark> {
        None
    }

    /// The scheduler, if the thread may stop working for it without saying so.
    fn scheduler(&self) -> Option<&dyn Scheduler> {
        None
    }

    /// Treats the thread as idle for the rest of the dispatch that began at `start`.
    fn dismiss(&self, _start: Stamp) {}
}

/// Tells watched threads apart, in the order in which they were found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DetectorId(u64);

/// What never changes of a watched thread.
pub struct Identity {
    pub id: DetectorId,
    serial: Serial,
    pub role: Role,
    pub watch_group: Arc<WatchGroup>,
    pub created: Stamp,
}

/// The kernel's thread behind a detector.
pub struct Binding {
    pub thread: Arc<dyn Thread>,
    /// Stack frames above this address belong to the loop's caller.
    pub stack_floor: u64,
    /// False while the thread does other things than this loop.
    pub is_entered: bool,
}

/// A thread at one moment.
#[derive(Clone, Copy, Debug)]
pub struct State {
    pub beat: Beat,
    /// The backlog that keeps work waiting past the threshold, as far as it has gone.
    pub backlog: Option<StallInterval>,
    /// Whether the thread can start work without waking the watchdog.
    pub needs_polling: bool,
    /// Whether the thread is no longer to be watched, and has ended its last dispatch.
    pub is_retired: bool,
}

/// What polls have found since the last visit. Each list has its oldest first.
#[derive(Debug)]
pub struct Findings {
    /// The stalls that have ended.
    pub stalls: Vec<StallInterval>,
    /// How many more there were, of which nothing else is known.
    pub lost: u64,
    pub readings: Vec<Reading>,
}

impl Default for Findings {
    /// There is room for all that two polls can find.
    fn default() -> Self {
        let [stalls, readings] = [RING_SIZE, KEPT_READINGS].map(|size| 2 * size as usize + 64);
        Self { stalls: Vec::with_capacity(stalls), lost: 0, readings: Vec::with_capacity(readings) }
    }
}

impl Findings {
    pub fn has_stalls(&self) -> bool {
        !self.stalls.is_empty() || self.lost > 0
    }

    pub fn clear(&mut self) {
        self.stalls.clear();
        self.readings.clear();
        self.lost = 0;
    }
}

/// The right detector for a heartbeat. The first `reported` stalls in its ring are passed over.
pub fn of_heartbeat(id: DetectorId, heartbeat: Arc<Heartbeat>, reported: u64) -> Arc<dyn Detector> {
    for_its_scheduler(HeartbeatDetector::new(id, heartbeat, reported))
}

/// As [`of_heartbeat`], with `thread` in place of the one that has claimed the heartbeat.
#[cfg(test)]
pub fn of_simulated(
    id: DetectorId,
    heartbeat: Arc<Heartbeat>,
    thread: Arc<dyn Thread>,
) -> Arc<dyn Detector> {
    let mut detector = HeartbeatDetector::new(id, heartbeat, 0);
    detector.thread = Box::new(move |_| Some(thread.clone()));
    for_its_scheduler(detector)
}

fn for_its_scheduler(detector: HeartbeatDetector) -> Arc<dyn Detector> {
    match detector.heartbeat.foreign() {
        Some(_) => Arc::new(SchedulerDetector::new(detector)),
        None => Arc::new(detector),
    }
}

/// The detectors of all watched threads.
#[derive(Default)]
pub struct Detectors {
    list: Mutex<List>,
    /// The newest heartbeat that was taken from the registry, if the registry is followed.
    newest_registered: Option<Mutex<Serial>>,
}

#[derive(Default)]
struct List {
    all: BTreeMap<DetectorId, Arc<dyn Detector>>,
    last_id: DetectorId,
}

impl Detectors {
    /// Follows this process's registered threads. A pool's thread may have served under an earlier
    /// watch, which has reported its jobs so far.
    pub fn of_registry() -> Self {
        let (detectors, mut newest) = (Self::default(), Serial::default());
        for heartbeat in registry::added_since(&mut newest) {
            detectors.add(|id| of_heartbeat(id, heartbeat.clone(), heartbeat.finished()));
        }
        Self { newest_registered: Some(newest.into()), ..detectors }
    }

    pub fn add(&self, make: impl FnOnce(DetectorId) -> Arc<dyn Detector>) {
        let List { all, last_id } = &mut *self.list.lock();
        last_id.0 += 1;
        all.insert(*last_id, make(*last_id));
    }

    /// The detectors added after `seen`, oldest first. `seen` is moved past them.
    pub fn added_since(&self, seen: &mut DetectorId) -> Vec<Arc<dyn Detector>> {
        if let Some(mut newest) = self.newest_registered.as_ref().map(Mutex::lock) {
            for heartbeat in registry::added_since(&mut newest) {
                self.add(|id| of_heartbeat(id, heartbeat, 0));
            }
        }
        let List { all, last_id } = &*self.list.lock();
        let first = DetectorId(std::mem::replace(seen, *last_id).0 + 1);
        all.range(first..).map(|(_, detector)| detector.clone()).collect()
    }

    pub fn all(&self) -> Vec<Arc<dyn Detector>> {
        self.added_since(&mut DetectorId::default())
    }

    pub fn remove(&self, id: DetectorId) {
        let removed = self.list.lock().all.remove(&id);
        removed.inspect(|detector| registry::remove(detector.identity().serial));
    }
}

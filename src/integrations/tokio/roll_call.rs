//! Gets a task onto the workers whose threads are not known yet.
//!
//! tokio cannot send a task to one worker, and the first to wake would take them all. So each task
//! of a roll call holds its thread, and the rest are left for the others. It holds it only for
//! workers that are sure to come, and never for one that is stuck.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::runtime::{WatchedRuntime, publish};
use crate::heartbeat::Activity;

/// How long `attach` waits for the workers, and the most that a roll call waits for one to wake.
const TIMEOUT: Duration = Duration::from_millis(250);
/// A busy worker looks for tasks from outside about five times in this long.
const BUSY_WAIT: Duration = Duration::from_millis(1);
/// How often `attach` repeats the roll call.
const REPEAT_GAP: Duration = Duration::from_millis(5);

/// What tokio's counters say of a worker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Counters {
    parks: u64,
    busy: Duration,
}

impl Counters {
    fn read(runtime: &WatchedRuntime, index: usize) -> Self {
        let metrics = runtime.handle.metrics();
        let parks = metrics.worker_park_unpark_count(index);
        Self { parks, busy: metrics.worker_total_busy_duration(index) }
    }
}

struct RollCall {
    runtime: Arc<WatchedRuntime>,
    began: Instant,
    /// The unknown workers that were parked at the start.
    parked: Vec<(usize, Counters)>,
}

/// Calls the roll until every worker has answered, or `TIMEOUT` has passed.
pub fn find_all(runtime: &Arc<WatchedRuntime>) {
    let deadline = Instant::now() + TIMEOUT;
    while !runtime.unbound_workers().is_empty() && Instant::now() < deadline {
        call(runtime);
        runtime.wait_for_workers(REPEAT_GAP);
    }
}

/// Calls the roll once, unless every unknown worker has been stuck since the last time. A caller
/// that is a worker answers too.
pub fn call(runtime: &Arc<WatchedRuntime>) {
    let (mut parked, mut may_answer) = (Vec::new(), false);
    for index in runtime.unbound_workers() {
        let counters = Counters::read(runtime, index);
        let is_parked = counters.parks % 2 == 1;
        let has_moved = runtime.last_roll_call.lock().insert(index, counters) != Some(counters);
        may_answer |= is_parked || has_moved;
        parked.extend(is_parked.then_some((index, counters)));
    }
    if !may_answer {
        return;
    }
    let roll_call = Arc::new(RollCall { runtime: runtime.clone(), began: Instant::now(), parked });
    for _ in 0..runtime.handle.metrics().num_workers() {
        let roll_call = roll_call.clone();
        runtime.handle.spawn(async move { roll_call.answer() });
    }
    if runtime.calling_worker().is_some() {
        roll_call.answer();
    }
}

impl RollCall {
    fn answer(&self) {
        publish(Activity::IDLE);
        while self.expects_another() {
            self.runtime.wait_for_workers(BUSY_WAIT);
        }
        publish(Activity::UNNAMED);
    }

    fn expects_another(&self) -> bool {
        let (unbound, age) = (self.runtime.unbound_workers(), self.began.elapsed());
        let is_yet_to_wake = |&(index, counters): &(usize, Counters)| {
            unbound.contains(&index) && Counters::read(&self.runtime, index) == counters
        };
        (age < BUSY_WAIT && !unbound.is_empty())
            || (age < TIMEOUT && self.parked.iter().any(is_yet_to_wake))
    }
}

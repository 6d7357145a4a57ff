//! Gets a task onto the workers whose threads are not known yet.
//!
//! tokio cannot send a task to one worker, and the first to wake would take them all. So each task
//! of a roll call holds its thread, and the rest are left for the others. It holds it only for
//! workers that are sure to come, and never for one that is stuck.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::runtime::{WatchedRuntime, announce, publish_as};
use super::worker_index::{self, Counters};
use crate::heartbeat::Activity;

/// How long `attach` waits for the workers, and the most that a roll call waits for one to wake.
const TIMEOUT: Duration = Duration::from_millis(250);
/// A busy worker looks for tasks from outside about five times in this long.
const BUSY_WAIT: Duration = Duration::from_millis(1);
/// How often `attach` repeats the roll call.
const REPEAT_GAP: Duration = Duration::from_millis(5);

struct RollCall {
    runtime: Arc<WatchedRuntime>,
    began: Instant,
    /// The unknown workers that were parked at the start.
    parked: Vec<(usize, Counters)>,
    /// The workers that have answered, which an old tokio's other threads can rule out.
    answered: Mutex<Vec<usize>>,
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
        let counters = Counters::read(&runtime.handle.metrics(), index);
        let is_parked = counters.is_parked();
        let has_moved = runtime.last_roll_call.lock().insert(index, counters) != Some(counters);
        may_answer |= is_parked || has_moved;
        parked.extend(is_parked.then_some((index, counters)));
    }
    if !may_answer {
        return;
    }
    // A caller that is a worker is easiest to tell from the others while they are still parked.
    let caller = runtime.is_own_worker().then(|| worker_index::in_task(&[])).flatten();
    let (began, answered) = (Instant::now(), Mutex::new(Vec::from_iter(caller)));
    let roll_call = Arc::new(RollCall { runtime: runtime.clone(), began, parked, answered });
    for _ in 0..runtime.handle.metrics().num_workers() {
        let roll_call = roll_call.clone();
        runtime.handle.spawn(async move {
            roll_call.answer();
            announce().await;
        });
    }
    if runtime.is_own_worker() {
        roll_call.answer();
    }
}

impl RollCall {
    fn answer(&self) {
        let index = {
            let mut answered = self.answered.lock();
            // A late answer may come from a thread that has since taken over one of those workers.
            let others = if self.began.elapsed() < TIMEOUT { &answered[..] } else { &[] };
            worker_index::in_task(others).inspect(|&index| answered.push(index))
        };
        publish_as(index, Activity::IDLE);
        while self.expects_another() {
            self.runtime.wait_for_workers(BUSY_WAIT);
        }
        publish_as(index, Activity::UNNAMED);
    }

    fn expects_another(&self) -> bool {
        let (unbound, age) = (self.runtime.unbound_workers(), self.began.elapsed());
        let is_yet_to_wake = |&(index, counters): &(usize, Counters)| {
            unbound.contains(&index)
                && Counters::read(&self.runtime.handle.metrics(), index) == counters
        };
        (age < BUSY_WAIT && !unbound.is_empty())
            || (age < TIMEOUT && self.parked.iter().any(is_yet_to_wake))
    }
}

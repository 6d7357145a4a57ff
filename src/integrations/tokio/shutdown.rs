//! Learns when a runtime's shutdown begins and ends. tokio has a hook for neither.
//!
//! It begins when a task of ours that never ends is dropped. A multi-thread runtime's ends as its
//! workers' threads exit. A current-thread runtime's runs on whichever thread drops it, and no code of
//! ours runs there afterwards. Its end is seen from outside: the scheduler empties its global queue
//! only once it has dropped every task, so a second task is put there as a marker.

use std::future::pending;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ::tokio::runtime::RuntimeMetrics;
use ::tokio::task::AbortHandle;

use super::runtime::WatchedRuntime;
use crate::sys::fork::ParentOwned;
use crate::sys::thread::{self, Priority};

/// A current-thread runtime keeps its tasks in this many lists, by id. It drops list 0 first, from
/// its oldest task on.
const TASK_LISTS: u64 = 4;
/// Other threads' tasks take ids too, so finding one in list 0 can take several tries.
const MAX_TRIES: usize = 64;
/// The bounds on the time between two looks for the end.
const LOOK_GAP: [Duration; 2] = [Duration::from_micros(100), Duration::from_millis(50)];

/// Dropping this says that the shutdown has begun.
struct Sentinel {
    runtime: Arc<WatchedRuntime>,
    /// Only a current-thread runtime has one.
    marker: Option<AbortHandle>,
}

/// Spawns the task whose drop tells `runtime` of its shutdown.
///
/// The thread that drops a current-thread runtime may be unwatched until then, so the task must go
/// before those whose destructors may block.
pub fn spawn_sentinel(runtime: &Arc<WatchedRuntime>) {
    let is_current_thread = runtime.is_current_thread();
    for tries in 1.. {
        let sentinel = Arc::new(OnceLock::new());
        let held = sentinel.clone();
        let task = runtime.handle.spawn(async move {
            let _held = held;
            pending::<()>().await;
        });
        let goes_first =
            task.id().to_string().parse().is_ok_and(|id: u64| id.is_multiple_of(TASK_LISTS));
        if goes_first || !is_current_thread || tries == MAX_TRIES {
            let marker =
                is_current_thread.then(|| runtime.handle.spawn(pending::<()>()).abort_handle());
            sentinel
                .get_or_init(|| ParentOwned::new(Sentinel { runtime: runtime.clone(), marker }));
            return;
        }
        task.abort();
    }
}

/// Whether a current-thread runtime whose shutdown has begun has dropped its last task.
pub fn has_ended(metrics: &RuntimeMetrics) -> bool {
    metrics.num_alive_tasks() == 0 && metrics.global_queue_depth() == 0
}

impl Drop for Sentinel {
    fn drop(&mut self) {
        let Some(marker) = &self.marker else { return self.runtime.begin_shutdown() };
        let (runtime, metrics) = (self.runtime.clone(), self.runtime.handle.metrics());
        let has_other_tasks = metrics.num_alive_tasks() > 1;
        if !has_other_tasks || super::runtime::is_blocking_expected() {
            return runtime.detach();
        }
        // An aborted task is queued, to be dropped at its next poll.
        marker.abort();
        runtime.flush();
        runtime.begin_shutdown();
        let await_end = move || {
            let began = Instant::now();
            while !has_ended(&metrics) {
                std::thread::sleep((began.elapsed() / 8).clamp(LOOK_GAP[0], LOOK_GAP[1]));
            }
            runtime.detach();
        };
        if thread::spawn("shutdown", Priority::Interactive, await_end).is_err() {
            self.runtime.detach();
        }
    }
}

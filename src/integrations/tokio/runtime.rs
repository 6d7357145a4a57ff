//! One watched tokio runtime: its workers' heartbeats, and how the threads behind them are found.
//!
//! The runtime's entry in [`RUNTIMES`] owns the heartbeats and the watch. It stays until the last
//! worker has finished shutting down, since that is when a hang most needs explaining.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use ::tokio::runtime::{Handle, RuntimeFlavor, RuntimeMetrics};
use parking_lot::{Condvar, Mutex, RwLock};

use super::binding::{self, WorkerSlots};
use super::hooks::TurnLength;
use super::scheduler::WorkerScheduler;
use super::worker_index::{self, Counters};
use super::{roll_call, shutdown};
use crate::agent::{FlushOnDrop, Watch};
use crate::heartbeat::registry::{self, Registered};
use crate::heartbeat::{Activity, Heartbeat, HeartbeatWriter, WatchGroup};
use crate::sys::clock::Stamp;

static RUNTIMES: RwLock<Vec<Arc<WatchedRuntime>>> = RwLock::new(Vec::new());

pub struct WatchedRuntime {
    this: Weak<Self>,
    pub handle: Handle,
    /// It is `None` once the runtime has shut down.
    watch: Mutex<Option<FlushOnDrop>>,
    watch_group: Arc<WatchGroup>,
    turn_length: TurnLength,
    /// There is one slot for each worker, and none once the runtime has shut down.
    workers: Mutex<Vec<Option<WatchedWorker>>>,
    worker_added: Condvar,
    is_discovering: AtomicBool,
    /// The counters of the workers that were unbound at the last roll call.
    pub last_roll_call: Mutex<HashMap<usize, Counters>>,
    shutdown_began: Arc<OnceLock<Stamp>>,
}

struct WatchedWorker {
    heartbeat: Registered,
    /// The heartbeat has only a weak reference, or it would keep the runtime's descriptors open.
    _metrics: Arc<RuntimeMetrics>,
}

/// Says, from a hook, what the calling worker does from now on. It starts watching the thread if
/// that is new.
#[inline]
pub fn publish(activity: Activity) {
    publish_as(worker_index::in_hook(), activity);
}

/// Starts watching whichever worker runs this.
pub async fn announce() {
    worker_index::learn().await;
    publish_as(worker_index::in_task(&[]), Activity::UNNAMED);
}

/// As [`publish`], for a caller that has asked which worker it is.
#[inline]
pub fn publish_as(index: Option<usize>, activity: Activity) {
    if let Some(index) = index
        && !binding::publish(index, activity)
    {
        bind_in_current_runtime(index, activity);
    }
}

/// Whether the calling thread is inside `expect_blocking`.
pub fn is_blocking_expected() -> bool {
    HeartbeatWriter::with_current(|writer| writer.activity().is_expected()) == Some(true)
}

#[cold]
fn bind_in_current_runtime(index: usize, activity: Activity) {
    let Ok(handle) = Handle::try_current() else { return };
    let runtime = RUNTIMES.read().iter().find(|it| it.handle.id() == handle.id()).cloned();
    runtime.inspect(|runtime| runtime.bind(index, activity));
}

impl WatchedRuntime {
    pub fn attach(handle: &Handle, watch: &Watch, turn_length: TurnLength) {
        let Some(watch_group) = watch.watch_group() else { return };
        let workers = handle.metrics().num_workers();
        let runtime = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            handle: handle.clone(),
            watch: Mutex::default(),
            watch_group: watch_group.clone(),
            turn_length,
            workers: Mutex::new((0..workers).map(|_| None).collect()),
            worker_added: Condvar::new(),
            is_discovering: AtomicBool::new(false),
            last_roll_call: Mutex::default(),
            shutdown_began: Arc::default(),
        });
        {
            let mut runtimes = RUNTIMES.write();
            if runtimes.iter().any(|other| other.handle.id() == handle.id()) {
                return;
            }
            runtimes.push(runtime.clone());
        }
        *runtime.watch.lock() = Some(FlushOnDrop(watch.clone()));
        shutdown::spawn_sentinel(&runtime);
        if !runtime.is_current_thread() {
            // A worker must not wait for a stuck one. Discovery finds the workers that it misses.
            return match runtime.is_own_worker() {
                true => roll_call::call(&runtime),
                false => roll_call::find_all(&runtime),
            };
        }
        // No hook runs before `block_on` first parks, and the caller is most likely its thread.
        if runtime.is_own_worker() || !worker_index::is_worker() {
            runtime.bind(0, Activity::UNNAMED);
        }
        runtime.discover_workers();
    }

    /// Whether the calling thread is a worker of this runtime.
    pub fn is_own_worker(&self) -> bool {
        Handle::try_current().is_ok_and(|it| it.id() == self.handle.id())
            && worker_index::is_worker()
    }

    pub fn is_current_thread(&self) -> bool {
        self.handle.runtime_flavor() == RuntimeFlavor::CurrentThread
    }

    fn bind(&self, index: usize, activity: Activity) {
        let borrowed_by = self.is_current_thread().then(|| self.handle.id());
        binding::bind(self.this.clone(), index, borrowed_by, activity);
    }

    /// Spawns a task that binds whichever thread runs it. A thread that has taken a worker over
    /// runs no hook until it parks, but it does run tasks.
    fn discover_workers(self: Arc<Self>) {
        if !self.is_discovering.swap(true, Relaxed) {
            self.handle.clone().spawn(async move {
                self.is_discovering.store(false, Relaxed);
                announce().await;
                roll_call::call(&self);
            });
        }
    }

    pub fn unbound_workers(&self) -> Vec<usize> {
        let workers = self.workers.lock();
        (0..workers.len()).filter(|&index| workers[index].is_none()).collect()
    }

    /// Waits until every worker is bound, or for `timeout`.
    pub fn wait_for_workers(&self, timeout: Duration) {
        let is_short = |workers: &mut Vec<Option<_>>| workers.iter().any(Option::is_none);
        self.worker_added.wait_while_for(&mut self.workers.lock(), is_short, timeout);
    }

    /// Notes that the calling thread has begun to drop the runtime's tasks, and watches it afresh.
    pub fn begin_shutdown(&self) {
        self.shutdown_began.get_or_init(Stamp::now);
        // tokio does not count the thread that drops a current-thread runtime as its worker.
        let index = match self.is_current_thread() {
            true => Some(0),
            false => self.is_own_worker().then(|| worker_index::in_task(&[])).flatten(),
        };
        if let Some(index) = index
            && !binding::publish(index, Activity::UNNAMED)
            // A worker of another runtime may be the one that drops this one.
            && !HeartbeatWriter::is_watched()
        {
            self.bind(index, Activity::UNNAMED);
        }
        self.detach_if_deserted();
    }

    /// Delivers the stalls so far, from the thread that drops a current-thread runtime.
    pub fn flush(&self) {
        // The wait for the watch is no stall.
        binding::publish(0, Activity::IDLE);
        let watch = self.watch.lock().as_ref().map(|watch| watch.0.clone());
        drop(watch.map(FlushOnDrop));
    }

    fn detach_if_deserted(&self) {
        let is_deserted = self.workers.lock().iter().all(Option::is_none);
        if is_deserted && self.shutdown_began.get().is_some() {
            self.detach();
        }
    }

    /// Stops watching the runtime, and delivers its last stalls.
    pub fn detach(&self) {
        RUNTIMES.write().retain(|other| !std::ptr::eq(&**other, self));
        self.workers.lock().clear();
        self.worker_added.notify_all();
        let _dropped_outside_the_lock = self.watch.lock().take();
    }
}

impl WorkerSlots for WatchedRuntime {
    fn occupy(&self, index: usize) -> Option<Arc<Heartbeat>> {
        let mut workers = self.workers.lock();
        let slot = workers.get_mut(index)?;
        // The old heartbeat is retired first, so that the new one gets its loop number.
        *slot = None;
        let (metrics, this) = (Arc::new(self.handle.metrics()), self.this.clone());
        let scheduler = WorkerScheduler {
            metrics: Arc::downgrade(&metrics),
            index,
            is_current_thread: self.is_current_thread(),
            turn_length: self.turn_length,
            shutdown_began: self.shutdown_began.clone(),
            yield_probe: Arc::default(),
            discover: Box::new(move || this.upgrade().into_iter().for_each(Self::discover_workers)),
        };
        let heartbeat = registry::add_foreign_loop(&self.watch_group, Box::new(scheduler))?;
        let heartbeat =
            slot.insert(WatchedWorker { heartbeat, _metrics: metrics }).heartbeat.clone();
        self.worker_added.notify_all();
        Some(heartbeat)
    }

    fn vacate(&self, index: usize, heartbeat: &Arc<Heartbeat>) {
        if let Some(slot) = self.workers.lock().get_mut(index) {
            slot.take_if(|worker| Arc::ptr_eq(&worker.heartbeat, heartbeat));
        }
        self.detach_if_deserted();
    }
}

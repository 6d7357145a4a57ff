//! One watched tokio runtime: its workers' heartbeats, and how the threads behind them are found.
//!
//! A task that never ends owns the runtime's entry in [`RUNTIMES`], and the entry owns the
//! heartbeats. Everything else holds weak references, so all of it goes when the runtime shuts down.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ::tokio::runtime::{self, Handle, RuntimeFlavor, RuntimeMetrics};
use parking_lot::{Condvar, Mutex, RwLock};

use super::binding::{self, WorkerSlots};
use super::scheduler::{TurnLength, WorkerScheduler};
use crate::agent::{FlushOnDrop, Watch};
use crate::heartbeat::registry::{self, Registered};
use crate::heartbeat::{Activity, Heartbeat, WatchGroup};

/// How long `attach` waits for the workers. One that comes later is watched from then on.
const ATTACH_TIMEOUT: Duration = Duration::from_millis(250);

static RUNTIMES: RwLock<Vec<Arc<WatchedRuntime>>> = RwLock::new(Vec::new());

pub struct WatchedRuntime {
    this: Weak<Self>,
    handle: Handle,
    watch_group: Arc<WatchGroup>,
    turn_length: TurnLength,
    /// There is one slot for each worker, and none once the runtime has shut down.
    workers: Mutex<Vec<Option<WatchedWorker>>>,
    worker_added: Condvar,
    is_discovering: AtomicBool,
}

struct WatchedWorker {
    heartbeat: Registered,
    /// The heartbeat has only a weak reference, or it would keep the runtime's descriptors open.
    _metrics: Arc<RuntimeMetrics>,
}

/// Stops watching the runtime when its task is dropped, which happens at shutdown.
struct DetachOnDrop {
    runtime: Arc<WatchedRuntime>,
    _watch: FlushOnDrop,
}

impl Drop for DetachOnDrop {
    fn drop(&mut self) {
        RUNTIMES.write().retain(|other| !Arc::ptr_eq(other, &self.runtime));
        self.runtime.workers.lock().clear();
        self.runtime.worker_added.notify_all();
    }
}

/// Says what the calling worker does from now on, and starts watching its thread if that is new.
#[inline]
pub fn publish(activity: Activity) {
    let Some(index) = runtime::worker_index() else { return };
    if !binding::publish(index, activity) {
        bind_in_current_runtime(index, activity);
    }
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
            watch_group: watch_group.clone(),
            turn_length,
            workers: Mutex::new((0..workers).map(|_| None).collect()),
            worker_added: Condvar::new(),
            is_discovering: AtomicBool::new(false),
        });
        {
            let mut runtimes = RUNTIMES.write();
            if runtimes.iter().any(|other| other.handle.id() == handle.id()) {
                return;
            }
            runtimes.push(runtime.clone());
        }
        let detach = DetachOnDrop { runtime: runtime.clone(), _watch: FlushOnDrop(watch.clone()) };
        handle.spawn(async move {
            let _detach = detach;
            std::future::pending::<()>().await;
        });
        let is_inside = Handle::try_current().is_ok_and(|current| current.id() == handle.id());
        if !runtime.is_current_thread() {
            return runtime.bind_all_workers(workers, is_inside);
        }
        // No hook runs before `block_on` first parks, and the caller is most likely its thread.
        if is_inside || runtime::worker_index().is_none() {
            runtime.bind(0, Activity::UNNAMED);
        }
        runtime.discover_workers();
    }

    fn is_current_thread(&self) -> bool {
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
                publish(Activity::UNNAMED);
            });
        }
    }

    /// Gets a task onto every worker, by having each hold its thread until all have one.
    fn bind_all_workers(self: Arc<Self>, workers: usize, is_inside: bool) {
        let deadline = Instant::now() + ATTACH_TIMEOUT;
        for _ in 0..workers {
            let runtime = self.clone();
            self.handle.spawn(async move { runtime.bind_and_wait(deadline) });
        }
        if is_inside { self.bind_and_wait(deadline) } else { self.wait_for_all(deadline) }
    }

    fn bind_and_wait(&self, deadline: Instant) {
        publish(Activity::IDLE);
        self.wait_for_all(deadline);
        publish(Activity::UNNAMED);
    }

    fn wait_for_all(&self, deadline: Instant) {
        let is_short = |workers: &mut Vec<Option<_>>| workers.iter().any(Option::is_none);
        self.worker_added.wait_while_until(&mut self.workers.lock(), is_short, deadline);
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
    }
}

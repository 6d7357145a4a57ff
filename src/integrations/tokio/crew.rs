//! One watched runtime: its workers' heartbeats, and how the threads behind them are found.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ::tokio::runtime::{self, Handle, RuntimeFlavor, RuntimeMetrics};
use parking_lot::{Condvar, Mutex, RwLock};

use super::hooks::{Installed, Turns};
use super::seat;
use super::worker::Worker;
use crate::agent::{FlushOnDrop, Watch};
use crate::heartbeat::registry::{self, Registered};
use crate::heartbeat::{Activity, Heartbeat, WatchGroup};

/// How long `attach` waits for the workers. One that comes later is watched from then on.
const MUSTER_TIMEOUT: Duration = Duration::from_millis(250);

static CREWS: RwLock<Vec<Arc<Crew>>> = RwLock::new(Vec::new());

pub struct Crew {
    handle: Handle,
    watch_group: Arc<WatchGroup>,
    turns: Turns,
    /// One for each worker, and none once the runtime has shut down.
    places: Mutex<Vec<Option<Place>>>,
    filled: Condvar,
    roll_call_pending: AtomicBool,
}

struct Place {
    heartbeat: Registered,
    /// The heartbeat has only a weak reference, or it would keep the runtime's descriptors open.
    _metrics: Arc<RuntimeMetrics>,
}

/// Lives in a task that never ends, and so is dropped when the runtime shuts down.
struct Lease {
    crew: Arc<Crew>,
    _watch: FlushOnDrop,
}

impl Drop for Lease {
    fn drop(&mut self) {
        CREWS.write().retain(|other| !Arc::ptr_eq(other, &self.crew));
        self.crew.places.lock().clear();
        self.crew.filled.notify_all();
    }
}

impl Crew {
    pub fn attach(handle: &Handle, watch: &Watch, installed: &Installed) {
        let Some(watch_group) = watch.watch_group() else { return };
        let workers = handle.metrics().num_workers();
        let crew = Arc::new(Self {
            handle: handle.clone(),
            watch_group: watch_group.clone(),
            turns: installed.turns,
            places: Mutex::new((0..workers).map(|_| None).collect()),
            filled: Condvar::new(),
            roll_call_pending: AtomicBool::new(false),
        });
        {
            let mut crews = CREWS.write();
            if crews.iter().any(|other| other.id() == crew.id()) {
                return;
            }
            crews.push(crew.clone());
        }
        let lease = Lease { crew: crew.clone(), _watch: FlushOnDrop(watch.clone()) };
        handle.spawn(async move {
            let _lease = lease;
            std::future::pending::<()>().await;
        });
        let is_inside = Handle::try_current().is_ok_and(|current| current.id() == crew.id());
        if !crew.is_current_thread() {
            return crew.muster(workers, is_inside);
        }
        // No hook runs before `block_on` first parks, and the caller is most likely its thread.
        if is_inside || runtime::worker_index().is_none() {
            seat::take(&crew, 0, Activity::UNNAMED);
        }
        crew.call_roll();
    }

    pub fn of(handle: &Handle) -> Option<Arc<Self>> {
        CREWS.read().iter().find(|crew| crew.id() == handle.id()).cloned()
    }

    pub fn id(&self) -> runtime::Id {
        self.handle.id()
    }

    pub fn is_current_thread(&self) -> bool {
        self.handle.runtime_flavor() == RuntimeFlavor::CurrentThread
    }

    /// A new heartbeat for worker `index`, under the number of the one that it retires.
    pub fn fill(self: &Arc<Self>, index: usize) -> Option<Arc<Heartbeat>> {
        let mut places = self.places.lock();
        let place = places.get_mut(index)?;
        *place = None;
        let (heartbeat, metrics) =
            (registry::add_loop(&self.watch_group)?, Arc::new(self.handle.metrics()));
        heartbeat.work_for(Box::new(Worker::new(self, &metrics, index, self.turns)));
        let heartbeat = place.insert(Place { heartbeat, _metrics: metrics }).heartbeat.clone();
        self.filled.notify_all();
        Some(heartbeat)
    }

    pub fn vacate(&self, index: usize, heartbeat: &Arc<Heartbeat>) {
        if let Some(place) = self.places.lock().get_mut(index) {
            place.take_if(|place| Arc::ptr_eq(&place.heartbeat, heartbeat));
        }
    }

    /// A thread that took a worker over runs no hook until it parks. It does run tasks.
    pub fn call_roll(self: &Arc<Self>) {
        if !self.roll_call_pending.swap(true, Relaxed) {
            let crew = self.clone();
            self.handle.spawn(async move {
                crew.roll_call_pending.store(false, Relaxed);
                seat::mark(Activity::UNNAMED);
            });
        }
    }

    /// Gets a task onto every worker, by having each hold its thread until all have one.
    fn muster(self: &Arc<Self>, workers: usize, is_inside: bool) {
        let deadline = Instant::now() + MUSTER_TIMEOUT;
        for _ in 0..workers {
            let crew = self.clone();
            self.handle.spawn(async move { crew.report_in(deadline) });
        }
        if is_inside { self.report_in(deadline) } else { self.wait_for_all(deadline) }
    }

    fn report_in(&self, deadline: Instant) {
        seat::mark(Activity::IDLE);
        self.wait_for_all(deadline);
        seat::mark(Activity::UNNAMED);
    }

    fn wait_for_all(&self, deadline: Instant) {
        let is_short = |places: &mut Vec<Option<Place>>| places.iter().any(Option::is_none);
        self.filled.wait_while_until(&mut self.places.lock(), is_short, deadline);
    }
}

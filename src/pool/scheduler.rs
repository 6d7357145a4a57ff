//! Admits jobs to a pool, and wakes or starts threads to run them.
//!
//! The scheduler owns all of a pool's state, under one lock. It starts the workers, and each worker
//! holds an `Arc` of it and calls back into it, so this file and `worker` import each other.
//!
//! # Invariant
//! If a job is ready and the pool's size has room for it, then a thread is waking to check the
//! queue, and that thread will wake more if they are needed. [`PoolScheduler::unlock_and_notify`]
//! restores this after each change. No user code runs and no system call is made under the lock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::parker::{Parker, Wakeup};
use super::queue::{JobId, Key, Queue, QueuedJob};
use super::settings::{MAX_JOBS, Settings, WhenFull};
use super::sizing::{Limits, Tuner};
use super::stats::{Load, PoolStats};
use super::worker;
use crate::heartbeat::{HandlerName, WatchGroup};
use crate::runtime::task::Unstarted;
use crate::sys::clock::{Stamp, Ticks};
use crate::sys::cpus::Allowance;

/// How many threads one change of state may wake or start. Each takes microseconds, so a loop that
/// woke one for every job of a burst would stall. The workers wake each other instead.
#[derive(Clone, Copy, Debug)]
pub enum WakeLimit {
    Zero,
    /// Wake one thread, unless one is already waking.
    One,
    /// Wake two. A thread that has just woken uses this, so the number of running threads doubles
    /// for as long as there is work.
    Two,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Open,
    /// The default pool's last runtime has been dropped. Jobs are accepted, but idle threads exit.
    NoRuntime,
    /// New jobs are refused, and idle threads exit.
    Closed,
}

/// The outcome of submitting a job.
#[derive(Clone, Copy, Debug)]
pub enum Admission {
    Queued(JobId),
    /// The queue was full. The job keeps its turn, and its caller waits for a place.
    Waiting(JobId),
    Refused,
}

/// The part of a pool that its handles, jobs and workers share.
pub struct PoolScheduler {
    pub name: Arc<str>,
    /// Gives the watch the job limit of this pool's workers.
    pub watch_group: Arc<WatchGroup>,
    state: Mutex<PoolState>,
    terminated: Condvar,
}

pub struct PoolState {
    pub settings: Settings,
    pub phase: Phase,
    pub queue: Queue<QueuedJob>,
    /// The jobs in `queue` that are past its limit, by sequence number. Each has the waker of the
    /// caller that awaits a place for it, if one does.
    pub waiting_callers: BTreeMap<u64, Option<Waker>>,
    /// The number of threads, including those that are still starting.
    pub threads: usize,
    pub busy: usize,
    /// Threads that were started or unparked, and have not yet checked the queue.
    pub waking: usize,
    /// Parked threads, the most recent last. That one is woken first, because its caches are warm
    /// and the others can then time out.
    pub idle: VecDeque<Arc<Parker>>,
    pub handles: Vec<thread::JoinHandle<()>>,
    pub stats: PoolStats,
    pub tuner: Tuner,
    /// The CPUs that the workers may use, as one of them last read it.
    pub allowance: Allowance,
    awaiting_shutdown: Vec<Waker>,
}

pub type StateGuard<'a> = MutexGuard<'a, PoolState>;

impl PoolState {
    /// Counts the ready jobs that the pool's size has room for.
    fn startable(&self) -> usize {
        self.queue.ready().min(self.settings.threads.saturating_sub(self.busy))
    }

    /// Counts the jobs that have a place in the queue and cannot start yet.
    pub fn depth(&self) -> usize {
        (self.queue.len() - self.startable()).saturating_sub(self.waiting_callers.len())
    }

    /// Returns the limits on the advice, except for the contention limit, which the tuner keeps.
    pub fn limits(&self) -> Limits {
        let (size, downstream) = (self.settings.threads, self.settings.downstream_limit);
        Limits { size, allowance: self.allowance, downstream, contention: None }
    }

    fn is_idle(&self) -> bool {
        self.phase == Phase::Open && self.busy == 0 && self.queue.len() == 0
    }
}

impl PoolScheduler {
    pub fn new(name: &str, settings: Settings) -> Arc<Self> {
        let watch_group = WatchGroup::new(settings.job_limit);
        let state = PoolState {
            settings,
            phase: Phase::Open,
            queue: Queue::new(),
            waiting_callers: BTreeMap::new(),
            threads: 0,
            busy: 0,
            waking: 0,
            idle: VecDeque::new(),
            handles: Vec::new(),
            stats: PoolStats::default(),
            tuner: Tuner::default(),
            allowance: Allowance { cpus: 1, cores: 1.0 },
            awaiting_shutdown: Vec::new(),
        };
        let (state, terminated) = (Mutex::new(state), Condvar::new());
        Arc::new(Self { name: name.into(), watch_group, state, terminated })
    }

    pub fn lock(&self) -> StateGuard<'_> {
        self.state.lock()
    }

    pub fn try_lock(&self) -> Option<StateGuard<'_>> {
        self.state.try_lock()
    }

    pub fn submit(
        self: &Arc<Self>,
        task: Unstarted,
        name: HandlerName,
        key: Option<Key>,
    ) -> Admission {
        let mut state = self.lock();
        let now = Stamp::now();
        state.stats.record_arrival(now);
        let job = QueuedJob { task, name, arrived: now };
        // If the pool is idle, the job goes straight to a thread, which can then start without
        // taking the lock. In a burst the queue is better, because running threads take jobs
        // without being woken.
        if state.is_idle()
            && let Some(parker) = state.idle.pop_back()
        {
            let id = state.queue.bypass(key);
            parker.set_wakeup(Wakeup::Run(id, job));
            state.busy = 1;
            state.stats.record_start(Ticks::ZERO);
            state.stats.record_load(now, Load { busy: 1, ..Load::default() });
            drop(state);
            parker.unpark();
            return Admission::Queued(id);
        }
        let depth = state.depth();
        let id = state.queue.push(key, job);
        let full = state.depth() > depth.max(state.settings.queue_limit);
        let refusal = match state.settings.when_full {
            _ if state.phase == Phase::Closed => Some("its pool has shut down"),
            WhenFull::Fail if full => Some("its pool's queue is full"),
            _ if state.queue.len() > MAX_JOBS => Some("4,194,304 jobs already wait for its pool"),
            _ => None,
        };
        if let Some(reason) = refusal {
            let job = state.queue.remove(id).expect("it was just queued");
            state.stats.record_rejections(1);
            drop(state);
            job.task.into_runner().refuse(reason);
            return Admission::Refused;
        }
        if full {
            state.waiting_callers.insert(id.sequence, None);
        }
        self.unlock_and_notify(state, now, WakeLimit::One);
        if full { Admission::Waiting(id) } else { Admission::Queued(id) }
    }

    /// Restores the invariant after a change of state. It chooses the threads and callers to wake
    /// under the lock, and wakes them after releasing it.
    pub fn unlock_and_notify(
        self: &Arc<Self>,
        mut state: StateGuard<'_>,
        now: Stamp,
        wake_limit: WakeLimit,
    ) {
        let startable = state.startable();
        let load = Load {
            busy: state.busy,
            short_of_threads: state.queue.ready() > startable,
            waiting_for_keys: state.queue.behind_keys() > 0,
        };
        state.stats.record_load(now, load);

        let max_woken = match wake_limit {
            WakeLimit::Zero => 0,
            WakeLimit::One => usize::from(state.waking == 0),
            WakeLimit::Two => 2,
        };
        // Surplus threads are woken too, so that they exit.
        let surplus = state.threads.saturating_sub(state.settings.threads);
        let wanted = if state.phase == Phase::Open { startable.max(surplus) } else { usize::MAX };
        let (mut woken, mut to_start) = ([None, None], 0);
        for slot in &mut woken[..max_woken] {
            if state.waking < wanted
                && let Some(parker) = state.idle.pop_back()
            {
                parker.set_wakeup(Wakeup::CheckQueue(now));
                *slot = Some(parker);
            } else if state.waking < startable && state.threads < state.settings.threads {
                state.threads += 1;
                to_start += 1;
            } else {
                break;
            }
            state.waking += 1;
        }

        let mut wakers = Vec::new();
        let past_limit = (state.queue.len() - startable).saturating_sub(state.settings.queue_limit);
        while state.waiting_callers.len() > past_limit {
            wakers.extend(state.waiting_callers.pop_first().and_then(|(_, waker)| waker));
        }
        // Notify at one thread as well as none, because a worker that shuts down its own pool waits
        // for all the others.
        let may_have_terminated = state.phase != Phase::Open && state.threads <= 1;
        if state.threads == 0 {
            wakers.append(&mut state.awaiting_shutdown);
        }
        let stack_size = state.settings.stack_size;
        drop(state);

        woken.into_iter().flatten().for_each(|parker| parker.unpark());
        (0..to_start).for_each(|_| self.start_thread(stack_size));
        wakers.into_iter().for_each(Waker::wake);
        if may_have_terminated {
            self.terminated.notify_all();
        }
    }

    fn start_thread(self: &Arc<Self>, stack_size: usize) {
        let started = worker::spawn(self.clone(), stack_size);
        let mut state = self.lock();
        if let Ok(handle) = started {
            return state.handles.push(handle);
        }
        state.threads -= 1;
        state.waking -= 1;
        // Any remaining thread will run the queued jobs. With none, they would wait for ever.
        let stranded = if state.threads == 0 { state.queue.drain() } else { Vec::new() };
        state.stats.record_rejections(stranded.len());
        self.unlock_and_notify(state, Stamp::now(), WakeLimit::Zero);
        for job in stranded {
            job.task.into_runner().refuse("the system would not give its pool a thread");
        }
    }

    /// Removes a job from the queue. Returns false if it has already started.
    pub fn cancel(self: &Arc<Self>, id: JobId) -> bool {
        let mut state = self.lock();
        let Some(job) = state.queue.remove(id) else { return false };
        let waker = state.waiting_callers.remove(&id.sequence).flatten();
        self.unlock_and_notify(state, Stamp::now(), WakeLimit::One);
        drop(job);
        waker.into_iter().for_each(Waker::wake);
        true
    }

    /// Returns `Ready` once the job has a place within the queue's limit, or has left the queue.
    pub fn poll_queued(&self, id: JobId, cx: &Context<'_>) -> Poll<()> {
        let mut waker = Some(cx.waker().clone());
        let mut state = self.lock();
        let Some(slot) = state.waiting_callers.get_mut(&id.sequence) else {
            return Poll::Ready(());
        };
        std::mem::swap(slot, &mut waker);
        Poll::Pending
    }

    pub fn settings(&self) -> Settings {
        self.lock().settings.clone()
    }

    pub fn configure(self: &Arc<Self>, settings: Settings) {
        self.watch_group.set_threshold(settings.job_limit);
        let mut state = self.lock();
        state.settings = settings;
        self.unlock_and_notify(state, Stamp::now(), WakeLimit::One);
    }

    pub fn is_closed(&self) -> bool {
        self.lock().phase == Phase::Closed
    }

    pub fn set_phase(self: &Arc<Self>, phase: Phase) {
        let mut state = self.lock();
        state.phase = phase;
        self.unlock_and_notify(state, Stamp::now(), WakeLimit::One);
        self.terminated.notify_all();
    }

    pub fn poll_terminated(&self, cx: &Context<'_>) -> Poll<()> {
        let waker = cx.waker().clone();
        let mut state = self.lock();
        if state.threads == 0 {
            return Poll::Ready(());
        }
        if !state.awaiting_shutdown.iter().any(|known| known.will_wake(&waker)) {
            state.awaiting_shutdown.push(waker);
        }
        Poll::Pending
    }

    /// Blocks until every thread but the caller has exited, the pool is reopened or `limit` passes.
    pub fn await_termination(&self, limit: Duration) {
        let own = usize::from(worker::is_current_pool(self));
        let mut state = self.lock();
        let must_wait = |state: &mut PoolState| state.threads > own && state.phase != Phase::Open;
        self.terminated.wait_while_for(&mut state, must_wait, limit);
        if state.threads == 0 {
            let handles = std::mem::take(&mut state.handles);
            drop(state);
            // An exiting worker can get here from a thread-local's destructor, and must not join
            // itself.
            let others =
                handles.into_iter().filter(|it| it.thread().id() != thread::current().id());
            others.for_each(|handle| drop(handle.join()));
        }
    }

    /// Cancels every job that has not started. Returns how many those were, and how many jobs are
    /// still running.
    pub fn cancel_queued(self: &Arc<Self>) -> (usize, usize) {
        let mut state = self.lock();
        let (jobs, still_running) = (state.queue.drain(), state.busy);
        self.unlock_and_notify(state, Stamp::now(), WakeLimit::One);
        (jobs.len(), still_running)
    }
}

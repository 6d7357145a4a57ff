//! A pool's state, under one lock, and every change to it that is not a worker's own.
//!
//! # Invariant
//! If a job is ready and the pool's size has room for it, a thread is on its way to the queue, and
//! will summon more if they are needed. [`Shared::settle`] restores this after each change. No user
//! code runs and no system call is made under the lock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Shutdown;
use super::ledger::{Ledger, Load};
use super::queue::{Key, Queue, Ticket};
use super::settings::{MAX_JOBS, Settings, WhenFull};
use super::sizing::{Limits, Tuner};
use super::worker::{self, Call, Seat};
use crate::heartbeat::{HandlerName, WatchGroup};
use crate::sys::clock::{Stamp, Ticks};
use crate::sys::cpus::Allowance;
use crate::sys::task::Unstarted;

/// How many threads a change may wake or start. Each takes microseconds, so a loop that summoned
/// one for every job of a burst would stall. The threads summon each other instead.
#[derive(Clone, Copy, Debug)]
pub enum Summon {
    Nobody,
    /// One, unless one is on its way.
    One,
    /// Two, by a thread that has just come, so that their number doubles while there is work.
    Two,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Open,
    /// Jobs are taken, but no idle thread stays: the default pool after its last runtime.
    Unheld,
    /// New jobs are refused, and no idle thread stays.
    Closed,
}

/// What became of a new job.
#[derive(Clone, Copy, Debug)]
pub enum Admission {
    Queued(Ticket),
    /// The queue was full. The job keeps its turn, and its caller waits for a place.
    Waiting(Ticket),
    Refused,
}

pub struct Pending {
    pub task: Unstarted,
    pub name: HandlerName,
    pub arrived: Stamp,
}

pub struct Shared {
    pub name: Arc<str>,
    pub watch_group: Arc<WatchGroup>,
    state: Mutex<State>,
    threads_gone: Condvar,
}

pub struct State {
    pub settings: Settings,
    pub phase: Phase,
    pub queue: Queue<Pending>,
    /// The jobs in `queue` that are past its limit, by number, with whoever awaits a place.
    pub waiting: BTreeMap<u64, Option<Waker>>,
    /// Every thread, those that are starting included.
    pub threads: usize,
    pub busy: usize,
    /// Threads that were started or woken, and have yet to look at the queue.
    pub coming: usize,
    /// The most recent last. It is woken first, so its caches are warm and the others can retire.
    pub idle: VecDeque<Arc<Seat>>,
    pub handles: Vec<thread::JoinHandle<()>>,
    pub ledger: Ledger,
    pub tuner: Tuner,
    /// What a worker last found that it could use.
    pub allowance: Allowance,
    awaiting_shutdown: Vec<Waker>,
}

pub type Locked<'a> = MutexGuard<'a, State>;

impl State {
    /// Ready jobs that the pool's size has room for.
    fn startable(&self) -> usize {
        self.queue.ready().min(self.settings.threads.saturating_sub(self.busy))
    }

    /// Jobs that have a place in the queue, and cannot start yet.
    pub fn depth(&self) -> usize {
        (self.queue.len() - self.startable()).saturating_sub(self.waiting.len())
    }

    /// What is known without the tuner.
    pub fn limits(&self) -> Limits {
        let (size, downstream) = (self.settings.threads, self.settings.downstream_limit);
        Limits { size, allowance: self.allowance, downstream, contention: None }
    }

    fn is_at_rest(&self) -> bool {
        self.phase == Phase::Open && self.busy == 0 && self.queue.len() == 0
    }
}

impl Shared {
    pub fn new(name: &str, settings: Settings) -> Arc<Self> {
        let watch_group = WatchGroup::new(settings.job_limit);
        let state = State {
            settings,
            phase: Phase::Open,
            queue: Queue::new(),
            waiting: BTreeMap::new(),
            threads: 0,
            busy: 0,
            coming: 0,
            idle: VecDeque::new(),
            handles: Vec::new(),
            ledger: Ledger::default(),
            tuner: Tuner::default(),
            allowance: Allowance { cpus: 1, cores: 1.0 },
            awaiting_shutdown: Vec::new(),
        };
        let (state, threads_gone) = (Mutex::new(state), Condvar::new());
        Arc::new(Self { name: name.into(), watch_group, state, threads_gone })
    }

    pub fn lock(&self) -> Locked<'_> {
        self.state.lock()
    }

    pub fn try_lock(&self) -> Option<Locked<'_>> {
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
        state.ledger.note_arrival(now);
        let job = Pending { task, name, arrived: now };
        // With nothing else going on, the job goes straight to a thread, which then need not take
        // the lock first. In a burst the queue is better: running threads spare others the waking.
        if state.is_at_rest()
            && let Some(seat) = state.idle.pop_back()
        {
            let ticket = state.queue.bypass(key);
            seat.call(Call::Run(ticket, job));
            state.busy = 1;
            state.ledger.note_start(Ticks::ZERO);
            state.ledger.note_load(now, Load { busy: 1, ..Load::default() });
            drop(state);
            seat.unpark();
            return Admission::Queued(ticket);
        }
        let depth = state.depth();
        let ticket = state.queue.push(key, job);
        let full = state.depth() > depth.max(state.settings.queue_limit);
        let refusal = match state.settings.when_full {
            _ if state.phase == Phase::Closed => Some("its pool has shut down"),
            WhenFull::Fail if full => Some("its pool's queue is full"),
            _ if state.queue.len() > MAX_JOBS => Some("4,194,304 jobs already wait for its pool"),
            _ => None,
        };
        if let Some(reason) = refusal {
            let job = state.queue.remove(ticket).expect("it was just queued");
            state.ledger.note_rejections(1);
            drop(state);
            job.task.here().refuse(reason);
            return Admission::Refused;
        }
        if full {
            state.waiting.insert(ticket.number, None);
        }
        self.settle(state, now, Summon::One);
        if full { Admission::Waiting(ticket) } else { Admission::Queued(ticket) }
    }

    /// Restores the invariant, and then unlocks and does the waking that this took.
    pub fn settle(self: &Arc<Self>, mut state: Locked<'_>, now: Stamp, summon: Summon) {
        let startable = state.startable();
        let load = Load {
            busy: state.busy,
            short_of_threads: state.queue.ready() > startable,
            held_by_keys: state.queue.held() > 0,
        };
        state.ledger.note_load(now, load);

        let most = match summon {
            Summon::Nobody => 0,
            Summon::One => usize::from(state.coming == 0),
            Summon::Two => 2,
        };
        // A thread that must retire is woken too.
        let surplus = state.threads.saturating_sub(state.settings.threads);
        let wanted = if state.phase == Phase::Open { startable.max(surplus) } else { usize::MAX };
        let (mut woken, mut to_start) = ([None, None], 0);
        for slot in &mut woken[..most] {
            if state.coming < wanted
                && let Some(seat) = state.idle.pop_back()
            {
                seat.call(Call::Look(now));
                *slot = Some(seat);
            } else if state.coming < startable && state.threads < state.settings.threads {
                state.threads += 1;
                to_start += 1;
            } else {
                break;
            }
            state.coming += 1;
        }

        let mut wakers = Vec::new();
        let past_limit = (state.queue.len() - startable).saturating_sub(state.settings.queue_limit);
        while state.waiting.len() > past_limit {
            wakers.extend(state.waiting.pop_first().and_then(|(_, waker)| waker));
        }
        // A thread that shuts its own pool down waits for all but itself.
        let few_threads = state.phase != Phase::Open && state.threads <= 1;
        if state.threads == 0 {
            wakers.append(&mut state.awaiting_shutdown);
        }
        let stack_size = state.settings.stack_size;
        drop(state);

        woken.into_iter().flatten().for_each(|seat| seat.unpark());
        (0..to_start).for_each(|_| self.start_thread(stack_size));
        wakers.into_iter().for_each(Waker::wake);
        if few_threads {
            self.threads_gone.notify_all();
        }
    }

    fn start_thread(self: &Arc<Self>, stack_size: usize) {
        let started = worker::start(self.clone(), stack_size);
        let mut state = self.lock();
        if let Ok(handle) = started {
            return state.handles.push(handle);
        }
        state.threads -= 1;
        state.coming -= 1;
        // The threads that there are will get to the jobs. With none, they would wait for ever.
        let stranded = if state.threads == 0 { state.queue.drain() } else { Vec::new() };
        state.ledger.note_rejections(stranded.len());
        self.settle(state, Stamp::now(), Summon::Nobody);
        for job in stranded {
            job.task.here().refuse("the system would not give its pool a thread");
        }
    }

    /// Returns whether the job had yet to start.
    pub fn cancel(self: &Arc<Self>, ticket: Ticket) -> bool {
        let mut state = self.lock();
        let Some(job) = state.queue.remove(ticket) else { return false };
        let waker = state.waiting.remove(&ticket.number).flatten();
        self.settle(state, Stamp::now(), Summon::One);
        drop(job);
        waker.into_iter().for_each(Waker::wake);
        true
    }

    pub fn poll_place(&self, ticket: Ticket, cx: &Context<'_>) -> Poll<()> {
        let mut waker = Some(cx.waker().clone());
        let mut state = self.lock();
        let Some(slot) = state.waiting.get_mut(&ticket.number) else { return Poll::Ready(()) };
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
        self.settle(state, Stamp::now(), Summon::One);
    }

    pub fn is_closed(&self) -> bool {
        self.lock().phase == Phase::Closed
    }

    pub fn set_phase(self: &Arc<Self>, phase: Phase) {
        let mut state = self.lock();
        state.phase = phase;
        self.settle(state, Stamp::now(), Summon::One);
        self.threads_gone.notify_all();
    }

    pub fn poll_threads_gone(&self, cx: &Context<'_>) -> Poll<()> {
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

    /// Blocks until the other threads have gone, the pool is opened again or the time is up.
    pub fn wait_for_threads(&self, limit: Duration) {
        let own = usize::from(worker::works_for(self));
        let mut state = self.lock();
        let must_wait = |state: &mut State| state.threads > own && state.phase != Phase::Open;
        self.threads_gone.wait_while_for(&mut state, must_wait, limit);
        if state.threads == 0 {
            let handles = std::mem::take(&mut state.handles);
            drop(state);
            // A retired thread can get here through the destructor of a thread-local.
            let others =
                handles.into_iter().filter(|it| it.thread().id() != thread::current().id());
            others.for_each(|handle| drop(handle.join()));
        }
    }

    /// Cancels every job that has not started.
    pub fn abandon(self: &Arc<Self>) -> Shutdown {
        let mut state = self.lock();
        let (jobs, still_running) = (state.queue.drain(), state.busy);
        self.settle(state, Stamp::now(), Summon::One);
        Shutdown { cancelled: jobs.len(), still_running }
    }
}

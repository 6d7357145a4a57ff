//! A pool's worker thread. It runs jobs, parks when there are none, and exits when it is surplus or
//! has been idle for too long.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use super::meter::Meter;
use super::parker::{Parker, Wakeup};
use super::queue::{JobId, QueuedJob};
use super::scheduler::{Phase, PoolScheduler, StateGuard, WakeLimit};
use crate::heartbeat::{Activity, HeartbeatWriter, registry};
use crate::sys::clock::Stamp;
use crate::sys::thread::stack_position;

/// An idle worker flushes its measurements to the pool after this long.
const FLUSH_METER_AFTER: Duration = Duration::from_millis(250);

thread_local! {
    /// The pool that the current thread works for, or null. It is only compared.
    static CURRENT_POOL: Cell<*const PoolScheduler> = const { Cell::new(std::ptr::null()) };
}

/// Whether the calling thread is one of the workers of `pool`.
pub fn is_current_pool(pool: &PoolScheduler) -> bool {
    std::ptr::eq(CURRENT_POOL.get(), pool)
}

pub fn spawn(pool: Arc<PoolScheduler>, stack_size: usize) -> io::Result<thread::JoinHandle<()>> {
    let name = format!("pool-{}", pool.name.replace(char::is_control, "?"));
    thread::Builder::new().name(name).stack_size(stack_size).spawn(move || {
        CURRENT_POOL.set(Arc::as_ptr(&pool));
        let watched = registry::add_worker(&pool.watch_group, pool.name.clone());
        let heartbeat = watched.as_ref().map(|it| HeartbeatWriter::new(Arc::clone(it)));
        let parker = Arc::new(Parker::for_current_thread());
        Worker { pool: &pool, parker, heartbeat, meter: Meter::new(), wake_limit: WakeLimit::Two }
            .work();
    })
}

struct Worker<'a> {
    pool: &'a Arc<PoolScheduler>,
    parker: Arc<Parker>,
    /// None if the process has more threads than the watch can hold.
    heartbeat: Option<Rc<HeartbeatWriter>>,
    meter: Meter,
    /// How many other threads this one may wake when it takes its next job.
    wake_limit: WakeLimit,
}

impl<'a> Worker<'a> {
    #[inline(never)]
    fn work(mut self) {
        let _entered = self.heartbeat.as_ref().map(|heartbeat| heartbeat.enter(stack_position()));
        let mut state = self.lock();
        state.waking -= 1;
        let mut timed_out = false;
        loop {
            let surplus = state.threads > state.settings.threads;
            if !surplus && let Some((id, job)) = state.queue.pop() {
                (state, timed_out) = (self.start_job(state, id, job), false);
            } else if !surplus && !timed_out && state.phase == Phase::Open {
                (state, timed_out) = self.park(state);
            } else if self.meter.has_jobs() {
                drop(state);
                state = self.flush_meter();
            } else {
                return self.exit(state);
            }
        }
    }

    fn start_job(
        &mut self,
        mut state: StateGuard<'a>,
        id: JobId,
        job: QueuedJob,
    ) -> StateGuard<'a> {
        let started = Stamp::now();
        state.busy += 1;
        state.stats.record_start(started - job.arrived);
        let caller = state.waiting_callers.remove(&id.sequence).flatten();
        let wake_limit = std::mem::replace(&mut self.wake_limit, WakeLimit::One);
        self.pool.unlock_and_notify(state, started, wake_limit);
        caller.into_iter().for_each(Waker::wake);
        self.run(id, job, started)
    }

    fn run(&mut self, id: JobId, job: QueuedJob, started: Stamp) -> StateGuard<'a> {
        self.heartbeat.iter().for_each(|heartbeat| heartbeat.wake(Activity::handler(job.name)));
        let unfinished = job.task.into_runner().poll(&mut Context::from_waker(Waker::noop()));
        debug_assert!(unfinished.is_none(), "a job's future is ready at its first poll");
        self.heartbeat.iter().for_each(|heartbeat| heartbeat.idle());

        // The caller already has its result, so the time spent measuring does not delay it.
        let due = self.meter.note_job(started, Stamp::now());
        let mut state = if due { self.flush_meter() } else { self.lock() };
        state.busy -= 1;
        state.stats.record_completion();
        state.queue.release(id);
        state
    }

    /// Takes the pool's lock. Any wait for it is reported to the meter, so that it does not count
    /// as time for which a job was blocked.
    fn lock(&mut self) -> StateGuard<'a> {
        self.pool.try_lock().unwrap_or_else(|| {
            let (start, state) = (Stamp::now(), self.pool.lock());
            self.meter.note_locking(Stamp::now() - start);
            state
        })
    }

    /// Reads the thread's clocks, then takes the lock, records the measurements and lets the tuner
    /// resize the pool.
    fn flush_meter(&mut self) -> StateGuard<'a> {
        let (batch, allowance) = (self.meter.read(), self.meter.allowance());
        let mut state = self.lock();
        let now = Stamp::now();
        state.stats.record_batch(now, &batch);
        state.allowance = allowance;
        self.meter.share_with(state.busy);
        let (counters, limits) = (state.stats.counters(now), state.limits());
        let follow = state.settings.follow.clone();
        state.settings.threads = state.tuner.review(now, counters, limits, follow);
        if state.settings.threads == limits.size {
            return state;
        }
        self.pool.unlock_and_notify(state, now, WakeLimit::One);
        self.lock()
    }

    /// Parks until the scheduler wakes this thread. The flag is true if the idle timeout passed
    /// instead.
    fn park(&mut self, mut state: StateGuard<'a>) -> (StateGuard<'a>, bool) {
        let (since, timeout) = (Stamp::now(), state.settings.idle_timeout);
        state.idle.push_back(self.parker.clone());
        self.meter.note_sleep(since);
        self.pool.unlock_and_notify(state, since, WakeLimit::One);
        let mut idle_for = Duration::ZERO;
        let wakeup = loop {
            let park_for =
                if self.meter.has_jobs() { timeout.min(FLUSH_METER_AFTER) } else { timeout };
            self.meter.note_park();
            thread::park_timeout(park_for.saturating_sub(idle_for));
            if let Some(wakeup) = self.parker.take_wakeup() {
                break wakeup;
            }
            let now = Stamp::now();
            idle_for = (now - since).duration();
            let flush_is_due = self.meter.has_jobs() && idle_for >= FLUSH_METER_AFTER;
            let mut state = if flush_is_due { self.flush_meter() } else { self.lock() };
            if let Some(wakeup) = self.parker.take_wakeup() {
                break wakeup;
            }
            if idle_for >= timeout {
                let index = state.idle.iter().position(|parker| Arc::ptr_eq(parker, &self.parker));
                state.idle.remove(index.expect("a thread that was not woken is on the idle list"));
                self.meter.note_wake(now);
                return (state, true);
            }
        };
        match wakeup {
            Wakeup::Run(id, job) => {
                self.meter.note_wake(job.arrived);
                (self.run(id, job, Stamp::now()), false)
            }
            Wakeup::CheckQueue(at) => {
                self.meter.note_wake(at);
                self.wake_limit = WakeLimit::Two;
                let mut state = self.lock();
                state.waking -= 1;
                (state, false)
            }
        }
    }

    fn exit(&self, mut state: StateGuard<'a>) {
        state.threads -= 1;
        // A thread's stack is freed only once its handle is dropped.
        let finished: Vec<_> = state.handles.extract_if(.., |it| it.is_finished()).collect();
        self.pool.unlock_and_notify(state, Stamp::now(), WakeLimit::Two);
        drop(finished);
    }
}

//! A pool's thread: it runs jobs, parks when there are none, and retires.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::Mutex;

use super::meter::Meter;
use super::queue::Ticket;
use super::shared::{Locked, Pending, Phase, Shared, Summon};
use crate::heartbeat::{Activity, HeartbeatWriter, registry};
use crate::sys::clock::Stamp;
use crate::sys::thread::stack_position;

/// An idle thread hands in what it has measured after this long.
const HAND_IN_AFTER: Duration = Duration::from_millis(250);

thread_local! {
    static EMPLOYER: Cell<*const Shared> = const { Cell::new(std::ptr::null()) };
}

/// Where an idle thread is found.
pub struct Seat {
    thread: Thread,
    /// Set, under the pool's lock, as the seat is taken off the idle list.
    call: Mutex<Option<Call>>,
}

/// Why an idle thread is woken.
pub enum Call {
    /// To look at the queue.
    Look(Stamp),
    /// To run this job, which the pool already counts as running.
    Run(Ticket, Pending),
}

impl Seat {
    pub fn call(&self, call: Call) {
        *self.call.lock() = Some(call);
    }

    pub fn unpark(&self) {
        self.thread.unpark();
    }

    fn take_call(&self) -> Option<Call> {
        self.call.lock().take()
    }
}

pub fn works_for(pool: &Shared) -> bool {
    std::ptr::eq(EMPLOYER.get(), pool)
}

pub fn start(pool: Arc<Shared>, stack_size: usize) -> io::Result<thread::JoinHandle<()>> {
    let name = format!("pool-{}", pool.name.replace(char::is_control, "?"));
    thread::Builder::new().name(name).stack_size(stack_size).spawn(move || {
        EMPLOYER.set(Arc::as_ptr(&pool));
        let watched = registry::add_worker(&pool.watch_group, pool.name.clone());
        let writer = watched.as_ref().map(|heartbeat| HeartbeatWriter::new(Arc::clone(heartbeat)));
        let seat = Arc::new(Seat { thread: thread::current(), call: Mutex::new(None) });
        Worker { pool: &pool, seat, writer, meter: Meter::new(), summon: Summon::Two }.work();
    })
}

struct Worker<'a> {
    pool: &'a Arc<Shared>,
    seat: Arc<Seat>,
    /// None if the process has more threads than can be watched.
    writer: Option<Rc<HeartbeatWriter>>,
    meter: Meter,
    /// What taking the next job allows.
    summon: Summon,
}

impl<'a> Worker<'a> {
    #[inline(never)]
    fn work(mut self) {
        let _entered = self.writer.as_ref().map(|writer| writer.enter(stack_position()));
        let mut state = self.lock();
        state.coming -= 1;
        let mut idled_out = false;
        loop {
            let surplus = state.threads > state.settings.threads;
            if !surplus && let Some((ticket, job)) = state.queue.pop() {
                (state, idled_out) = (self.take(state, ticket, job), false);
            } else if !surplus && !idled_out && state.phase == Phase::Open {
                (state, idled_out) = self.idle(state);
            } else if self.meter.has_jobs() {
                drop(state);
                state = self.hand_in();
            } else {
                return self.retire(state);
            }
        }
    }

    fn take(&mut self, mut state: Locked<'a>, ticket: Ticket, job: Pending) -> Locked<'a> {
        let taken = Stamp::now();
        state.busy += 1;
        state.ledger.note_start(taken - job.arrived);
        let caller = state.waiting.remove(&ticket.number).flatten();
        self.pool.settle(state, taken, std::mem::replace(&mut self.summon, Summon::One));
        caller.into_iter().for_each(Waker::wake);
        self.run(ticket, job, taken)
    }

    fn run(&mut self, ticket: Ticket, job: Pending, taken: Stamp) -> Locked<'a> {
        self.writer.iter().for_each(|writer| writer.wake(Activity::handler(job.name)));
        let unfinished = job.task.here().poll(&mut Context::from_waker(Waker::noop()));
        debug_assert!(unfinished.is_none(), "a job's future is ready at its first poll");
        self.writer.iter().for_each(|writer| writer.idle());

        // The caller has its result by now, so measuring delays nobody who waits for this job.
        let due = self.meter.note_job(taken, Stamp::now());
        let mut state = if due { self.hand_in() } else { self.lock() };
        state.busy -= 1;
        state.ledger.note_completion();
        state.queue.release(ticket);
        state
    }

    /// Takes the pool's lock, and keeps any wait for it from passing as a job's.
    fn lock(&mut self) -> Locked<'a> {
        self.pool.try_lock().unwrap_or_else(|| {
            let (start, state) = (Stamp::now(), self.pool.lock());
            self.meter.note_locking(Stamp::now() - start);
            state
        })
    }

    /// Reads the thread's clocks, and then takes the lock and records what they say.
    fn hand_in(&mut self) -> Locked<'a> {
        let (batch, allowance) = (self.meter.read(), self.meter.allowance());
        let mut state = self.lock();
        let now = Stamp::now();
        state.ledger.note_batch(now, &batch);
        state.allowance = allowance;
        self.meter.share_with(state.busy);
        let (totals, limits) = (state.ledger.totals(now), state.limits());
        let follow = state.settings.follow.clone();
        state.settings.threads = state.tuner.review(now, totals, limits, follow);
        if state.settings.threads == limits.size {
            return state;
        }
        self.pool.settle(state, now, Summon::One);
        self.lock()
    }

    /// Parks until the thread is called. Returns whether it was instead idle for too long.
    fn idle(&mut self, mut state: Locked<'a>) -> (Locked<'a>, bool) {
        let (since, timeout) = (Stamp::now(), state.settings.idle_timeout);
        state.idle.push_back(self.seat.clone());
        self.meter.fall_asleep(since);
        self.pool.settle(state, since, Summon::One);
        let mut idle_for = Duration::ZERO;
        let call = loop {
            let nap = if self.meter.has_jobs() { timeout.min(HAND_IN_AFTER) } else { timeout };
            self.meter.note_park();
            thread::park_timeout(nap.saturating_sub(idle_for));
            if let Some(call) = self.seat.take_call() {
                break call;
            }
            let now = Stamp::now();
            idle_for = (now - since).duration();
            let hand_in = self.meter.has_jobs() && idle_for >= HAND_IN_AFTER;
            let mut state = if hand_in { self.hand_in() } else { self.lock() };
            if let Some(call) = self.seat.take_call() {
                break call;
            }
            if idle_for >= timeout {
                let place = state.idle.iter().position(|seat| Arc::ptr_eq(seat, &self.seat));
                state.idle.remove(place.expect("a thread that was not called is on the list"));
                self.meter.wake_up(now);
                return (state, true);
            }
        };
        match call {
            Call::Run(ticket, job) => {
                self.meter.wake_up(job.arrived);
                (self.run(ticket, job, Stamp::now()), false)
            }
            Call::Look(at) => {
                self.meter.wake_up(at);
                self.summon = Summon::Two;
                let mut state = self.lock();
                state.coming -= 1;
                (state, false)
            }
        }
    }

    fn retire(&self, mut state: Locked<'a>) {
        state.threads -= 1;
        // A thread's stack is freed only once its handle is dropped.
        let finished: Vec<_> = state.handles.extract_if(.., |it| it.is_finished()).collect();
        self.pool.settle(state, Stamp::now(), Summon::Two);
        drop(finished);
    }
}

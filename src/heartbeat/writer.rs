//! The writing side of a heartbeat.
//!
//! A dispatch costs one clock reading, one comparison and one shared store. All other bookkeeping
//! waits for a checkpoint, which comes at most every 100 µs.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::backlog::Backlog;
use super::lag::LagTotals;
use super::scheduler::ForeignWorker;
use super::waker::WATCHDOG;
use super::{Activity, Beat, Heartbeat, OwnTime, Role, StallInterval, StallKind};
use crate::sys::clock::{Stamp, Ticks};
use crate::sys::procfs::ThreadFiles;
use crate::sys::signal_stack::SignalStack;
use crate::sys::usage::Usage;

const CHECKPOINT_EVERY: Duration = Duration::from_micros(100);
/// A foreign worker is asked to expose the end of its turn once the turn has lasted the threshold
/// divided by this. Shorter turns are not worth the cost.
const LONG_TURNS_PER_THRESHOLD: u64 = 8;

thread_local! {
    static CURRENT: RefCell<Option<Rc<HeartbeatWriter>>> = const { RefCell::new(None) };
}

/// Publishes the current thread's heartbeat. The thread is idle, or in exactly one dispatch.
pub struct HeartbeatWriter {
    heartbeat: Arc<Heartbeat>,
    files: Arc<ThreadFiles>,
    since: Cell<Stamp>,
    next_checkpoint: Cell<Stamp>,
    checkpoint_every: Ticks,
    renames: Cell<Renames>,
    checkpoint: RefCell<Checkpoint>,
    _signal_stack: Option<SignalStack>,
}

/// Tracks which name has held a dispatch for longest, if the dispatch changes its name.
#[derive(Clone, Copy)]
struct Renames {
    /// The start of the dispatch that the other fields describe.
    dispatch: Stamp,
    changed: Stamp,
    longest: (Ticks, Activity),
}

/// The bookkeeping, as of the last checkpoint.
struct Checkpoint {
    at: Stamp,
    lag: LagTotals,
    backlog: Backlog,
    /// Only a self-timed thread has this.
    usage: Option<Usage>,
}

/// Keeps a writer as its thread's current one, on which names and scopes act.
pub struct Entered {
    heartbeat: Arc<Heartbeat>,
    previous: Option<Rc<HeartbeatWriter>>,
}

impl HeartbeatWriter {
    /// Makes the calling thread the writer of `heartbeat`, which must have no other.
    pub fn new(heartbeat: Arc<Heartbeat>) -> Rc<Self> {
        let files = heartbeat.claim();
        let (now, lag) = (Stamp::now(), heartbeat.lag().unwrap_or_default());
        let renames =
            Renames { dispatch: Stamp(0), changed: now, longest: (Ticks::ZERO, Activity::IDLE) };
        let usage =
            heartbeat.watch_group.is_self_timed.load(Ordering::Relaxed).then(Usage::default);
        Rc::new(Self {
            heartbeat,
            files,
            since: Cell::new(now),
            next_checkpoint: Cell::new(now),
            checkpoint_every: CHECKPOINT_EVERY.into(),
            renames: Cell::new(renames),
            checkpoint: RefCell::new(Checkpoint { at: now, lag, backlog: Backlog::new(), usage }),
            _signal_stack: SignalStack::install(),
        })
    }

    /// Makes this the thread's current writer. `stack_floor` is an address in the frame that calls
    /// the handlers, or `u64::MAX`.
    pub fn enter(self: &Rc<Self>, stack_floor: u64) -> Entered {
        self.heartbeat.stack_floor.store(stack_floor, Ordering::Relaxed);
        self.heartbeat.entered.store(true, Ordering::Relaxed);
        // A loop can shut down while its thread exits, when `CURRENT` may be gone.
        let previous = CURRENT.try_with(|current| current.replace(Some(self.clone())));
        Entered { heartbeat: self.heartbeat.clone(), previous: previous.ok().flatten() }
    }

    /// The calling thread's writer, for code that labels too often to look it up each time.
    pub fn current() -> Option<Rc<Self>> {
        CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
    }

    /// Runs `action` on the calling thread's writer, if it has one. It must not call user code.
    #[inline]
    pub fn with_current<R>(action: impl FnOnce(&Self) -> R) -> Option<R> {
        CURRENT.try_with(|current| current.borrow().as_deref().map(action)).ok().flatten()
    }

    /// Whether the calling thread has a writer whose heartbeat is still watched.
    pub fn is_watched() -> bool {
        let is_over = |it: &Heartbeat| {
            it.is_retired() || it.foreign().is_some_and(|it| it.scheduler.has_shut_down())
        };
        Self::with_current(|writer| !is_over(&writer.heartbeat)) == Some(true)
    }

    #[cfg(feature = "tokio")]
    pub fn heartbeat(&self) -> &Arc<Heartbeat> {
        &self.heartbeat
    }

    /// A self-timed thread's totals at its last checkpoint.
    #[cfg(feature = "tokio")]
    pub fn usage_at_checkpoint(&self) -> Option<Usage> {
        self.checkpoint.borrow().usage
    }

    #[inline]
    pub fn activity(&self) -> Activity {
        Activity(self.heartbeat.beat.load(Ordering::Relaxed) as u16)
    }

    /// When the dispatch in progress began.
    #[inline]
    pub fn since(&self) -> Stamp {
        self.since.get()
    }

    /// Ends idleness and begins a dispatch. A parked watchdog is woken here, before any handler
    /// runs.
    #[inline]
    pub fn wake(&self, activity: Activity) {
        let mut last = self.checkpoint.borrow_mut();
        if let Some(usage) = &mut last.usage {
            self.time_since(usage);
        }
        let now = Stamp::now();
        if let Some(worker) = self.heartbeat.foreign() {
            worker.note_progress();
        }
        self.heartbeat.lag.write(last.lag.advance(now, Some(now)));
        last.at = now;
        self.heartbeat.wakes.store(self.heartbeat.wakes() + 1, Ordering::Relaxed);
        self.next_checkpoint.set(now + self.checkpoint_every);
        self.publish(now, activity);
        // A pool's job limit is long, so the watchdog visits its threads on a timer.
        if matches!(self.heartbeat.role, Role::Loop(_)) && WATCHDOG.parking.must_wake() {
            WATCHDOG.wake_as_of(now);
        }
    }

    /// Ends one dispatch and begins the next. Returns whether that was a checkpoint.
    #[inline]
    pub fn begin(&self, activity: Activity) -> bool {
        self.begin_at(Stamp::now(), activity)
    }

    /// As [`Self::begin`], for a caller that has just read the clock.
    #[inline]
    pub fn begin_at(&self, now: Stamp, activity: Activity) -> bool {
        let is_due = now >= self.next_checkpoint.get();
        if is_due {
            self.take_checkpoint(now);
        }
        self.publish(now, activity);
        is_due
    }

    /// Begins a dispatch, for a caller that does not keep track of whether the thread is idle.
    #[inline]
    pub fn start(&self, activity: Activity) {
        if self.activity() == Activity::IDLE {
            self.wake(activity);
        } else {
            self.begin(activity);
        }
    }

    /// Ends the dispatch in progress, with nothing left waiting.
    #[inline]
    pub fn idle(&self) {
        let now = Stamp::now();
        if now >= self.next_checkpoint.get() {
            self.take_checkpoint(now);
        }
        let mut last = self.checkpoint.borrow_mut();
        self.heartbeat.lag.write(last.lag.advance(now, None));
        self.finish_backlog(last.backlog.close(now));
        self.publish(now, Activity::IDLE);
    }

    /// Says that the loop looked for new work just before the dispatch in progress.
    #[inline]
    pub fn end_turn(&self) {
        self.finish_backlog(self.checkpoint.borrow_mut().backlog.end_turn());
    }

    /// Says when the oldest work that may be waiting began to wait, as of this dispatch's start.
    #[inline]
    pub fn set_oldest(&self, oldest: Stamp) {
        let lag = &mut self.checkpoint.borrow_mut().lag;
        if lag.oldest() != Some(oldest) {
            self.heartbeat.lag.write(lag.advance(self.since.get(), Some(oldest)));
        }
    }

    /// Changes the dispatch's name, and keeps track of which name held it for longest.
    #[inline]
    pub fn rename(&self, activity: Activity) {
        let now = Stamp::now();
        let longest = self.longest_name(now);
        self.renames.set(Renames { dispatch: self.since.get(), changed: now, longest });
        self.relabel(activity);
    }

    /// Changes the dispatch's name without reading the clock. Only samples see this name.
    #[inline]
    pub fn relabel(&self, activity: Activity) {
        self.write_beat(self.since.get(), activity);
    }

    /// Says that the waiting up to this dispatch's start is not to count as a backlog.
    pub(super) fn reset_backlog(&self) {
        self.finish_backlog(self.checkpoint.borrow_mut().backlog.close(self.since.get()));
    }

    #[inline]
    fn publish(&self, since: Stamp, activity: Activity) {
        self.since.set(since);
        self.write_beat(since, activity);
    }

    #[inline]
    fn write_beat(&self, since: Stamp, activity: Activity) {
        self.heartbeat.beat.store(Beat { since, activity }.pack(), Ordering::Release);
    }

    #[inline]
    fn longest_name(&self, now: Stamp) -> (Ticks, Activity) {
        let (renames, since) = (self.renames.get(), self.since.get());
        if renames.dispatch != since {
            (now - since, self.activity())
        } else if now - renames.changed > renames.longest.0 {
            (now - renames.changed, self.activity())
        } else {
            renames.longest
        }
    }

    #[cold]
    fn take_checkpoint(&self, now: Stamp) {
        self.next_checkpoint.set(now + self.checkpoint_every);
        let last = &mut *self.checkpoint.borrow_mut();
        let (threshold, activity) =
            (self.heartbeat.watch_group.threshold(), self.longest_name(now).1);
        let own_time = last.usage.as_mut().map(|usage| self.time_since(usage));
        let start = match self.heartbeat.foreign() {
            Some(worker) => self.follow_turns(worker, last, now),
            None => self.since.get(),
        };
        let elapsed = now - std::mem::replace(&mut last.at, now);
        if now - start > threshold {
            self.finish_backlog(last.backlog.close(now));
            let run_queue_at_end = self.files.run_queue_if_kept();
            let kind = StallKind::Dispatch { activity, run_queue_at_end, own_time };
            self.heartbeat.push_finished(StallInterval { start, end: now, kind });
        } else if let Some(oldest) = last.lag.oldest().filter(|_| !activity.is_expected()) {
            // Charging the whole interval to the dispatch that ended it is fair on average.
            last.backlog.charge(activity.name(), elapsed);
            if let Some(stall) = last.backlog.observe(now, oldest, threshold) {
                self.heartbeat.backlog.write(&stall.pack());
            }
        }
    }

    /// Brings the lag and the backlog up to date with the turns that a foreign worker has made
    /// since the last checkpoint. Returns the start of the dispatch that is ending, or `now` if it
    /// held several turns or the worker is retired, so that it is not recorded as a stall.
    fn follow_turns(&self, worker: &ForeignWorker, last: &mut Checkpoint, now: Stamp) -> Stamp {
        let (since, threshold) = (self.since.get(), self.heartbeat.watch_group.threshold());
        let (change, is_retired) = (worker.note_progress(), self.heartbeat.is_retired());
        let has_many_turns = change.has_turned && self.activity() == Activity::UNNAMED;
        let start = if has_many_turns || is_retired { now } else { since };
        let mut restart_lag = |busy_until: Stamp, busy_from: Stamp| {
            self.heartbeat.lag.write(last.lag.advance(busy_until, None));
            self.heartbeat.lag.write(last.lag.advance(busy_from, Some(busy_from)));
        };
        if now - since > threshold {
            restart_lag(since, now);
            self.finish_backlog(last.backlog.close(now));
            if has_many_turns && !is_retired {
                worker.note_many_turns(since, now);
            }
        } else if change.has_parked || is_retired {
            restart_lag(last.at, start);
            self.finish_backlog(last.backlog.close(start));
        } else if change.has_turned {
            restart_lag(start, start);
            self.finish_backlog(last.backlog.end_turn());
        }
        let turn = last.lag.oldest().map_or(0, |began| (now - began).0).max((now - start).0);
        if turn > threshold.0 / LONG_TURNS_PER_THRESHOLD {
            worker.scheduler.expose_next_turn();
        }
        start
    }

    /// Reads the thread's clocks into `usage`, and returns its own time since the last reading.
    #[cold]
    fn time_since(&self, usage: &mut Usage) -> OwnTime {
        let before = std::mem::replace(usage, usage.read_again(&self.files));
        let split = usage.split_since(&before);
        let [cpu, blocked] =
            [split.cpu, split.blocked].map(|it| Duration::from_secs_f64(it).into());
        OwnTime { cpu, blocked }
    }

    #[inline]
    fn finish_backlog(&self, ended: Option<StallInterval>) {
        if let Some(stall) = ended {
            self.heartbeat.push_finished(stall);
            self.heartbeat.backlog.write(&[0]);
        }
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        self.heartbeat.entered.store(false, Ordering::Relaxed);
        // While the thread exits, its current writer may already be gone.
        let _ = CURRENT.try_with(|current| current.replace(self.previous.take()));
    }
}

//! The writing side of a heartbeat.
//!
//! A dispatch costs one clock reading, one comparison and one shared store. All other bookkeeping
//! waits for a checkpoint, which comes at most every 100 µs. Only a checkpoint in every few
//! milliseconds makes system calls: it reads the thread's clocks, and pushes the watchdog's timer back.

mod checkpoint;
mod names;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::backlog::Backlog;
use super::reading::OwnReading;
use super::waker::WATCHDOG;
use super::{Activity, Beat, Heartbeat, Role, StallInterval};
use crate::sys::clock::{Stamp, Ticks};
use crate::sys::signal_stack::SignalStack;
use crate::sys::usage::Usage;
use checkpoint::Checkpoint;
use names::Names;

const CHECKPOINT_EVERY: Duration = Duration::from_micros(100);

thread_local! {
    static CURRENT: RefCell<Option<Rc<HeartbeatWriter>>> = const { RefCell::new(None) };
}

/// Publishes the current thread's heartbeat. The thread is idle, or in exactly one dispatch.
pub struct HeartbeatWriter {
    heartbeat: Arc<Heartbeat>,
    /// Reads the thread's totals, given the last that were read.
    read_usage: Box<dyn Fn(&Usage) -> Usage>,
    reads_at_each_checkpoint: bool,
    /// These two are a copy of the beat, which saves a cache miss after each system call.
    since: Cell<Stamp>,
    activity: Cell<Activity>,
    next_checkpoint: Cell<Stamp>,
    checkpoint_every: Ticks,
    names: RefCell<Names>,
    has_news: Cell<bool>,
    checkpoint: RefCell<Checkpoint>,
    _signal_stack: Option<SignalStack>,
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
        Self::with_clocks(heartbeat, Box::new(move |last| last.read_again(&files)))
    }

    /// As [`Self::new`], for a thread whose totals `read_usage` gives.
    pub fn with_clocks(
        heartbeat: Arc<Heartbeat>,
        read_usage: Box<dyn Fn(&Usage) -> Usage>,
    ) -> Rc<Self> {
        let (usage, lag) = (read_usage(&Usage::default()), heartbeat.lag().unwrap_or_default());
        let (now, group) = (usage.at, &heartbeat.watch_group);
        let reading =
            OwnReading { usage, wakes: heartbeat.wakes(), busy: lag.busy(), is_wake_up: true };
        heartbeat.readings.push(&reading.pack());
        let checkpoint =
            Checkpoint { at: now, lag, backlog: Backlog::new(), reading, has_short_spells: false };
        Rc::new(Self {
            read_usage,
            reads_at_each_checkpoint: group.reads_at_each_checkpoint.load(Ordering::Relaxed),
            since: Cell::new(now),
            activity: Cell::new(heartbeat.beat().activity),
            heartbeat,
            next_checkpoint: Cell::new(now),
            checkpoint_every: CHECKPOINT_EVERY.into(),
            names: RefCell::new(Names::new()),
            has_news: Cell::new(false),
            checkpoint: RefCell::new(checkpoint),
            _signal_stack: SignalStack::install(),
        })
    }

    /// Makes this the thread's current writer. `stack_floor` is an address in the frame that calls
    /// the handlers, or `u64::MAX`.
    pub fn enter(self: &Rc<Self>, stack_floor: u64) -> Entered {
        self.heartbeat.stack_floor.store(stack_floor, Ordering::Relaxed);
        self.heartbeat.entered.store(true, Ordering::Relaxed);
        // Whatever the thread has waited for until now, it was not this loop's work.
        if self.is_reading_due(&self.checkpoint.borrow(), Stamp::now()) {
            let last = &mut *self.checkpoint.borrow_mut();
            self.publish_reading(self.read(last), last);
        }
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

    /// The thread's totals when it last read them.
    #[cfg(feature = "tokio")]
    pub fn last_usage(&self) -> Usage {
        self.checkpoint.borrow().reading.usage
    }

    #[inline]
    pub fn activity(&self) -> Activity {
        self.activity.get()
    }

    /// When the dispatch in progress began.
    #[inline]
    pub fn since(&self) -> Stamp {
        self.since.get()
    }

    /// Ends idleness and begins a dispatch. The watchdog is made ready before any handler runs.
    #[inline]
    pub fn wake(&self, activity: Activity) {
        let (heartbeat, last) = (&*self.heartbeat, &mut *self.checkpoint.borrow_mut());
        heartbeat.wakes.store(heartbeat.wakes() + 1, Ordering::Relaxed);
        let mut now = Stamp::now();
        if self.is_reading_due(last, now) {
            now = self.measure_wake_up(last);
        }
        if let Some(worker) = heartbeat.foreign() {
            worker.note_progress();
        }
        heartbeat.lag.write(last.lag.advance(now, Some(now)));
        last.at = now;
        self.next_checkpoint.set(now + self.checkpoint_every);
        self.publish(now, activity);
        self.tell_news();
        match (&heartbeat.timer, &heartbeat.role) {
            (Some(timer), _) => timer.keep_ahead(Stamp::now(), heartbeat.watch_group.threshold()),
            (None, Role::Loop(_)) if WATCHDOG.parking.must_wake() => WATCHDOG.wake_as_of(now),
            (None, _) => {}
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
            self.take_checkpoint(now, activity);
        } else {
            self.publish(now, activity);
        }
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
        let mut now = Stamp::now();
        if now >= self.next_checkpoint.get() {
            now = self.do_bookkeeping(now);
        }
        let mut last = self.checkpoint.borrow_mut();
        self.heartbeat.lag.write(last.lag.advance(now, None));
        self.finish_backlog(last.backlog.close(now));
        self.publish(now, Activity::IDLE);
        self.tell_news();
        if let Some(timer) = &self.heartbeat.timer
            && !last.expects_work_soon(self.heartbeat.wakes())
        {
            timer.disarm();
        }
    }

    /// Says that the loop looked for new work just before the dispatch in progress.
    #[inline]
    pub fn end_turn(&self) {
        self.finish_backlog(self.checkpoint.borrow_mut().backlog.end_turn());
        self.tell_news();
    }

    /// Says when the oldest work that may be waiting began to wait, as of this dispatch's start.
    #[inline]
    pub fn set_oldest(&self, oldest: Stamp) {
        let lag = &mut self.checkpoint.borrow_mut().lag;
        if lag.oldest() != Some(oldest) {
            self.heartbeat.lag.write(lag.advance(self.since.get(), Some(oldest)));
        }
    }

    /// Gives the dispatch a name within its present one.
    #[inline]
    pub fn rename(&self, inner: Activity) {
        let outer = self.activity();
        self.names.borrow_mut().change(self.since.get(), outer, [outer, inner], Stamp::now);
        self.relabel(inner);
    }

    /// Gives the dispatch back the name that it had before a [`Self::rename`].
    #[inline]
    pub fn restore_name(&self, outer: Activity) {
        let inner = self.activity();
        self.names.borrow_mut().change(self.since.get(), inner, [outer, inner], Stamp::now);
        self.relabel(outer);
    }

    /// Changes the dispatch's name for the watchdog's samples alone.
    #[inline]
    pub fn relabel(&self, activity: Activity) {
        self.write_beat(self.since.get(), activity);
    }

    /// Says that the waiting up to this dispatch's start is not to count as a backlog.
    pub(super) fn reset_backlog(&self) {
        self.finish_backlog(self.checkpoint.borrow_mut().backlog.close(self.since.get()));
        self.tell_news();
    }

    #[inline]
    fn publish(&self, since: Stamp, activity: Activity) {
        self.since.set(since);
        self.write_beat(since, activity);
    }

    #[inline]
    fn write_beat(&self, since: Stamp, activity: Activity) {
        self.activity.set(activity);
        self.heartbeat.beat.store(Beat { since, activity }.pack(), Ordering::Release);
    }

    #[inline]
    fn finish_backlog(&self, ended: Option<StallInterval>) {
        if let Some(stall) = ended {
            self.finish(stall);
            self.heartbeat.backlog.write(&[0]);
        }
    }

    #[cold]
    fn finish(&self, stall: StallInterval) {
        self.heartbeat.finished.push(&stall.pack());
        self.has_news.set(true);
    }

    /// Wakes the watchdog if a stall has ended, or a backlog has begun. The beat after it must have
    /// been published, or the watchdog would leave it for a later visit.
    #[inline]
    fn tell_news(&self) {
        if self.has_news.get() {
            self.has_news.set(false);
            self.heartbeat.wake_watchdog();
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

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
use super::bell::BELL;
use super::{Activity, Beat, Heartbeat, Role, Span, SpanKind, lag};
use crate::sys::clock::{Stamp, Ticks};
use crate::sys::signal_stack::SignalStack;

const CHECKPOINT_EVERY: Duration = Duration::from_micros(100);

thread_local! {
    static CURRENT: RefCell<Option<Rc<HeartbeatWriter>>> = const { RefCell::new(None) };
}

/// A thread's pen for its heartbeat. The thread is idle, or in exactly one dispatch.
pub struct HeartbeatWriter {
    heartbeat: Arc<Heartbeat>,
    since: Cell<Stamp>,
    next_checkpoint: Cell<Stamp>,
    checkpoint_every: Ticks,
    names: Cell<Names>,
    books: RefCell<Books>,
    _signal_stack: Option<SignalStack>,
}

/// For a dispatch that changes its name: the name that has held it for longest.
#[derive(Clone, Copy)]
struct Names {
    /// The dispatch that the other fields describe.
    dispatch: Stamp,
    changed: Stamp,
    longest: (Ticks, Activity),
}

struct Books {
    lag: lag::Account,
    backlog: Backlog,
    last_checkpoint: Stamp,
}

/// Keeps a writer as its thread's current one, which names and scopes act on.
pub struct Entered {
    heartbeat: Arc<Heartbeat>,
    previous: Option<Rc<HeartbeatWriter>>,
}

impl HeartbeatWriter {
    /// Makes the calling thread the writer of `heartbeat`, which must have no other.
    pub fn new(heartbeat: Arc<Heartbeat>) -> Rc<Self> {
        heartbeat.claim();
        let (now, lag) = (Stamp::now(), heartbeat.lag().unwrap_or_default());
        let names =
            Names { dispatch: Stamp(0), changed: now, longest: (Ticks::ZERO, Activity::IDLE) };
        Rc::new(Self {
            heartbeat,
            since: Cell::new(now),
            next_checkpoint: Cell::new(now),
            checkpoint_every: CHECKPOINT_EVERY.into(),
            names: Cell::new(names),
            books: RefCell::new(Books { lag, backlog: Backlog::new(), last_checkpoint: now }),
            _signal_stack: SignalStack::install(),
        })
    }

    /// `stack_floor` is an address in the frame that calls the handlers, or `u64::MAX`.
    pub fn enter(self: &Rc<Self>, stack_floor: u64) -> Entered {
        self.heartbeat.stack_floor.store(stack_floor, Ordering::Relaxed);
        self.heartbeat.entered.store(true, Ordering::Relaxed);
        Entered { heartbeat: self.heartbeat.clone(), previous: CURRENT.replace(Some(self.clone())) }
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

    /// Whether the calling thread has a writer that is still watched.
    pub fn is_watched() -> bool {
        Self::with_current(|writer| !writer.heartbeat.is_retired()) == Some(true)
    }

    #[cfg(feature = "tokio")]
    pub fn heartbeat(&self) -> &Arc<Heartbeat> {
        &self.heartbeat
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

    /// Ends idleness. The one system call, to wake a parked watchdog, is made before any handler.
    #[inline]
    pub fn wake(&self, activity: Activity) {
        self.heartbeat.watch_group.on_lap.get().inspect(|lap| lap(Activity::IDLE));
        let now = Stamp::now();
        if let Some(unmarked) = self.heartbeat.unmarked() {
            unmarked.wake(now);
        }
        let mut books = self.books.borrow_mut();
        self.heartbeat.lag.write(books.lag.settle(now, Some(now)));
        books.last_checkpoint = now;
        self.heartbeat.wakes.store(self.heartbeat.wakes() + 1, Ordering::Relaxed);
        self.next_checkpoint.set(now + self.checkpoint_every);
        self.publish(now, activity);
        // A worker's limit is long, so the watchdog looks at workers on a timer.
        if matches!(self.heartbeat.role, Role::Loop(_)) && BELL.parking.must_wake() {
            BELL.ring_as_of(now);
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
        let due = now >= self.next_checkpoint.get();
        if due {
            self.checkpoint(now);
        }
        self.publish(now, activity);
        due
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
            self.checkpoint(now);
        }
        let mut books = self.books.borrow_mut();
        self.heartbeat.lag.write(books.lag.settle(now, None));
        self.note_backlog(books.backlog.close(now));
        self.publish(now, Activity::IDLE);
    }

    /// Says that the loop looked for new work just before the dispatch in progress.
    #[inline]
    pub fn end_turn(&self) {
        self.note_backlog(self.books.borrow_mut().backlog.end_turn());
    }

    /// Says when the oldest work that may be waiting began to wait, as of this dispatch's start.
    #[inline]
    pub fn set_oldest(&self, oldest: Stamp) {
        let lag = &mut self.books.borrow_mut().lag;
        if lag.oldest() != Some(oldest) {
            self.heartbeat.lag.write(lag.settle(self.since.get(), Some(oldest)));
        }
    }

    /// Changes the dispatch's name, and keeps track of which name held it for longest.
    #[inline]
    pub fn rename(&self, activity: Activity) {
        let now = Stamp::now();
        let longest = self.longest_name(now);
        self.names.set(Names { dispatch: self.since.get(), changed: now, longest });
        self.relabel(activity);
    }

    /// Changes the dispatch's name without reading the clock. Only samples see this name.
    #[inline]
    pub fn relabel(&self, activity: Activity) {
        self.write_beat(self.since.get(), activity);
    }

    /// Says that nothing up to this dispatch's start is a backlog.
    pub(super) fn excuse_backlog(&self) {
        self.note_backlog(self.books.borrow_mut().backlog.close(self.since.get()));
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
        let (names, since) = (self.names.get(), self.since.get());
        if names.dispatch != since {
            (now - since, self.activity())
        } else if now - names.changed > names.longest.0 {
            (now - names.changed, self.activity())
        } else {
            names.longest
        }
    }

    #[cold]
    fn checkpoint(&self, now: Stamp) {
        self.next_checkpoint.set(now + self.checkpoint_every);
        let books = &mut *self.books.borrow_mut();
        let last = std::mem::replace(&mut books.last_checkpoint, now);
        let (mut start, activity) = (self.since.get(), self.longest_name(now).1);
        if let Some(unmarked) = self.heartbeat.unmarked() {
            let ending = Beat { since: start, activity: self.activity() };
            let Books { lag, backlog, .. } = books;
            let (began, ended) =
                unmarked.catch_up(&self.heartbeat, ending, [last, now], lag, backlog);
            start = began;
            self.note_backlog(ended);
        }
        let elapsed = now - last;
        self.heartbeat.watch_group.on_lap.get().inspect(|lap| lap(activity));
        let threshold = self.heartbeat.watch_group.threshold();
        if now - start > threshold {
            self.note_backlog(books.backlog.close(now));
            self.heartbeat.note_finished(Span {
                start,
                end: now,
                kind: SpanKind::Dispatch(activity),
            });
        } else if let Some(oldest) = books.lag.oldest().filter(|_| !activity.is_expected()) {
            // Charging the whole interval to the dispatch that ended it is fair on average.
            books.backlog.charge(activity.name(), elapsed);
            if let Some(span) = books.backlog.observe(now, oldest, threshold) {
                self.heartbeat.backlog.write(&span.pack());
            }
        }
    }

    #[inline]
    fn note_backlog(&self, ended: Option<Span>) {
        if let Some(span) = ended {
            self.heartbeat.note_finished(span);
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

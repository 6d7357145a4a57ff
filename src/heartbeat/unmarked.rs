//! A thread whose scheduler is not ours, and does not mark where one poll ends and the next begins.
//!
//! Outside named futures such a thread is [`Activity::UNNAMED`], for hours if it is saturated. Its
//! scheduler does publish a count that moves with each turn, which as a rule is each time that it
//! looks for I/O. So unnamed time counts as one dispatch only since the count last moved.
//!
//! The thread reads the count at its checkpoints. While it passes none, the watchdog reads the count
//! through a [`Lookout`], and keeps the thread's lag in a second account.
//!
//! # Invariant
//! Each word has one writer. Time belongs to the watchdog's account from `cut` until the next
//! `resumed`, and otherwise to the thread's. A stale reading of either misplaces no more than the time
//! between two of the watchdog's looks.
//!
//! The thread's account runs on unread while the watchdog has the time. So the thread mends it before
//! it writes `resumed`, and a reader takes `resumed` before the account.
//!
//! `tests/loom/writer.rs` models this.

use std::fmt;
use std::time::Duration;

use super::backlog::Backlog;
use super::lag::{self, Account};
use super::seqlock::SeqLock;
use super::{Activity, Beat, Heartbeat, Span};
use crate::sys::clock::Stamp;
use crate::sys::sync::AtomicU64;
use crate::sys::sync::Ordering::{Acquire, Relaxed, Release};

const ROLL_CALL_GAP: Duration = Duration::from_millis(100);
/// A turn is worth seeing the end of once this many like it would pass the threshold.
const LONG_TURNS_TO_A_THRESHOLD: u64 = 8;

/// What a foreign scheduler can tell of one of its workers, from any thread.
pub trait Scheduler: Send + Sync {
    fn progress(&self) -> Progress;

    /// For the worker's own thread: makes the count move when this turn ends, which otherwise it
    /// may not. That has a small cost.
    fn expose_next_turn(&self);

    /// The most polls that a turn can hold, if that is known.
    fn polls_per_turn(&self) -> Option<u32>;

    /// Asks whichever threads do the work now to make themselves known. It must not wait.
    fn call_roll(&self);

    /// Reads a stack, innermost frame first.
    fn duty(&self, frames: &[FrameName<'_>]) -> Duty;
}

/// A worker's counts. Neither ever falls.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// Moves with each turn, and each time that the worker parks or wakes.
    pub count: u64,
    /// Odd while the worker is parked.
    pub parks: u64,
}

/// A frame's function and file, each empty if it is not known.
#[derive(Clone, Copy, Debug)]
pub struct FrameName<'a> {
    pub function: &'a str,
    #[cfg_attr(
        not(feature = "tokio"),
        expect(dead_code, reason = "tokio is the only such scheduler")
    )]
    pub file: &'a str,
}

/// Whether a thread was working for its scheduler when a stack was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "tokio"), expect(dead_code, reason = "tokio is the only such scheduler"))]
pub enum Duty {
    /// It was, and the frames from this one outwards called the scheduler.
    On(usize),
    /// It had handed its work to another thread.
    HandedOver,
    /// The scheduler is not on the stack.
    Absent,
}

/// A moment that one thread writes.
#[derive(Default)]
struct Moment(AtomicU64);

impl Moment {
    fn get(&self) -> Stamp {
        Stamp(self.0.load(Acquire))
    }

    fn set(&self, moment: Stamp) {
        self.0.store(moment.0, Release);
    }
}

/// The part of a heartbeat that only an unmarked thread has.
pub struct Unmarked {
    pub scheduler: Box<dyn Scheduler>,
    /// The thread's: the progress that it last saw, and when it last took its lag back.
    count: AtomicU64,
    parks: AtomicU64,
    resumed: Moment,
    /// The watchdog's: a count that the thread had not seen, with when the watchdog did.
    seen: SeqLock<2>,
    cut: Moment,
    lag: SeqLock<{ lag::WORDS }>,
    /// The watchdog's: the start of a named dispatch during which turns went on elsewhere.
    handed_over: Moment,
    /// The analyst's: the start of a dispatch whose stack showed that it was none.
    dismissed: Moment,
}

impl Unmarked {
    pub fn new(scheduler: Box<dyn Scheduler>) -> Self {
        Self {
            scheduler,
            count: AtomicU64::new(0),
            parks: AtomicU64::new(0),
            resumed: Moment::default(),
            seen: SeqLock::new(),
            cut: Moment::default(),
            lag: SeqLock::new(),
            handed_over: Moment::default(),
            dismissed: Moment::default(),
        }
    }

    /// Treats the thread as idle for the rest of the dispatch that began at `start`.
    pub fn dismiss(&self, start: Stamp) {
        self.dismissed.set(start);
    }

    /// Whether the worker has gone on to later turns without the thread's noticing.
    pub fn is_taken_over(&self) -> bool {
        self.cut.get() > self.resumed.get()
    }

    /// What the thread is really doing, given what it last published.
    pub(super) fn refine(&self, marked: Beat) -> Beat {
        self.refine_by(marked, self.scheduler.progress(), Stamp::now())
    }

    fn refine_by(&self, marked: Beat, progress: Progress, now: Stamp) -> Beat {
        let (mut since, mut is_parked) = (marked.since, false);
        if marked.activity == Activity::UNNAMED {
            let [seen, seen_at] = self.seen.read().unwrap_or([progress.count, now.0]);
            let is_known = progress.count == seen || progress.count == self.count.load(Relaxed);
            since = if is_known { since.max(Stamp(seen_at)) } else { now };
            is_parked = progress.parks % 2 == 1;
        }
        let is_off = is_parked || [self.handed_over.get(), self.dismissed.get()].contains(&since);
        Beat { since, activity: if is_off { Activity::IDLE } else { marked.activity } }
    }

    /// The thread's account and the watchdog's as one.
    pub(super) fn whole_lag(&self, inside: &SeqLock<{ lag::WORDS }>) -> Option<Account> {
        let (cut, resumed) = (self.cut.get(), self.resumed.get());
        let [mut inside, mut outside] = [inside.read()?, self.lag.read()?].map(Account::unpack);
        Some(if cut > resumed {
            inside.settle(cut, None);
            outside.plus(&inside)
        } else {
            outside.settle(resumed, None);
            inside.plus(&outside)
        })
    }

    /// For the thread, as it stops being idle.
    pub(super) fn wake(&self, now: Stamp) {
        self.note(self.scheduler.progress());
        self.resumed.set(now);
    }

    /// Returns whether the worker has made a turn, and whether it has parked, since the last note.
    fn note(&self, progress: Progress) -> [bool; 2] {
        [(&self.count, progress.count), (&self.parks, progress.parks)].map(|(word, value)| {
            let has_moved = word.load(Relaxed) != value;
            word.store(value, Relaxed);
            has_moved
        })
    }

    /// For the thread, at a checkpoint: books the turns that have passed since the last one. Returns
    /// when the dispatch that is ending really began, and any backlog that is over.
    pub(super) fn catch_up(
        &self,
        heartbeat: &Heartbeat,
        ending: Beat,
        [last_checkpoint, now]: [Stamp; 2],
        account: &mut Account,
        backlog: &mut Backlog,
    ) -> (Stamp, Option<Span>) {
        let progress = self.scheduler.progress();
        let beat = self.refine_by(ending, progress, now);
        let is_off = beat.activity == Activity::IDLE || heartbeat.is_retired();
        let start = if is_off { now } else { beat.since };
        let [has_turned, has_parked] = self.note(progress);
        let mut restart_lag = |busy_until, busy_from| {
            heartbeat.lag.write(account.settle(busy_until, None));
            heartbeat.lag.write(account.settle(busy_from, Some(start)));
        };
        let ended = if self.is_taken_over() {
            restart_lag(self.cut.get(), now);
            self.resumed.set(now);
            backlog.close(start)
        } else if has_parked || is_off {
            restart_lag(last_checkpoint, start);
            backlog.close(start)
        } else if has_turned {
            restart_lag(start, start);
            backlog.end_turn()
        } else {
            None
        };
        let turn = account.oldest().map_or(0, |began| (now - began).0);
        if turn > heartbeat.watch_group.threshold().0 / LONG_TURNS_TO_A_THRESHOLD {
            self.scheduler.expose_next_turn();
        }
        (start, ended)
    }
}

impl fmt::Debug for Unmarked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unmarked").finish_non_exhaustive()
    }
}

/// The watchdog's pen for an unmarked heartbeat.
#[derive(Default)]
pub struct Lookout {
    /// The start of the named dispatch that the last look fell in, and the count then.
    in_named: Option<(Stamp, u64)>,
    seen: u64,
    lag: Account,
    roll_called: Stamp,
}

impl Lookout {
    /// Follows the worker's turns. Returns whether the thread can start work without ringing the
    /// bell, so that the watchdog must keep looking.
    pub fn look(&mut self, heartbeat: &Heartbeat) -> bool {
        let Some(unmarked) = heartbeat.unmarked() else { return false };
        let marked = heartbeat.marked_beat();
        let (progress, now) = (unmarked.scheduler.progress(), Stamp::now());
        let is_steady = heartbeat.marked_beat() == marked;
        let is_named = ![Activity::IDLE, Activity::UNNAMED].contains(&marked.activity);
        let before = self.in_named.take().filter(|before| before.0 == marked.since);
        self.in_named = (is_named && is_steady).then_some((marked.since, progress.count));

        // No worker parks, or turns, in the middle of its own poll.
        let is_handed_over = self
            .in_named
            .is_some_and(|now| progress.parks % 2 == 1 || before.is_some_and(|then| then != now));
        if is_handed_over {
            unmarked.handed_over.set(marked.since);
        }
        let has_turned = marked.activity == Activity::UNNAMED
            && is_steady
            && ![self.seen, unmarked.count.load(Relaxed)].contains(&progress.count);
        if has_turned {
            self.seen = progress.count;
            unmarked.seen.write(&[progress.count, now.0]);
        }
        if (has_turned || is_handed_over) && now - self.roll_called > ROLL_CALL_GAP.into() {
            self.roll_called = now;
            unmarked.scheduler.call_roll();
        }

        let beat = unmarked.refine_by(marked, progress, now);
        let is_busy = beat.activity != Activity::IDLE;
        if !unmarked.is_taken_over() {
            unmarked.lag.write(self.lag.settle(unmarked.resumed.get(), None));
            if is_steady && (has_turned || beat.activity != marked.activity) {
                unmarked.cut.set(now);
            }
        }
        if unmarked.is_taken_over() {
            unmarked.lag.write(self.lag.settle(now, is_busy.then_some(beat.since)));
        }
        marked.activity != Activity::IDLE
    }
}

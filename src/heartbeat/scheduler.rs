//! What a worker of another scheduler, such as tokio, publishes beside its heartbeat.
//!
//! Such a scheduler does not say where one poll ends and the next begins. Outside named futures
//! the thread is in one [`Activity::UNNAMED`](super::Activity::UNNAMED) dispatch, for hours if it
//! is saturated. The scheduler does publish a count that moves with each turn, which as a rule is
//! each time that it looks for I/O. The thread notes that count at its checkpoints, and the
//! watchdog reads it in between.
//!
//! # Invariant
//! Only the worker's thread writes here. It adds a dispatch to its lag totals only if that was no
//! longer than the threshold. It cannot tell how a longer one was spent, so it leaves that to the
//! watchdog, and says when it ended before it publishes the next beat.
//!
//! `tests/loom/writer.rs` models this.

use std::fmt;
use std::time::Duration;

use super::seqlock::SeqLock;
use crate::sys::clock::Stamp;
use crate::sys::sync::AtomicU64;
use crate::sys::sync::Ordering::Relaxed;

/// What another scheduler can tell of one of its workers. Any thread may ask.
pub trait Scheduler: Send + Sync {
    fn progress(&self) -> Progress;

    /// Makes the count move when this turn ends, which otherwise it may not. That has a small
    /// cost. Only the worker's own thread calls this.
    fn expose_next_turn(&self);

    /// The most polls that a turn can hold, if that is known.
    fn max_polls_per_turn(&self) -> Option<u32>;

    /// Asks whichever threads do the scheduler's work now to register. It must not wait.
    fn discover_workers(&self);

    /// Whether the thread is the application's own, which leaves the scheduler without a sign.
    fn borrows_thread(&self) -> bool {
        false
    }

    /// A moment by which the scheduler had begun to drop its tasks, if it has.
    fn shutdown_began(&self) -> Option<Stamp> {
        None
    }

    /// Whether the scheduler has given a borrowed thread back for good. Its heartbeat is retired a
    /// moment later.
    fn has_shut_down(&self) -> bool {
        false
    }

    /// Tells from a stack, innermost frame first, whether the thread was working for the scheduler.
    fn locate(&self, frames: &[FrameName<'_>]) -> StackContext;
}

/// A worker's running totals. None of them ever falls.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// Moves with each turn, and each time that the worker parks or wakes.
    pub count: u64,
    /// How often the worker has parked or woken.
    pub parks: u64,
    /// The time that its finished turns have taken.
    pub busy: Duration,
    /// How many turns have ended without their time being added to `busy` yet.
    pub untimed_turns: u64,
}

impl Progress {
    pub fn is_parked(self) -> bool {
        self.parks % 2 == 1
    }
}

/// A frame's function and file, each empty if it is not known.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "tokio"), allow(dead_code, reason = "tokio is the only such scheduler"))]
pub struct FrameName<'a> {
    pub function: &'a str,
    pub file: &'a str,
}

/// Where a stack stands in relation to its thread's scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "tokio"), allow(dead_code, reason = "tokio is the only such scheduler"))]
pub enum StackContext {
    /// The scheduler runs this code. The frames from this index outwards called the scheduler.
    Scheduled(usize),
    /// As `Scheduled`, while the scheduler drops its tasks.
    ShuttingDown(usize),
    /// The thread has handed its work to another thread.
    HandedOver,
    /// The scheduler is not on the stack.
    Outside,
}

/// An unnamed dispatch that was longer than the threshold, and held more than one turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ManyTurns {
    pub start: Stamp,
    pub end: Stamp,
    /// The scheduler's count during the last of the turns.
    pub last_count: u64,
}

/// What has happened to a worker since a checkpoint.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub has_turned: bool,
    pub has_parked: bool,
}

/// The part of a heartbeat that only another scheduler's worker has.
pub struct ForeignWorker {
    pub scheduler: Box<dyn Scheduler>,
    busy_at_first: Duration,
    /// The scheduler's totals at the thread's last checkpoint.
    count: AtomicU64,
    parks: AtomicU64,
    many_turns: SeqLock<3>,
}

impl ForeignWorker {
    pub(super) fn new(scheduler: Box<dyn Scheduler>) -> Self {
        Self {
            busy_at_first: scheduler.progress().busy,
            scheduler,
            count: AtomicU64::new(0),
            parks: AtomicU64::new(0),
            many_turns: SeqLock::new(),
        }
    }

    /// What has happened between the thread's last checkpoint and `progress`.
    pub fn change_until(&self, progress: Progress) -> Change {
        let has_turned = self.count.load(Relaxed) != progress.count;
        Change { has_turned, has_parked: self.parks.load(Relaxed) != progress.parks }
    }

    /// The last long unnamed dispatch that held more than one turn, if any has ended.
    pub fn last_many_turns(&self) -> Option<ManyTurns> {
        let [start, end, last_count] = self.many_turns.read().filter(|words| words[1] != 0)?;
        Some(ManyTurns { start: Stamp(start), end: Stamp(end), last_count })
    }

    /// How long the worker has been busy on this thread, by the scheduler's own account.
    pub(super) fn busy_time(&self) -> Duration {
        self.scheduler.progress().busy.saturating_sub(self.busy_at_first)
    }

    pub(super) fn note_progress(&self) -> Change {
        let progress = self.scheduler.progress();
        let change = self.change_until(progress);
        self.count.store(progress.count, Relaxed);
        self.parks.store(progress.parks, Relaxed);
        change
    }

    pub(super) fn note_many_turns(&self, start: Stamp, end: Stamp) {
        self.many_turns.write(&[start.0, end.0, self.count.load(Relaxed)]);
    }
}

impl fmt::Debug for ForeignWorker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ForeignWorker").finish_non_exhaustive()
    }
}

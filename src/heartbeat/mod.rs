//! What a watched thread publishes. This is all that the watch knows of any runtime.
//!
//! A thread writes its [`Heartbeat`] through a [`HeartbeatWriter`], and any thread may read it.
//! Writing allocates nothing and never waits for a reader. The watch only reads.
//!
//! # Invariant
//! A stall is in the ring before the beat after it is published. So a reader that has seen a beat
//! finds every stall that ended before it.
//!
//! `tests/loom/writer.rs` models this.

mod backlog;
pub mod lag;
mod name;
mod own_frame;
mod parking;
pub mod reading;
pub mod registry;
mod ring;
pub mod scheduler;
mod scope;
mod seqlock;
mod stall;
mod threshold;
pub mod timer;
pub mod waker;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

pub use name::{Activity, HandlerName};
pub use own_frame::poll_in_own_frame;
pub use scope::{Named, expect_blocking, label, named, set_handler_name};
pub use stall::{StallInterval, StallKind};
pub use threshold::MIN_THRESHOLD;
pub use writer::{Entered, HeartbeatWriter};

use crate::sys::clock::{Stamp, Ticks};
use crate::sys::descriptors::Allowance;
use crate::sys::procfs::ThreadFiles;
use crate::sys::sync::{AtomicBool, AtomicU64, Ordering};
use lag::LagTotals;
use reading::{KEPT_READINGS, OwnReading};
use ring::Ring;
use scheduler::{ForeignWorker, Scheduler};
use seqlock::SeqLock;
use timer::WatchdogTimer;

/// How many finished stalls can wait for a late watchdog. Older ones are counted, but not described.
pub const RING_SIZE: u64 = 128;

/// What kind of thread is watched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// An event loop, with its number in the process, which is the `loop` label.
    Loop(usize),
    /// A thread of the named worker pool. A long job is reported, but is no loop stall.
    Worker(Arc<str>),
}

impl Role {
    pub fn loop_number(&self) -> Option<usize> {
        if let Self::Loop(number) = self { Some(*number) } else { None }
    }

    pub fn pool(&self) -> Option<Arc<str>> {
        if let Self::Worker(pool) = self { Some(pool.clone()) } else { None }
    }
}

/// Threads that are watched under the same settings, such as those of one runtime or one pool.
#[derive(Debug)]
pub struct WatchGroup {
    threshold: AtomicU64,
    reads_at_each_checkpoint: AtomicBool,
}

impl WatchGroup {
    pub fn new(threshold: Duration) -> Arc<Self> {
        let group =
            Self { threshold: AtomicU64::new(0), reads_at_each_checkpoint: AtomicBool::new(false) };
        group.set_threshold(threshold);
        Arc::new(group)
    }

    pub fn threshold(&self) -> Ticks {
        Ticks(self.threshold.load(Ordering::Relaxed))
    }

    pub fn set_threshold(&self, threshold: Duration) {
        self.threshold.store(Ticks::from(threshold.max(MIN_THRESHOLD)).0, Ordering::Relaxed);
        waker::WATCHDOG.wake();
    }

    /// Makes the threads that join from now on read their own clocks at every checkpoint. That costs
    /// them a few system calls each time, and makes a stall's time split exact.
    pub fn read_at_each_checkpoint(&self) {
        self.reads_at_each_checkpoint.store(true, Ordering::Relaxed);
    }
}

/// What a thread is doing, and since when. The start identifies a dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Beat {
    pub since: Stamp,
    pub activity: Activity,
}

impl Beat {
    pub fn is_idle(self) -> bool {
        self.activity == Activity::IDLE
    }

    /// How long the dispatch has held its thread, if that is longer than `threshold`. New work
    /// would wait behind it, even if its blocking was declared expected.
    pub fn overrun(self, now: Stamp, threshold: Ticks) -> Option<Ticks> {
        Some(now - self.since).filter(|&age| !self.is_idle() && age > threshold)
    }

    /// The [`overrun`](Self::overrun), if it is a stall. Expected blocking is not.
    pub fn stalled_for(self, now: Stamp, threshold: Ticks) -> Option<Ticks> {
        self.overrun(now, threshold).filter(|_| !self.activity.is_expected())
    }

    /// A beat is one word, so that a reader cannot pair one dispatch's start with another's handler.
    #[inline]
    fn pack(self) -> u64 {
        self.since.0 << 16 | u64::from(self.activity.0)
    }

    /// The word has no room for the time's high bits, so they are taken from `near`, a recent time.
    fn unpack(word: u64, near: Stamp) -> Self {
        let ahead = (word & !0xffff).wrapping_sub(near.0 << 16) as i64 >> 16;
        Self { since: Stamp(near.0.wrapping_add_signed(ahead)), activity: Activity(word as u16) }
    }
}

/// One thread's published state. The two fields of [`Self::has_changed_since`] come first, so that
/// they share a cache line.
#[derive(Debug)]
#[repr(C, align(128))]
pub struct Heartbeat {
    beat: AtomicU64,
    retired: AtomicBool,
    /// How often the thread has stopped being idle.
    wakes: AtomicU64,
    lag: SeqLock<{ lag::WORDS }>,
    backlog: SeqLock<{ stall::WORDS }>,
    finished: Ring<{ stall::WORDS }>,
    readings: Ring<{ reading::WORDS }>,
    /// A loop with no timer is polled while it is busy. So is a pool's thread, whose limit is long.
    pub timer: Option<WatchdogTimer>,
    allowance: Option<Allowance>,
    /// Stack frames above this address belong to the loop's caller, and are never to blame.
    stack_floor: AtomicU64,
    thread: Mutex<Option<Arc<ThreadFiles>>>,
    /// False while the thread does other things than this loop, as between calls of `block_on`.
    entered: AtomicBool,
    foreign: Option<Box<ForeignWorker>>,
    pub serial: registry::Serial,
    pub role: Role,
    pub watch_group: Arc<WatchGroup>,
    pub created: Stamp,
}

impl Heartbeat {
    /// Makes a heartbeat that nothing watches. [`registry`] makes the watched ones.
    pub fn new(role: Role, watch_group: Arc<WatchGroup>) -> Self {
        let (created, allowance) =
            (Stamp::now(), role.loop_number().and_then(|_| Allowance::take()));
        Self {
            beat: AtomicU64::new(Beat { since: created, activity: Activity::IDLE }.pack()),
            wakes: AtomicU64::new(0),
            lag: SeqLock::new(),
            backlog: SeqLock::new(),
            finished: Ring::new(RING_SIZE),
            readings: Ring::new(KEPT_READINGS),
            timer: allowance.as_ref().and_then(|_| WatchdogTimer::new().ok()),
            allowance,
            stack_floor: AtomicU64::new(u64::MAX),
            thread: Mutex::new(None),
            entered: AtomicBool::new(false),
            retired: AtomicBool::new(false),
            foreign: None,
            serial: registry::Serial::default(),
            role,
            watch_group,
            created,
        }
    }

    /// Says that the thread is a worker of another scheduler than ours.
    #[cfg_attr(not(feature = "tokio"), allow(dead_code, reason = "tokio is the only one"))]
    pub fn scheduled_by(self, scheduler: Box<dyn Scheduler>) -> Self {
        Self { foreign: Some(Box::new(ForeignWorker::new(scheduler))), ..self }
    }

    #[inline]
    pub fn foreign(&self) -> Option<&ForeignWorker> {
        self.foreign.as_deref()
    }

    pub fn beat(&self) -> Beat {
        Beat::unpack(self.beat.load(Ordering::Acquire), Stamp::now())
    }

    /// Whether the thread has published another beat, or has retired. This reads one cache line.
    #[inline]
    pub fn has_changed_since(&self, beat: Beat) -> bool {
        self.beat.load(Ordering::Acquire) != beat.pack() || self.is_retired()
    }

    /// Whether the dispatch in progress has an [`overrun`](Beat::overrun).
    pub fn is_overrunning(&self) -> bool {
        self.beat().overrun(Stamp::now(), self.watch_group.threshold()).is_some()
    }

    /// The lag totals, or None if the thread was descheduled in the middle of writing them.
    pub fn lag(&self) -> Option<LagTotals> {
        self.lag.read().map(LagTotals::unpack)
    }

    /// How long the thread has been busy in all, up to `now`.
    pub fn busy_time(&self, now: Stamp) -> Option<Duration> {
        match self.foreign() {
            Some(worker) => Some(worker.busy_time()),
            None => self.lag().map(|lag| lag.at(now).busy().duration()),
        }
    }

    /// The backlog that keeps work waiting past the threshold now, if there is one.
    pub fn backlog(&self) -> Option<StallInterval> {
        self.backlog.read().and_then(StallInterval::unpack)
    }

    #[inline]
    pub fn wakes(&self) -> u64 {
        self.wakes.load(Ordering::Relaxed)
    }

    /// How many stalls the thread has put in its ring.
    pub fn finished(&self) -> u64 {
        self.finished.count()
    }

    /// Finished stall `number`, unless a later one has taken its place.
    pub fn finished_stall(&self, number: u64) -> Option<StallInterval> {
        self.finished.get(number).and_then(StallInterval::unpack)
    }

    /// How many readings of its own clocks the thread has published.
    pub fn readings(&self) -> u64 {
        self.readings.count()
    }

    /// Reading `number`, unless a later one has taken its place.
    pub fn reading(&self, number: u64) -> Option<OwnReading> {
        self.readings.get(number).map(OwnReading::unpack)
    }

    pub fn stack_floor(&self) -> u64 {
        self.stack_floor.load(Ordering::Relaxed)
    }

    /// The thread that writes this heartbeat, once there is one.
    pub fn thread(&self) -> Option<Arc<ThreadFiles>> {
        self.thread.lock().clone()
    }

    /// Records the calling thread as the writer. If it has an allowance of descriptors, its `/proc`
    /// files are opened now, since the process may later drop the privilege to open them.
    pub fn claim(&self) -> Arc<ThreadFiles> {
        let tid = crate::sys::thread::Tid::current();
        self.thread().filter(|thread| thread.tid == tid).unwrap_or_else(|| {
            let files = Arc::new(ThreadFiles::current(self.allowance.is_some()));
            let _dropped_outside_the_lock = self.thread.lock().replace(files.clone());
            // The watchdog gets ready to sample a loop before any handler can be in its way.
            self.wake_watchdog();
            files
        })
    }

    /// A pool's threads are visited on a timer, and never wake the watchdog.
    fn wake_watchdog(&self) {
        if matches!(self.role, Role::Loop(_)) {
            waker::WATCHDOG.wake();
        }
    }

    pub fn is_entered(&self) -> bool {
        self.entered.load(Ordering::Relaxed)
    }

    /// Says that the thread is no longer to be watched.
    pub fn retire(&self) {
        self.retired.store(true, Ordering::Release);
    }

    pub fn is_retired(&self) -> bool {
        self.retired.load(Ordering::Acquire)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_beat_survives_the_wrap_of_its_48_bits() {
        let wrap = 5 << 48;
        for (since, near) in [(wrap - 7, wrap + 9), (wrap + 9, wrap - 7), (3, 1 << 40)] {
            let beat = Beat { since: Stamp(since), activity: Activity(0xabcd) };
            assert_eq!(Beat::unpack(beat.pack(), Stamp(near)), beat);
        }
    }
}

//! What a watched thread publishes: all that the watch knows of any runtime.
//!
//! A thread writes its [`Heartbeat`] through its [`HeartbeatWriter`], and any thread may read it. Writing
//! allocates nothing, locks nothing and never waits for a reader.
//!
//! `tests/loom/writer.rs` models this.

mod backlog;
pub mod bell;
pub mod lag;
mod name;
mod parking;
pub mod registry;
mod scope;
mod seqlock;
mod span;
pub mod unmarked;
mod writer;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

pub use name::{Activity, HandlerName};
pub use scope::{Named, expect_blocking, label, named, set_handler_name};
pub use span::{Span, SpanKind};
pub use writer::{Entered, HeartbeatWriter};

use crate::sys::clock::{Stamp, Ticks};
use crate::sys::procfs::ThreadFiles;
use crate::sys::sync::{AtomicBool, AtomicU64, Ordering};
use seqlock::SeqLock;
use unmarked::{Scheduler, Unmarked};

/// Finished stalls that wait for a late watchdog. Past this many they are counted but not described.
pub const RING_SIZE: u64 = 128;

/// The least threshold. Every dispatch this long passes a checkpoint, which is what notes it.
pub const MIN_THRESHOLD: Duration = Duration::from_millis(1);

/// What kind of thread is watched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// An event loop, with its number in the process: the `loop` label.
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

/// Threads that share a threshold, and whatever else the watch keeps for them: one runtime, say.
#[derive(Debug)]
pub struct WatchGroup {
    threshold: AtomicU64,
    /// For tests, which can afford system calls: each thread calls it at its checkpoints and on
    /// waking, with what it was doing until then.
    pub on_lap: OnceLock<fn(Activity)>,
}

impl WatchGroup {
    pub fn new(threshold: Duration) -> Arc<Self> {
        let watch_group = Self { threshold: AtomicU64::new(0), on_lap: OnceLock::new() };
        watch_group.set_threshold(threshold);
        Arc::new(watch_group)
    }

    pub fn threshold(&self) -> Ticks {
        Ticks(self.threshold.load(Ordering::Relaxed))
    }

    pub fn set_threshold(&self, threshold: Duration) {
        self.threshold.store(Ticks::from(threshold.max(MIN_THRESHOLD)).0, Ordering::Relaxed);
        bell::BELL.ring();
    }
}

/// What a thread is doing, and since when. The start identifies a dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Beat {
    pub since: Stamp,
    pub activity: Activity,
}

impl Beat {
    /// One word, so that a reader cannot pair one dispatch's start with another's handler.
    #[inline]
    fn pack(self) -> u64 {
        self.since.0 << 16 | u64::from(self.activity.0)
    }

    /// `near` supplies the high bits of the time, which the word has no room for.
    fn unpack(word: u64, near: Stamp) -> Self {
        let ahead = (word & !0xffff).wrapping_sub(near.0 << 16) as i64 >> 16;
        Self { since: Stamp(near.0.wrapping_add_signed(ahead)), activity: Activity(word as u16) }
    }
}

/// Changes whenever the thread publishes a beat, or retires. See [`Heartbeat::mark`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(u64, bool);

/// One thread's published state. A mark's two fields come first, to share a cache line.
#[derive(Debug)]
#[repr(C, align(128))]
pub struct Heartbeat {
    beat: AtomicU64,
    retired: AtomicBool,
    /// How often the thread has stopped being idle.
    wakes: AtomicU64,
    lag: SeqLock<{ lag::WORDS }>,
    backlog: SeqLock<{ span::WORDS }>,
    /// How many stalls have finished. Number `n` is in `ring[n % RING_SIZE]`.
    finished: AtomicU64,
    ring: Box<[SeqLock<{ span::WORDS }>]>,
    /// Stack frames above this address belong to the loop's caller, and are never to blame.
    stack_floor: AtomicU64,
    thread: Mutex<Option<Arc<ThreadFiles>>>,
    /// False while the thread does other things than this loop, as between calls of `block_on`.
    entered: AtomicBool,
    unmarked: OnceLock<Arc<Unmarked>>,
    pub serial: registry::Serial,
    pub role: Role,
    pub watch_group: Arc<WatchGroup>,
    pub born: Stamp,
}

impl Heartbeat {
    /// A heartbeat that nothing watches. [`registry`] makes the watched ones.
    pub fn new(role: Role, watch_group: Arc<WatchGroup>) -> Self {
        let born = Stamp::now();
        Self {
            beat: AtomicU64::new(Beat { since: born, activity: Activity::IDLE }.pack()),
            wakes: AtomicU64::new(0),
            lag: SeqLock::new(),
            backlog: SeqLock::new(),
            finished: AtomicU64::new(0),
            ring: (0..RING_SIZE).map(|_| SeqLock::new()).collect(),
            stack_floor: AtomicU64::new(u64::MAX),
            thread: Mutex::new(None),
            entered: AtomicBool::new(false),
            retired: AtomicBool::new(false),
            unmarked: OnceLock::new(),
            serial: registry::Serial::default(),
            role,
            watch_group,
            born,
        }
    }

    /// Once this shows a later dispatch, [`Self::finished`] includes the earlier one if it stalled.
    pub fn beat(&self) -> Beat {
        let marked = self.marked_beat();
        self.unmarked().map_or(marked, |unmarked| unmarked.refine(marked))
    }

    /// Far cheaper than [`Self::beat`], for telling that nothing has happened.
    #[inline]
    pub fn mark(&self) -> Mark {
        Mark(self.beat.load(Ordering::Acquire), self.is_retired())
    }

    /// The beat as the thread wrote it.
    fn marked_beat(&self) -> Beat {
        let beat = Beat::unpack(self.beat.load(Ordering::Acquire), Stamp::now());
        // An unmarked thread is retired by others, and may be in the middle of anything.
        let is_gone = self.unmarked().is_some() && self.is_retired();
        if is_gone { Beat { activity: Activity::IDLE, ..beat } } else { beat }
    }

    /// Says that the thread works for a foreign scheduler. Call it before making the writer.
    #[cfg_attr(not(feature = "tokio"), expect(dead_code, reason = "tokio is the only one"))]
    pub fn work_for(&self, scheduler: Box<dyn Scheduler>) {
        self.unmarked.get_or_init(|| Arc::new(Unmarked::new(scheduler)));
    }

    #[inline]
    pub fn unmarked(&self) -> Option<&Arc<Unmarked>> {
        self.unmarked.get()
    }

    /// Whether the backlog that the thread last published is over, though it has not said so.
    pub fn has_moved_on(&self) -> bool {
        self.unmarked().is_some_and(|unmarked| unmarked.is_taken_over() || self.is_retired())
    }

    /// Whether the dispatch in progress has run past the threshold.
    pub fn is_stalled(&self) -> bool {
        let beat = self.beat();
        beat.activity != Activity::IDLE && Stamp::now() - beat.since > self.watch_group.threshold()
    }

    /// None if the thread was descheduled in the middle of writing.
    pub fn lag(&self) -> Option<lag::Account> {
        match self.unmarked() {
            Some(unmarked) => unmarked.whole_lag(&self.lag),
            None => self.lag.read().map(lag::Account::unpack),
        }
    }

    /// The backlog that keeps work waiting past the threshold now, if there is one.
    pub fn backlog(&self) -> Option<Span> {
        self.backlog.read().and_then(Span::unpack)
    }

    #[inline]
    pub fn wakes(&self) -> u64 {
        self.wakes.load(Ordering::Relaxed)
    }

    pub fn finished(&self) -> u64 {
        self.finished.load(Ordering::Acquire)
    }

    /// Finished stall `number`, unless a later one has taken its place.
    pub fn finished_stall(&self, number: u64) -> Option<Span> {
        let slot = &self.ring[(number % RING_SIZE) as usize];
        slot.read_version(number / RING_SIZE + 1).and_then(Span::unpack)
    }

    fn note_finished(&self, span: Span) {
        let number = self.finished.load(Ordering::Relaxed);
        self.ring[(number % RING_SIZE) as usize].write(&span.pack());
        self.finished.store(number + 1, Ordering::Release);
    }

    pub fn stack_floor(&self) -> u64 {
        self.stack_floor.load(Ordering::Relaxed)
    }

    /// The thread that writes this heartbeat, once there is one.
    pub fn thread(&self) -> Option<Arc<ThreadFiles>> {
        self.thread.lock().clone()
    }

    /// Names the calling thread as the writer, and opens its files while the process still may.
    pub fn claim(&self) {
        let tid = crate::sys::thread::Tid::current();
        if self.thread().is_none_or(|thread| thread.tid != tid) {
            let files = match self.role {
                Role::Loop(_) => ThreadFiles::keep_current(),
                Role::Worker(_) => ThreadFiles::on_demand(tid),
            };
            *self.thread.lock() = Some(Arc::new(files));
        }
    }

    pub fn is_entered(&self) -> bool {
        self.entered.load(Ordering::Relaxed)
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

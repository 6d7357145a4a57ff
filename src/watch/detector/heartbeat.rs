//! The detector of a thread that marks each of its dispatches, so its heartbeat is exact.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{Binding, Detector, DetectorId, Findings, Identity, State};
use crate::heartbeat::lag::LagTotals;
use crate::heartbeat::reading::KEPT_READINGS;
use crate::heartbeat::timer::WatchdogTimer;
use crate::heartbeat::{Beat, Heartbeat, RING_SIZE};
use crate::sys::clock::{Stamp, Ticks};
use crate::target::Thread;

/// Gives the kernel's thread behind a heartbeat.
type ThreadOf = Box<dyn Fn(&Heartbeat) -> Option<Arc<dyn Thread>> + Send + Sync>;

pub struct HeartbeatDetector {
    pub heartbeat: Arc<Heartbeat>,
    identity: Identity,
    pub thread: ThreadOf,
    /// The numbers of the next stall and the next reading. Only the watchdog uses them.
    next_finished: AtomicU64,
    next_reading: AtomicU64,
    /// The lag that the thread could not measure itself.
    added_lag: Mutex<LagTotals>,
}

/// Tells whether an idle thread has moved, by reading one cache line of its heartbeat.
pub struct IdleMark(Arc<Heartbeat>, Beat);

impl IdleMark {
    pub fn has_changed(&self) -> bool {
        self.0.has_changed_since(self.1)
    }
}

impl HeartbeatDetector {
    /// The first `reported` stalls in the ring are passed over.
    pub fn new(id: DetectorId, heartbeat: Arc<Heartbeat>, reported: u64) -> Self {
        let (role, watch_group) = (heartbeat.role.clone(), heartbeat.watch_group.clone());
        let (serial, created) = (heartbeat.serial, heartbeat.created);
        Self {
            heartbeat,
            identity: Identity { id, serial, role, watch_group, created },
            thread: Box::new(|heartbeat| Some(heartbeat.thread()?)),
            next_finished: reported.into(),
            next_reading: 0.into(),
            added_lag: Mutex::default(),
        }
    }

    /// Reads the stalls that ended before `state`'s beat.
    pub fn read_stalls(&self, state: &State, findings: &mut Findings) {
        let (mut next, count) = (self.next_finished.load(Relaxed), self.heartbeat.finished());
        let overwritten = count.saturating_sub(RING_SIZE).saturating_sub(next);
        findings.lost += overwritten;
        next += overwritten;
        while next < count {
            match self.heartbeat.finished_stall(next) {
                // This one has ended since the beat was read, and is left for the next poll.
                Some(stall) if stall.end > state.beat.since => break,
                Some(stall) => findings.stalls.push(stall),
                None => findings.lost += 1,
            }
            next += 1;
        }
        self.next_finished.store(next, Relaxed);
    }

    /// Reads the thread's own readings up to `state`'s beat. Returns whether none was missing.
    pub fn read_readings(&self, state: &State, findings: &mut Findings) -> bool {
        let (unread, count) = (self.next_reading.load(Relaxed), self.heartbeat.readings());
        let mut next = unread.max(count.saturating_sub(KEPT_READINGS));
        let mut is_whole = next == unread;
        while next < count {
            match self.heartbeat.reading(next) {
                Some(reading) if reading.usage.at > state.beat.since => break,
                Some(reading) => findings.readings.push(reading.into()),
                None => is_whole = false,
            }
            next += 1;
        }
        self.next_reading.store(next, Relaxed);
        is_whole
    }

    pub fn added_lag(&self) -> LagTotals {
        *self.added_lag.lock()
    }
}

impl Detector for HeartbeatDetector {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn poll(&self, findings: &mut Findings) -> State {
        let state = self.state();
        self.read_stalls(&state, findings);
        self.read_readings(&state, findings);
        state
    }

    fn state(&self) -> State {
        // A thread is retired after its last beat, so the flag is read first.
        let (is_retired, beat) = (self.heartbeat.is_retired(), self.heartbeat.beat());
        let (backlog, is_retired) = (self.heartbeat.backlog(), is_retired && beat.is_idle());
        State { beat, backlog, needs_polling: false, is_retired }
    }

    fn lag(&self, now: Stamp) -> Option<LagTotals> {
        self.heartbeat.lag().map(|lag| lag.at(now).plus(&self.added_lag()))
    }

    fn busy(&self, now: Stamp) -> Option<Ticks> {
        self.heartbeat.lag().map(|lag| lag.at(now).busy())
    }

    fn add_lag(&self, start: Stamp, end: Stamp) {
        let mut added = self.added_lag.lock();
        *added = added.plus(&LagTotals::busy_from(start).at(end));
    }

    fn wakes(&self) -> u64 {
        self.heartbeat.wakes()
    }

    fn binding(&self) -> Option<Binding> {
        let (stack_floor, is_entered) = (self.heartbeat.stack_floor(), self.heartbeat.is_entered());
        Some(Binding { thread: (self.thread)(&self.heartbeat)?, stack_floor, is_entered })
    }

    fn timer(&self) -> Option<&WatchdogTimer> {
        self.heartbeat.timer.as_ref()
    }

    fn idle_mark(&self, beat: Beat) -> Option<IdleMark> {
        self.timer().is_none().then(|| IdleMark(self.heartbeat.clone(), beat))
    }
}

//! The detector of a thread that marks each of its dispatches, so its heartbeat is exact.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Binding, Detector, DetectorId, Finished, Identity, State};
use crate::heartbeat::lag::LagTotals;
use crate::heartbeat::{Beat, Heartbeat, RING_SIZE, registry};
use crate::sys::clock::Stamp;

pub struct HeartbeatDetector {
    pub heartbeat: Arc<Heartbeat>,
    identity: Identity,
    /// The number of the next stall to read from the ring. Only the watchdog uses it.
    next_finished: AtomicU64,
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
        let identity = Identity { id, role, watch_group, created: heartbeat.created };
        Self { heartbeat, identity, next_finished: reported.into() }
    }

    /// Reads the stalls that ended before `state`'s beat. A retired thread is then unregistered.
    pub fn read_ring(&self, state: &State, finished: &mut Finished) {
        let (mut next, count) = (self.next_finished.load(Relaxed), self.heartbeat.finished());
        let overwritten = count.saturating_sub(RING_SIZE).saturating_sub(next);
        finished.lost += overwritten;
        next += overwritten;
        while next < count {
            match self.heartbeat.finished_stall(next) {
                // This one has ended since the beat was read, and is left for the next poll.
                Some(stall) if stall.end > state.beat.since => break,
                Some(stall) => finished.stalls.push(stall),
                None => finished.lost += 1,
            }
            next += 1;
        }
        self.next_finished.store(next, Relaxed);
        if state.is_retired {
            registry::remove(&self.heartbeat);
        }
    }
}

impl Detector for HeartbeatDetector {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn poll(&self, finished: &mut Finished) -> State {
        let state = self.state();
        self.read_ring(&state, finished);
        state
    }

    fn state(&self) -> State {
        // A thread is retired after its last beat, so the flag is read first.
        let (is_retired, beat) = (self.heartbeat.is_retired(), self.heartbeat.beat());
        let (backlog, is_retired) = (self.heartbeat.backlog(), is_retired && beat.is_idle());
        State { beat, backlog, needs_polling: false, is_retired }
    }

    fn lag(&self, now: Stamp) -> Option<LagTotals> {
        self.heartbeat.lag().map(|lag| lag.at(now))
    }

    fn wakes(&self) -> u64 {
        self.heartbeat.wakes()
    }

    fn binding(&self) -> Option<Binding> {
        let (stack_floor, is_entered) = (self.heartbeat.stack_floor(), self.heartbeat.is_entered());
        Some(Binding { thread: self.heartbeat.thread()?, stack_floor, is_entered })
    }

    fn idle_mark(&self, beat: Beat) -> Option<IdleMark> {
        Some(IdleMark(self.heartbeat.clone(), beat))
    }
}

//! Figures that each loop keeps for the metrics.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::shared::Shared;
use crate::heartbeat::Heartbeat;

/// A number that only its own loop changes, so a change needs no atomic instruction.
#[derive(Debug, Default)]
pub struct Figure(AtomicU64);

impl Figure {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    #[inline]
    pub fn add(&self, more: u64) {
        self.set(self.get().wrapping_add(more));
    }
}

#[derive(Debug, Default)]
#[repr(align(128))]
pub struct LoopStats {
    /// Tasks that were ready when the loop last polled.
    pub ready_tasks: Figure,
    pub timers_fired: Figure,
    /// The sum of how long after its deadline each timer fired.
    pub timer_lateness_nanos: Figure,
}

/// Visits each watched loop of the process, without involving it.
pub fn for_each_loop(mut visit: impl FnMut(&Arc<Heartbeat>, &LoopStats)) {
    for shared in Shared::all() {
        if let Some(heartbeat) = &shared.heartbeat {
            visit(heartbeat, &shared.stats);
        }
    }
}

/// Updates the calling thread's loop's figures. Off a loop it does nothing.
#[inline]
pub fn record(update: impl FnOnce(&LoopStats)) {
    super::context::with_loop(|current| update(&current.shared.stats));
}

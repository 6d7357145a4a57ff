//! Gauges and counters, summed over every channel of the process.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::runtime::stats::LocalCounter;

static THREADS: Mutex<Vec<Weak<Gauges>>> = Mutex::new(Vec::new());

/// Bytes of received messages that a handler has kept. This gauge is global because any thread may
/// drop them.
pub(super) static KEPT_BYTES: AtomicU64 = AtomicU64::new(0);
pub(super) static UNHANDLED_MESSAGES: AtomicU64 = AtomicU64::new(0);
pub(super) static UNHANDLED_ERRORS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static GAUGES: Arc<Gauges> = {
        let gauges = Arc::default();
        let mut threads = THREADS.lock();
        threads.retain(|thread| thread.strong_count() > 0);
        threads.push(Arc::downgrade(&gauges));
        gauges
    };
}

/// One thread's part of the totals. Only that thread writes it, because a channel and its buffers
/// never leave their thread.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Gauges {
    pub pending_bytes: LocalCounter,
    pub unwritable: LocalCounter,
    pub held_bytes: LocalCounter,
}

#[inline]
pub(super) fn adjust(gauge: impl FnOnce(&Gauges) -> &LocalCounter, by: isize) {
    // This fails only on an exiting thread, whose gauges are no longer in the totals.
    let _ = GAUGES.try_with(|gauges| gauge(gauges).add(by as u64));
}

/// Totals over every channel of the process, as `/metrics` exports them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Bytes flushed and not yet taken by the kernel.
    pub pending_write_bytes: u64,
    /// Channels that have passed their high water mark and not yet fallen below the low one.
    pub unwritable_channels: u64,
    /// Bytes in buffers in use: write queues, unfinished frames, and received messages that a
    /// handler kept. If this rises without end, something is hoarding messages.
    pub held_bytes: u64,
    /// Messages that reached the tail of a pipeline.
    pub unhandled_messages: u64,
    /// Errors that reached the tail of a pipeline.
    pub unhandled_errors: u64,
}

/// Returns the current totals.
pub fn stats() -> Stats {
    let mut stats = Stats {
        held_bytes: KEPT_BYTES.load(Ordering::Relaxed),
        unhandled_messages: UNHANDLED_MESSAGES.load(Ordering::Relaxed),
        unhandled_errors: UNHANDLED_ERRORS.load(Ordering::Relaxed),
        ..Stats::default()
    };
    for gauges in THREADS.lock().iter().filter_map(Weak::upgrade) {
        stats.pending_write_bytes += gauges.pending_bytes.get();
        stats.unwritable_channels += gauges.unwritable.get();
        stats.held_bytes += gauges.held_bytes.get();
    }
    stats
}

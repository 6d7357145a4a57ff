//! Totals over the process's channels.

use crate::metrics::{Families, Labels};

pub fn collect(families: &mut Families) {
    let stats = crate::channel::stats();
    let total = |value: u64| [(Labels::new(), value as f64)];
    families.gauge(
        "loopwatch_channel_pending_write_bytes",
        "Bytes that channels have flushed and the kernel has not yet taken.",
        total(stats.pending_write_bytes),
    );
    families.gauge(
        "loopwatch_channels_unwritable",
        "Channels whose pending writes have passed the high water mark.",
        total(stats.unwritable_channels),
    );
    families.gauge(
        "loopwatch_channel_held_bytes",
        "Bytes in write queues, unfinished frames and received messages that handlers have kept.",
        total(stats.held_bytes),
    );
    families.counter(
        "loopwatch_channel_unhandled_messages_total",
        "Messages that reached the tail of a pipeline and were dropped.",
        total(stats.unhandled_messages),
    );
    families.counter(
        "loopwatch_channel_unhandled_errors_total",
        "Errors that reached the tail of a pipeline, other than a peer hanging up.",
        total(stats.unhandled_errors),
    );
}

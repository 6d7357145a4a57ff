//! Logs warnings about messages and errors that no handler consumed.
//!
//! A peer can cause these at will, so a separate thread writes them, a few a second. That way a
//! full stderr or a slow subscriber never blocks a loop.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use tracing::Dispatch;

use crate::sys::thread::{self, Priority};
use crate::warning::{self, Plain};

const MAX_WAITING: usize = 8;
const LOG_INTERVAL: Duration = Duration::from_millis(200);
/// Warnings are cut to this length, because an error may quote what a peer sent.
const MAX_LENGTH: usize = 1024;

static SUPPRESSED: AtomicU64 = AtomicU64::new(0);

static QUEUE: LazyLock<SyncSender<(Option<Dispatch>, String)>> = LazyLock::new(|| {
    let (queue, waiting) = sync_channel(MAX_WAITING);
    // If the thread cannot start, the queue closes and warnings are dropped. The metrics still
    // count them.
    let _ = thread::spawn("channel-log", Priority::Inherited, || write(waiting));
    queue
});

/// Queues a warning for the `tracing` subscriber, or for stderr if there is none.
pub fn warn(mut text: String) {
    text.truncate(text.floor_char_boundary(MAX_LENGTH));
    if QUEUE.try_send((warning::current_subscriber(), text)).is_err() {
        SUPPRESSED.fetch_add(1, Ordering::Relaxed);
    }
}

fn write(waiting: Receiver<(Option<Dispatch>, String)>) {
    for (subscriber, text) in waiting {
        let mut line = Plain(&text).to_string();
        if let suppressed @ 1.. = SUPPRESSED.swap(0, Ordering::Relaxed) {
            line += &format!(" ({suppressed} other warnings were not logged)");
        }
        let emit = || tracing::warn!(target: "loopwatch::channel", "{line}");
        warning::write(&line, subscriber.as_ref(), emit);
        std::thread::sleep(LOG_INTERVAL);
    }
}

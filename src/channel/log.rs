//! Warnings about what no handler took.
//!
//! A peer can cause these at will, so a thread of their own writes them, a few a second: a full
//! stderr or a slow subscriber never blocks a loop.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use tracing::Dispatch;

use crate::sys::thread::{self, Manner};
use crate::warning::{self, Plain};

const MAX_WAITING: usize = 8;
const PAUSE: Duration = Duration::from_millis(200);
/// An error may quote what a peer sent.
const LONGEST: usize = 1024;

static SUPPRESSED: AtomicU64 = AtomicU64::new(0);

static QUEUE: LazyLock<SyncSender<(Option<Dispatch>, String)>> = LazyLock::new(|| {
    let (queue, waiting) = sync_channel(MAX_WAITING);
    // With no thread the queue is closed, and the counters still tell.
    let _ = thread::spawn("channel-log", Manner::Background, || write(waiting));
    queue
});

/// Goes to the `tracing` subscriber, or to stderr if there is none.
pub fn warn(mut text: String) {
    text.truncate(text.floor_char_boundary(LONGEST));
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
        std::thread::sleep(PAUSE);
    }
}

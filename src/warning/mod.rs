//! Writes warnings, and escapes the user's text in them.

mod plain;
mod writer;

use std::io::Write as _;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tracing::Dispatch;
use tracing::subscriber::NoSubscriber;

pub use plain::Plain;
pub use writer::WriterThread;

use crate::sys::foreign::RawStderr;
use crate::sys::thread;

/// How many of [`write_aside`]'s writes may be blocked at once. Further ones are dropped.
const MAX_BLOCKED: usize = 16;
/// How long such a write is waited for, if it is blocked.
const BLOCKED_AFTER: Duration = Duration::from_millis(5);

/// The calling thread's `tracing` subscriber, if it has one.
pub fn current_subscriber() -> Option<Dispatch> {
    tracing::dispatcher::get_default(|current| {
        (!current.is::<NoSubscriber>()).then(|| current.clone())
    })
}

/// Runs `emit` under `subscriber`, or else under the current one. With neither, `text` goes to
/// standard error. This may block.
pub fn write(text: &str, subscriber: Option<&Dispatch>, emit: impl FnOnce()) {
    match subscriber.cloned().or_else(current_subscriber) {
        Some(subscriber) => to_subscriber(&subscriber, emit),
        None => to_stderr(text),
    }
}

/// Runs `emit` under `subscriber`. This may block. A panic in the subscriber is caught.
pub fn to_subscriber(subscriber: &Dispatch, emit: impl FnOnce()) {
    let _ = thread::as_application(|| tracing::dispatcher::with_default(subscriber, emit));
}

/// A single write is not interleaved with others in a pipe. If it fails, there is nowhere to report
/// that. This may block.
pub fn to_stderr(text: &str) {
    let _ = RawStderr.write_all(format!("WARN {text}\n").as_bytes());
}

/// Runs `write` on a thread of its own, for a caller that must not be held up. It is waited for
/// unless it blocks, so that a program that exits next still has its warning.
pub fn write_aside(write: impl FnOnce() + Send + 'static) {
    static UNFINISHED: AtomicUsize = AtomicUsize::new(0);
    if UNFINISHED.load(Ordering::Relaxed) >= MAX_BLOCKED {
        return;
    }
    let Ok(mut thread) = WriterThread::start("warning") else { return };
    UNFINISHED.fetch_add(1, Ordering::Relaxed);
    thread.begin(|| {
        write();
        UNFINISHED.fetch_sub(1, Ordering::Relaxed);
    });
    thread.wait(BLOCKED_AFTER);
}

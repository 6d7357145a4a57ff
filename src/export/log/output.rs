//! Takes each record to the subscriber, or to standard error while the subscriber is blocked.
//!
//! The subscriber's writer may be the very thing that stalled a loop. Where it writes is unknown,
//! and an event cannot be taken back, so two rules keep a record from reaching standard error by
//! both ways. The subscriber is not given up on while standard error is full too. And it is given
//! nothing while a hung handler may hold std's lock on standard error.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tracing::Dispatch;

use crate::record::Stall;
use crate::sys::foreign::RawStderr;
use crate::warning::{self, WriterThread, current_subscriber};

/// A write that is blocked after this long is given up on. A flush waits twice as long.
const BLOCKED_AFTER: Duration = Duration::from_millis(500);
/// How long each later record waits for that write.
const RECHECK_TIMEOUT: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Output {
    /// The subscriber of the watch that sent the newest record, if it had one when it was built.
    pub subscriber: Option<Dispatch>,
    subscriber_thread: LazyWriter,
    lock_thread: LazyWriter,
}

impl Output {
    /// `is_hung` says whether any stall is known to be going on.
    pub fn write(&mut self, text: &str, stall: Option<Arc<Stall>>, is_hung: bool) {
        let Some(subscriber) = self.subscriber.clone().or_else(current_subscriber) else {
            return warning::to_stderr(text);
        };
        let record = text.to_owned();
        let deliver =
            move || warning::to_subscriber(&subscriber, || emit(&record, stall.as_deref()));
        let is_locked = is_hung && !self.lock_thread.run("log-lock", pass_stderr_locks);
        if is_locked || !self.subscriber_thread.run("subscriber", deliver) {
            warning::to_stderr(text);
        }
    }
}

pub fn emit(record: &str, stall: Option<&Stall>) {
    tracing::warn!(
        target: "loopwatch",
        stall = stall.map(|stall| stall.id),
        cause = stall.map(|stall| stall.cause.as_str()),
        seconds = stall.map(|stall| stall.duration_seconds),
        site = stall.and_then(|stall| Some(stall.site.as_ref()?.id.as_str())),
        "{record}"
    );
}

/// Takes and releases each of std's locks that guards standard error's file.
fn pass_stderr_locks() {
    drop(io::stderr().lock());
    let files = [rustix::fs::fstat(io::stdout()), rustix::fs::fstat(io::stderr())];
    let [stdout, stderr] = files.map(|file| file.ok().map(|file| (file.st_dev, file.st_ino)));
    if stdout == stderr {
        drop(io::stdout().lock());
    }
}

/// A writer thread that is started by its first write.
#[derive(Default)]
struct LazyWriter(Option<WriterThread>);

impl LazyWriter {
    /// Returns false if standard error is the better way: there is no thread, or it is blocked in
    /// this write or an earlier one.
    fn run(&mut self, name: &str, write: impl FnOnce() + Send + 'static) -> bool {
        self.0 = self.0.take().or_else(|| WriterThread::start(name).ok());
        let Some(thread) = &mut self.0 else { return false };
        let is_still_blocked = !thread.wait(RECHECK_TIMEOUT);
        if is_still_blocked && (RawStderr::has_room() || !finishes(thread)) {
            return false;
        }
        thread.begin(write);
        finishes(thread)
    }
}

/// Waits for the write, until it has stayed blocked while standard error had room.
fn finishes(thread: &mut WriterThread) -> bool {
    loop {
        let had_room = RawStderr::has_room();
        if thread.wait(BLOCKED_AFTER) {
            return true;
        }
        if had_room && RawStderr::has_room() {
            return false;
        }
    }
}

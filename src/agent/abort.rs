//! Ends a process whose handler has hung, for a supervisor to restart.

use std::io::Write;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::record::{Cause, Stall, text};
use crate::sys::foreign::RawStderr;
use crate::sys::thread::{self, Priority};
use crate::watch::{Event, Listener, WatchHandle};

/// How long to wait for the last message. A blocked standard error must not keep the process alive.
const WRITE_TIMEOUT: Duration = Duration::from_millis(700);
/// How many other stalled loops the message describes.
const MAX_LISTED: usize = 32;
/// A lock's holder may stall this much later than a handler that waits for it, as a share of the
/// limit. It goes on working until its own call blocks.
const HOLDER_DELAY: f64 = 0.25;

pub struct AbortAfter {
    pub limit: Duration,
    pub watch: WatchHandle,
}

impl Listener for AbortAfter {
    fn on_stall(&self, event: &Event) {
        let stall = &event.stall;
        // Time spent starved or paused is not the handler's fault, and a restart would not cure it.
        let is_late = stall.time.cpu + stall.time.blocked >= self.limit.as_secs_f64();
        if !is_late || !is_hang(stall) {
            return;
        }
        let message = message(self.limit, stall, &self.watch.report().stalls);
        let (written, is_written) = mpsc::channel();
        let _ = thread::spawn("abort", Priority::Interactive, move || {
            written.send(RawStderr.write_all(message.as_bytes()))
        });
        let _ = is_written.recv_timeout(WRITE_TIMEOUT);
        std::process::abort();
    }
}

fn is_hang(stall: &Stall) -> bool {
    stall.ongoing && stall.cause.blames_code() && stall.pool.is_none() && !stall.suspected
}

/// Describes the stall that is most likely the origin, and then the other loops that are stalled.
fn message(limit: Duration, overdue: &Stall, all: &[Arc<Stall>]) -> String {
    let ongoing = all.iter().map(|stall| &**stall).filter(|it| it.ongoing && it.expected.is_none());
    let first = likely_holder(limit, overdue, ongoing.clone()).unwrap_or(overdue);
    let (limit, stack) = (humantime::format_duration(limit), text::stack(first));
    let mut message =
        format!("ERROR aborting, since a handler has hung for {limit}: {first}\n{stack}");
    let mut others = ongoing.filter(|stall| stall.id != first.id);
    for stall in others.by_ref().take(MAX_LISTED) {
        message += &format!("also: {}\n", text::summary(stall));
    }
    if let more @ 1.. = others.count() {
        message += &format!("also: {more} more\n");
    }
    message
}

/// A handler that waits for a lock is often the victim of one that hung while it held the lock.
/// Nothing says who holds a lock, so this takes a hang of about the same age that waits for none.
/// One at the same site is preferred, and then one on a pipe, as a log's writer is.
fn likely_holder<'a>(
    limit: Duration,
    waiter: &Stall,
    ongoing: impl Iterator<Item = &'a Stall>,
) -> Option<&'a Stall> {
    if waiter.cause != Cause::Lock {
        return None;
    }
    let latest_start = waiter.started_at + limit.as_secs_f64() * HOLDER_DELAY;
    let site = |stall: &Stall| stall.site.as_ref().map(|site| site.id.clone());
    ongoing
        .filter(|it| is_hang(it) && it.cause != Cause::Lock && it.started_at <= latest_start)
        .min_by_key(|it| (site(it) != site(waiter), it.cause != Cause::Pipe, it.id))
}

//! Ends a process whose handler has hung, for a supervisor to restart.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use super::last_message::LastMessage;
use crate::heartbeat::HandlerName;
use crate::record::{Cause, Stall, text};
use crate::watch::{Event, Hang, Listener, WatchHandle};

/// How many other stalled loops the message describes.
const MAX_LISTED: usize = 32;
/// A lock's holder may stall this much later than a handler that waits for it, as a share of the
/// limit. It goes on working until its own call blocks.
const HOLDER_DELAY: f64 = 0.25;

pub struct AbortAfter {
    limit: Duration,
    watch: WatchHandle,
    last_message: LastMessage,
}

impl AbortAfter {
    pub fn start(limit: Duration, watch: &WatchHandle) -> io::Result<Arc<dyn Listener>> {
        // The first use of a name allocates the table of names.
        HandlerName::UNNAMED.as_str();
        Ok(Arc::new(Self { limit, watch: watch.clone(), last_message: LastMessage::prepare()? }))
    }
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
        // The prepared buffer is swapped out and not freed, since freeing may wait for a lock too.
        let mut message = message.into_bytes();
        self.last_message.abort_with(|text| std::mem::swap(text, &mut message))
    }

    fn hang_limit(&self) -> Option<Duration> {
        Some(self.limit)
    }

    fn on_unreported_hang(&self, hang: &Hang) {
        let Hang { loop_number, handler, duration, syscall } = *hang;
        let (limit, seconds) = (humantime::format_duration(self.limit), duration.as_secs_f64());
        let handler = handler.try_as_str().unwrap_or_default();
        let (state, call) = syscall.map_or(("running", ""), |call| ("waiting in ", call));
        self.last_message.abort_with(|text| {
            _ = writeln!(
                text,
                "ERROR aborting, since a handler has hung for {limit}: loop {loop_number} blocked {seconds:.1} s so far in handler {handler:?}: {state}{call}
     there is no stack, since the watch is held up too: the handler may hold the allocator's lock"
            )
        })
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

//! Fails a test, with the stack, when a handler blocks or computes for too long.
//!
//! Only a handler's own time counts: time that it waited for a CPU, or that the process stood
//! still, does not, so a busy machine fails no test. No port is opened, nothing is logged, and tests
//! that run in parallel do not see each other's stalls. Blocking that is meant goes inside
//! [`expect_blocking`](crate::expect_blocking).
//!
//! ```
//! use std::time::Duration;
//!
//! let total = loopwatch::testing::run(Duration::from_millis(20), async { 2 + 2 });
//! assert_eq!(total, 4);
//! ```
//!
//! ```should_panic
//! use std::time::Duration;
//!
//! loopwatch::testing::run(Duration::from_millis(20), async {
//!     std::thread::sleep(Duration::from_millis(50));
//! });
//! ```

mod rules;
#[cfg(feature = "tokio")]
mod ticks;
#[cfg(feature = "tokio")]
mod unnamed_polls;

use std::fmt::Write as _;
use std::io::Write as _;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::agent::Watch;
use crate::heartbeat::{HandlerName, MIN_THRESHOLD, named};
use crate::record::text;
use crate::record::{Cause, Stall};
use crate::sys::foreign::RawStderr;
use crate::watch::{Event, Listener};

/// How many stalls a failure describes. The rest are counted.
const MAX_SHOWN: usize = 5;
/// A test that is stuck for this long may never end, so its stack is written out at once.
const HANG_SECONDS: f64 = 5.0;

/// Runs `future` on one loopwatch loop, on the calling thread.
///
/// # Panics
/// If one poll of the future, or of a task that it starts, blocks or computes for longer than
/// `limit`; if `limit` is less than 1 ms; or if the watch cannot be started.
#[cfg(feature = "runtime")]
#[track_caller]
pub fn run<F: Future>(limit: Duration, future: F) -> F::Output {
    let future = named(HandlerName::here(), future);
    judge(limit, limit, |watch| {
        let mut group = crate::runtime::Group::start(1, watch.watch_group(), ())?;
        catch_up(watch);
        let output = group.block_on(future);
        // Dropping the tasks that are left is no part of the test.
        group.unwatch_first_loop();
        Ok((output, LongestPoll::default()))
    })
}

/// As [`run`], on a current-thread tokio runtime like that of `#[tokio::test]`.
///
/// ```
/// use std::time::Duration;
///
/// loopwatch::testing::run_on_tokio(Duration::from_millis(20), async {
///     tokio::time::sleep(Duration::from_millis(50)).await;
/// });
/// ```
#[cfg(feature = "tokio")]
#[track_caller]
pub fn run_on_tokio<F: Future>(limit: Duration, future: F) -> F::Output {
    let future = ticks::ticking(named(HandlerName::here(), future), unnamed_polls::measure);
    // The watchdog underestimates an unnamed poll by a part of the threshold, so the threshold is
    // set well under the limit.
    judge(limit, limit / 3, |watch| {
        let mut builder = ::tokio::runtime::Builder::new_current_thread();
        let hooks = crate::integrations::tokio::Hooks::new(watch.clone()).one_poll_a_turn();
        // The poll is measured before the worker parks, since its first park is not marked as idle
        // and would count as part of that poll.
        let watch = hooks.on_thread_park(unnamed_polls::measure).install(&mut builder);
        let runtime = builder.enable_all().build()?;
        watch.attach(runtime.handle());
        crate::heartbeat::expect_blocking("starting the watch", || catch_up(&watch));
        let output = unnamed_polls::during(|| runtime.block_on(future));
        crate::heartbeat::expect_blocking("dropping the tasks that are left", || drop(runtime));
        Ok(output)
    })
}

#[track_caller]
fn judge<T>(
    limit: Duration,
    threshold: Duration,
    test: impl FnOnce(&Watch) -> std::io::Result<(T, LongestPoll)>,
) -> T {
    rules::check_start(limit);
    let judge = Arc::new(Judge { limit: limit.as_secs_f64(), findings: Mutex::default() });
    let threshold = threshold.max(MIN_THRESHOLD);
    let output = Watch::private(threshold, judge.clone()).map_err(Into::into).and_then(|watch| {
        // The verdict must not depend on a watchdog that a busy machine may hold up.
        watch.watch_group().inspect(|group| group.read_at_each_checkpoint());
        let output = test(&watch);
        catch_up(&watch);
        output
    });
    let (output, longest) = match output {
        Ok(output) => output,
        Err(error) => panic!("the test could not be watched: {error}"),
    };
    if let Some(failure) = judge.failure().or_else(|| judge.unseen_failure(longest)) {
        panic!("{failure}");
    }
    output
}

/// Waits until the watchdog has read every thread's clocks, and the judge has been told of every stall.
fn catch_up(watch: &Watch) {
    watch.report();
}

/// The longest poll of a task that nobody named, as the test's thread timed it.
#[derive(Clone, Copy, Default)]
struct LongestPoll {
    seconds: f64,
    was_computing: bool,
}

/// Collects the stalls that fail the test.
struct Judge {
    limit: f64,
    findings: Mutex<Findings>,
}

#[derive(Default)]
struct Findings {
    shown: Vec<Arc<Stall>>,
    more: usize,
    has_hung: bool,
    /// The length of the stalls in which the process stood still.
    paused_seconds: f64,
}

impl Listener for Judge {
    fn on_stall(&self, Event { stall, .. }: &Event) {
        let mut findings = self.findings.lock();
        if stall.cause == Cause::Paused && !stall.ongoing {
            findings.paused_seconds += stall.duration_seconds;
        }
        // A backlog has no handler, and a pool's job is no stall of the loop.
        if stall.handler.is_none() || stall.pool.is_some() {
            return;
        }
        if own_seconds(stall) <= self.limit {
            // Time that seemed blocked during a stall can turn out to have been a wait for a CPU.
            return findings.shown.retain(|known| known.id != stall.id);
        }
        if let Some(known) = findings.shown.iter_mut().find(|known| known.id == stall.id) {
            *known = stall.clone();
        } else if findings.shown.len() < MAX_SHOWN {
            findings.shown.push(stall.clone());
        } else {
            findings.more += usize::from(!stall.ongoing);
        }
        if stall.ongoing && own_seconds(stall) > HANG_SECONDS && !findings.has_hung {
            findings.has_hung = true;
            let message = format!("a test is stuck: {}", describe(stall));
            crate::warning::write_aside(move || _ = RawStderr.write_all(message.as_bytes()));
        }
    }
}

impl Judge {
    fn failure(&self) -> Option<String> {
        let findings = self.findings.lock();
        let first = findings.shown.first()?;
        let mut text = rules::headline(own_seconds(first), self.limit);
        for stall in &findings.shown {
            let _ = write!(text, "\n{}", describe(stall));
        }
        if let more @ 1.. = findings.more {
            let _ = writeln!(text, "\nand {more} more");
        }
        Some(text)
    }

    /// The failure for a poll that the watchdog missed. To the thread's own clocks a pause looks
    /// like blocking, so the pauses that the watchdog saw are taken off.
    fn unseen_failure(&self, longest: LongestPoll) -> Option<String> {
        let own = longest.seconds - self.findings.lock().paused_seconds;
        (own > self.limit).then(|| {
            let doing = if longest.was_computing { "computing" } else { "waiting" };
            let why = "no stack could be taken: the machine held the watchdog up";
            format!(
                "{}\nin handler {:?}: {doing}\n     {why}\n",
                rules::headline(own, self.limit),
                HandlerName::UNNAMED
            )
        })
    }
}

fn own_seconds(stall: &Stall) -> f64 {
    stall.time.cpu + stall.time.blocked
}

/// The stall, and its stack as far out as the test's own code goes.
fn describe(stall: &Stall) -> String {
    let Some(stack) = stall.stacks.first() else {
        return format!("{stall}\n     no stack could be taken\n");
    };
    let last_own = stack.frames.iter().take(stack.handler_frames).rposition(|frame| frame.own);
    let frames = text::stack(stall);
    let frames = frames.split_inclusive('\n').take(last_own.map_or(usize::MAX, |last| last + 1));
    format!("{stall}\n{}", frames.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_excuses_no_more_than_its_own_length() {
        let judge = Judge { limit: 0.02, findings: Mutex::default() };
        let stall = Stall { cause: Cause::Paused, duration_seconds: 0.06, ..Stall::default() };
        judge.on_stall(&Event { stall: stall.into(), is_new: true, site_totals: None });
        let fails = |millis| {
            judge.unseen_failure(LongestPoll {
                seconds: f64::from(millis) / 1e3,
                was_computing: false,
            })
        };
        assert_eq!([70, 90].map(|millis| fails(millis).is_some()), [false, true]);
    }
}

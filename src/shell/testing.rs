//! Fails a test when one poll takes too long.
//!
//! On this system a poll is timed by the wall clock, and a failure has no stack. Blocking that is
//! meant goes inside [`expect_blocking`](crate::expect_blocking).

#[path = "../testing/rules.rs"]
mod rules;
#[cfg(feature = "tokio")]
#[path = "../testing/ticks.rs"]
mod ticks;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use crate::heartbeat::{Activity, HandlerName, HeartbeatWriter, named};

/// Runs `future` on the calling thread.
///
/// # Panics
/// If one poll of the future takes longer than `limit`, or if `limit` is less than 1 ms.
#[cfg(feature = "runtime")]
#[track_caller]
pub fn run<F: Future>(limit: Duration, future: F) -> F::Output {
    use std::task::{Context, Poll, Wake, Waker};

    struct Unpark(std::thread::Thread, std::sync::atomic::AtomicBool);
    impl Wake for Unpark {
        fn wake(self: std::sync::Arc<Self>) {
            self.1.store(true, std::sync::atomic::Ordering::Release);
            self.0.unpark();
        }
    }
    let mut future = std::pin::pin!(named(HandlerName::here(), future));
    let unpark = std::sync::Arc::new(Unpark(std::thread::current(), false.into()));
    let waker = Waker::from(unpark.clone());
    // All the work is in the named future, so no unnamed time counts.
    judge(
        limit,
        |_| Duration::ZERO,
        || loop {
            mark(Activity::UNNAMED);
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            // The future may have parked the thread itself, and so used the token up.
            while !unpark.1.swap(false, std::sync::atomic::Ordering::Acquire) {
                std::thread::park();
            }
        },
    )
}

/// Runs `future` on a current-thread tokio runtime like that of `#[tokio::test]`.
///
/// # Panics
/// If one poll of the future, or of a task that it starts, takes longer than `limit`, or if `limit`
/// is less than 1 ms.
#[cfg(feature = "tokio")]
#[track_caller]
pub fn run_on_tokio<F: Future>(limit: Duration, future: F) -> F::Output {
    let future = ticks::ticking(named(HandlerName::here(), future), || mark(Activity::UNNAMED));
    let mut builder = ::tokio::runtime::Builder::new_current_thread();
    builder.on_thread_park(|| mark(Activity::IDLE)).on_thread_unpark(|| mark(Activity::UNNAMED));
    let runtime = match builder.event_interval(1).enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => panic!("the test could not be watched: {error}"),
    };
    // With the clock paused there are no ticks, and a stretch may hold any number of polls.
    let last_poll = |stretch: Duration| match ticks::keeps_real_time() {
        true => stretch.saturating_sub(ticks::MAX_TICK),
        false => Duration::ZERO,
    };
    judge(limit, last_poll, || runtime.block_on(future))
}

fn mark(activity: Activity) {
    HeartbeatWriter::with_current(|writer| writer.begin(activity));
}

/// Runs `test`, and panics if a poll passed the limit. `last_poll` says how much of a stretch of
/// unnamed work must have been one poll.
#[track_caller]
fn judge<T>(limit: Duration, last_poll: fn(Duration) -> Duration, test: impl FnOnce() -> T) -> T {
    rules::check_start(limit);
    let longest = Rc::new(Cell::new((Duration::ZERO, HandlerName::UNNAMED)));
    let noted = longest.clone();
    let note = move |name, time| {
        let time = if name == HandlerName::UNNAMED { last_poll(time) } else { time };
        if time > noted.get().0 {
            noted.set((time, name));
        }
    };
    let output = HeartbeatWriter::during(note, test);
    let (time, name) = longest.get();
    assert!(
        time <= limit,
        "{}in handler {name:?}\n     no stack: run the test on Linux for the cause and the line\n",
        rules::headline(time.as_secs_f64(), limit.as_secs_f64())
    );
    output
}

//! Laps for the stopwatch on tokio, which does not say where a task's poll ends.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use ::tokio::time;

use super::stopwatch;
use crate::heartbeat::Activity;
use crate::integrations::tokio::Hooks;

const TICK: Duration = Duration::from_millis(1);
/// tokio rounds a deadline up to the millisecond, and the time now down.
const LONGEST_TICK: Duration = Duration::from_millis(3);

/// Keeps parked time out of the laps. A worker's first park is not marked as idleness.
pub fn skip_parks(hooks: Hooks) -> Hooks {
    hooks.on_thread_park(stopwatch::pause).on_thread_unpark(|| stopwatch::lap(Activity::IDLE))
}

/// Runs the runtime's own future beside a timer. With one poll a turn, tokio looks at its timers
/// after each poll, and comes here before the next. So a long poll is always the last of its lap.
pub async fn ticking<F: Future>(future: F) -> F::Output {
    stopwatch::bound_earlier_polls(|| keeps_real_time().then_some(LONGEST_TICK));
    let runtime = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let own = Arc::new(OwnWaker { is_woken: true.into(), runtime });
    let (mut future, mut tick) = (pin!(future), pin!(time::sleep(TICK)));
    poll_fn(|cx| {
        stopwatch::lap(Activity::UNNAMED);
        // A paused clock would advance by one tick at a time.
        if keeps_real_time() {
            tick.as_mut().reset(time::Instant::now() + TICK);
            if tick.as_mut().poll(cx).is_ready() {
                cx.waker().wake_by_ref();
            }
        }
        if !own.is_woken.swap(false, Ordering::Acquire) {
            return Poll::Pending;
        }
        future.as_mut().poll(&mut Context::from_waker(&own.clone().into()))
    })
    .await
}

/// Tells the future's own wake-ups from ticks, which would otherwise hide one that it has lost.
struct OwnWaker {
    is_woken: AtomicBool,
    runtime: Waker,
}

impl Wake for OwnWaker {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Ordering::Release);
        self.runtime.wake_by_ref();
    }
}

/// False once the test has paused tokio's clock.
fn keeps_real_time() -> bool {
    let (before, tokios) = (Instant::now(), time::Instant::now().into_std());
    (before..=Instant::now()).contains(&tokios)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::thread::Tid;

    const LONG: Duration = Duration::from_millis(30);

    /// The longest lap of so many tasks that each compute for `each`, with no watchdog at all.
    fn longest_of(tasks: u32, each: Duration) -> Duration {
        let compute = move || async move {
            let cpu_time = || Tid::current().cpu_time().unwrap();
            let end = cpu_time() + each;
            while cpu_time() < end {}
        };
        let mut builder = ::tokio::runtime::Builder::new_current_thread();
        builder.event_interval(1).enable_all().on_thread_park(stopwatch::pause);
        let runtime = builder.on_thread_unpark(|| stopwatch::lap(Activity::IDLE)).build().unwrap();
        let all = async {
            let tasks: Vec<_> = (0..tasks).map(|_| ::tokio::spawn(compute())).collect();
            // Only the last wakes this future.
            tasks.into_iter().next_back().unwrap().await.unwrap();
        };
        stopwatch::during(|| runtime.block_on(ticking(all))).1.own
    }

    #[test]
    fn one_long_poll_is_told_from_many_short_ones() {
        assert!(longest_of(1, LONG) >= LONG - LONGEST_TICK);
        assert!(longest_of(100, LONG / 30) < LONG);
    }
}

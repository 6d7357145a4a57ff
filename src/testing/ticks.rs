//! Makes tokio run code of ours after any long poll of a task that nobody named.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use ::tokio::time;

const TICK: Duration = Duration::from_millis(1);
/// The longest that a tick can take, since tokio rounds a deadline up to the millisecond and the
/// present time down.
pub const MAX_TICK: Duration = Duration::from_millis(3);

/// Runs the test's future beside a timer that ticks each millisecond. With one poll a turn, tokio
/// checks its timers after each poll, and polls this future next if a tick is due. So a long poll
/// is always the last one before a call of `measure`.
pub async fn ticking<F: Future>(future: F, measure: fn()) -> F::Output {
    let runtime = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let own = Arc::new(OwnWaker { is_woken: true.into(), runtime });
    let (mut future, mut tick) = (pin!(future), pin!(time::sleep(TICK)));
    poll_fn(|cx| {
        measure();
        // A paused clock jumps to the next timer, so ticks would make it crawl.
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

/// Notes the future's own wake-ups. If ticks polled it too, they would hide a lost wake-up.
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
pub fn keeps_real_time() -> bool {
    let (before, tokios) = (Instant::now(), time::Instant::now().into_std());
    (before..=Instant::now()).contains(&tokios)
}

//! Ticks at a fixed rate.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::{Sleep, sleep_until};

/// Ticks at fixed times. After a delay, it gives one missed tick in each turn of the loop until it
/// has caught up.
#[derive(Debug)]
pub struct Interval {
    sleep: Sleep,
    period: Duration,
}

/// Ticks now, and then every `period`. A period of zero ticks on every turn of the loop.
pub fn interval(period: Duration) -> Interval {
    interval_at(Instant::now(), period)
}

/// Ticks at `start`, and then every `period`.
pub fn interval_at(start: Instant, period: Duration) -> Interval {
    Interval { sleep: sleep_until(start), period }
}

impl Interval {
    /// Waits for the next tick, and gives the time at which it was due. Dropping the future loses
    /// no tick.
    pub async fn tick(&mut self) -> Instant {
        std::future::poll_fn(|cx| self.poll_tick(cx)).await
    }

    /// The polling form of [`Self::tick`].
    pub fn poll_tick(&mut self, cx: &mut Context<'_>) -> Poll<Instant> {
        ready!(Pin::new(&mut self.sleep).poll(cx));
        let due = self.sleep.due_at();
        self.sleep.reset_to(due.after(self.period));
        Poll::Ready(due.instant())
    }

    /// The time between ticks.
    pub fn period(&self) -> Duration {
        self.period
    }
}

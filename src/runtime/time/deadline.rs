//! Moments on the monotonic clock, as one number.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::sys::clock::{Stamp, Ticks};

/// The zero of a `Deadline`. It is far in the past, so that an `Instant` from before the first
/// timer still converts exactly.
static ORIGIN: LazyLock<Instant> =
    LazyLock::new(|| Instant::now() - Duration::from_secs(50 * 365 * 24 * 3600));

/// This is some tens of microseconds, in which the two clocks cannot drift far apart.
const MAX_ANCHOR_AGE: Ticks = Ticks(512);

/// A recent reading of both the monotonic clock and the heartbeat's cheaper one.
#[derive(Clone, Copy)]
struct Anchor {
    stamp: Stamp,
    time: Deadline,
    nanos_per_1024_ticks: u64,
    latest: Deadline,
}

thread_local! {
    static ANCHOR: Cell<Anchor> = const { Cell::new(Anchor { stamp: Stamp(0), time: Deadline(0), nanos_per_1024_ticks: 0, latest: Deadline(0) }) };
}

/// Nanoseconds since a moment long ago. Anything more than five centuries ahead is `NEVER`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(pub u64);

impl Deadline {
    pub const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub fn now() -> Self {
        Self(0).after(ORIGIN.elapsed())
    }

    /// Returns the time `delay` from now, or a little later. It estimates the present from the
    /// heartbeat's clock, which is cheaper to read.
    #[inline]
    pub fn in_at_least(delay: Duration) -> Self {
        if delay.is_zero() {
            return Self::now();
        }
        let (stamp, mut anchor) = (Stamp::now(), ANCHOR.get());
        let elapsed = stamp.0.wrapping_sub(anchor.stamp.0);
        let estimate = if elapsed < MAX_ANCHOR_AGE.0 {
            // The stamp was rounded down, by up to a tick.
            Self(anchor.time.0 + (elapsed + 1) * anchor.nanos_per_1024_ticks / 1024 + 1)
        } else {
            // The stamp was read first, so estimates are late and never early. The factor allows
            // for the kernel slewing its clock by up to 0.05%.
            let nanos_per_1024_ticks = (Ticks(1024).seconds() * 1.001e9) as u64;
            anchor = Anchor { stamp, time: Self::now(), nanos_per_1024_ticks, ..anchor };
            anchor.time
        };
        // Equal delays must fire in the order armed, so the estimate never goes back.
        anchor.latest = anchor.latest.max(estimate);
        ANCHOR.set(anchor);
        anchor.latest.after(delay)
    }

    #[inline]
    pub fn after(self, delay: Duration) -> Self {
        Self(self.0.saturating_add(delay.as_nanos().try_into().unwrap_or(u64::MAX)))
    }

    #[inline]
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    pub fn instant(self) -> Instant {
        *ORIGIN + Duration::from_nanos(self.0)
    }
}

impl From<Instant> for Deadline {
    #[inline]
    fn from(instant: Instant) -> Self {
        Self(0).after(instant.saturating_duration_since(*ORIGIN))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_estimated_deadline_is_never_early_and_never_goes_back() {
        let (delay, mut last) = (Duration::from_secs(1), Deadline(0));
        for _ in 0..200_000 {
            let (least, estimate) = (Deadline::now().after(delay), Deadline::in_at_least(delay));
            assert!(estimate >= least.max(last));
            last = estimate;
        }
    }
}

//! Moments on the monotonic clock, as one number.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// Far enough back that an `Instant` taken before the first timer keeps its place.
static ORIGIN: LazyLock<Instant> =
    LazyLock::new(|| Instant::now() - Duration::from_secs(50 * 365 * 24 * 3600));

/// Nanoseconds since a moment long ago. Anything more than five centuries ahead is `NEVER`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(pub u64);

impl Deadline {
    pub const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub fn now() -> Self {
        Self(0).after(ORIGIN.elapsed())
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

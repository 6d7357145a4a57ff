//! Waiting for a condition, which a loaded machine may take any time to meet.

use std::time::{Duration, Instant};

/// Only a test that is failing waits this long.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(120);

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Looks until there is something, less often as time goes on.
#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < TEST_TIMEOUT, "gave up waiting: {what}");
        std::thread::sleep((start.elapsed() / 8).clamp(ms(1), ms(20)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

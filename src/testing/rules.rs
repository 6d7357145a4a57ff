//! What a test is asked and told on every system.

use std::time::Duration;

use crate::heartbeat::{HeartbeatWriter, MIN_THRESHOLD};
use crate::record::text::Seconds;

/// Panics unless a test with this limit can be judged on the calling thread.
#[track_caller]
pub fn check_start(limit: Duration) {
    assert!(limit >= MIN_THRESHOLD, "the limit is {limit:?}, and the least is {MIN_THRESHOLD:?}");
    // The test's own thread would keep its other heartbeat, and this watch would see nothing.
    assert!(!HeartbeatWriter::is_watched(), "this thread is watched already");
}

/// The first line of a failure. Both times are in seconds.
pub fn headline(held: f64, limit: f64) -> String {
    format!("a handler held its loop for {}, and the limit is {}\n", Seconds(held), Seconds(limit))
}

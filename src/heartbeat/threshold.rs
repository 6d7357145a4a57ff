//! The bound on a threshold.

use std::time::Duration;

/// The least threshold. Every dispatch this long ends in a checkpoint, which is what records it.
pub const MIN_THRESHOLD: Duration = Duration::from_millis(1);

//! Timers. They count nanoseconds, never fire early, and at equal deadlines fire in the order armed.
//!
//! ```
//! use std::time::Duration;
//! use loopwatch::time::{sleep, timeout};
//!
//! # loopwatch::Runtime::new()?.block_on(async {
//! sleep(Duration::from_micros(300)).await;
//! assert!(timeout(Duration::from_millis(1), sleep(Duration::MAX)).await.is_err());
//! # });
//! # Ok::<(), loopwatch::Error>(())
//! ```

mod deadline;
mod interval;
mod sleep;
mod timeout;

pub(crate) use deadline::Deadline;
pub use interval::{Interval, interval, interval_at};
pub use sleep::{Sleep, sleep, sleep_until};
pub use timeout::{Elapsed, Timeout, timeout, timeout_at};

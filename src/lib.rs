//! An epoll runtime with a watchdog that says which line blocked the loop, why, and for how long.
//!
//! ```
//! let runtime = loopwatch::Runtime::new()?;
//! runtime.block_on(async {
//!     // This is logged as a stall of "checkout", with its cause, file and line.
//!     let nap = async { std::thread::sleep(std::time::Duration::from_millis(50)) };
//!     loopwatch::spawn_named("checkout", nap).await
//! })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Lines need `debug = "limited"` under `[profile.release]`.
//!
//! | To | Start at |
//! |---|---|
//! | change a setting, or serve the metrics | [`Builder`] |
//! | write a service | [`net`], [`http`], [`channel`], [`time`] |
//! | move blocking work off the loops | [`spawn_blocking`], [`pool`] |
//! | watch tokio, or a thread of your own | the `tokio` feature, [`Watch`] |
//! | read stalls in code, or fail a test on one | [`record`], [`testing`] |

mod agent;
mod builder;
pub mod channel;
mod export;
mod heartbeat;
pub mod http;
mod integrations;
#[cfg(doctest)]
mod manual;
mod metrics;
pub mod net;
pub mod pool;
mod runtime;
mod sys;
pub mod testing;
mod warning;
mod watch;

pub use agent::{Error, Metrics, Watch};
pub use builder::{Builder, Runtime};
pub use heartbeat::{HandlerName, Named, expect_blocking, named, set_handler_name};
pub use integrations::thread::WatchedThread;
#[cfg(feature = "tokio")]
pub use integrations::tokio;
pub use pool::spawn_blocking;
pub use runtime::{Handle, JoinError, JoinHandle, LoopHandle, spawn, spawn_named, time, yield_now};
pub use watch::record;

/// For the `loopwatch` command, so that it reads and words things as the library does. Any release
/// may change it.
#[doc(hidden)]
pub mod internal {
    pub use crate::agent::setting::variable;
    pub use crate::agent::typed::{duration, is_off};
    pub use crate::export::text::Seconds;
    pub use crate::warning::Plain;
}

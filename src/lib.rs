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
//!
//! The default features are `runtime`, `channel` and `endpoint`. The watch needs none of them: with
//! `default-features = false, features = ["tokio"]` it logs and calls back on a stock tokio.

// The documentation links to items of the default features. A build that has them checks the links.
#![cfg_attr(
    not(all(feature = "channel", feature = "endpoint")),
    allow(rustdoc::broken_intra_doc_links)
)]

mod agent;
mod builder;
#[cfg(feature = "channel")]
pub mod channel;
#[cfg(feature = "endpoint")]
mod endpoint;
mod export;
#[cfg_attr(
    not(feature = "channel"),
    allow(dead_code, unused_imports, reason = "parts of it serve only loops, pools or channels")
)]
mod heartbeat;
#[cfg(any(feature = "runtime", feature = "tower"))]
pub mod http;
mod integrations;
#[cfg(doctest)]
mod manual;
#[cfg(feature = "prometheus")]
mod metrics;
#[cfg(feature = "runtime")]
pub mod net;
#[cfg(feature = "runtime")]
pub mod pool;
pub mod record;
#[cfg(feature = "runtime")]
mod runtime;
#[cfg_attr(
    not(feature = "channel"),
    allow(dead_code, unused_imports, reason = "parts of it serve only loops, pools or channels")
)]
mod sys;
mod target;
#[cfg(any(feature = "runtime", feature = "tokio"))]
pub mod testing;
mod warning;
#[cfg_attr(
    not(feature = "endpoint"),
    allow(dead_code, reason = "only the endpoint reads all of its figures")
)]
mod watch;

#[cfg(feature = "prometheus")]
pub use agent::Metrics;
pub use agent::{Error, Watch};
pub use builder::Builder;
pub use heartbeat::{HandlerName, Named, expect_blocking, named, set_handler_name};
pub use integrations::thread::WatchedThread;
#[cfg(feature = "tokio")]
pub use integrations::tokio;
#[cfg(feature = "runtime")]
pub use {
    builder::Runtime,
    pool::spawn_blocking,
    runtime::{Handle, JoinError, JoinHandle, LoopHandle, spawn, spawn_named, time, yield_now},
};

/// For the `loopwatch` command, so that it reads and words things as the library does. Any release
/// may change it.
#[doc(hidden)]
pub mod internal {
    pub use crate::agent::parse::{duration, is_off};
    pub use crate::agent::setting::variable;
    pub use crate::record::holder::holder_lines;
    pub use crate::record::text::Seconds;
    pub use crate::warning::Plain;
}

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
//!
//! loopwatch watches on Linux, on x86-64 and aarch64. Elsewhere the watch's API builds and watches
//! nothing, [`testing`] times polls with no stack, and the loops, sockets, channels and pools are absent.

// The documentation links to items of the default features. A build that has them checks the links.
#![cfg_attr(
    any(not(feature = "channel"), not(feature = "endpoint"), loopwatch_shell),
    allow(rustdoc::broken_intra_doc_links)
)]

#[cfg(not(loopwatch_shell))]
mod agent;
mod builder;
#[cfg(all(feature = "channel", not(loopwatch_shell)))]
pub mod channel;
#[cfg(all(feature = "endpoint", not(loopwatch_shell)))]
mod endpoint;
#[cfg(not(loopwatch_shell))]
mod export;
#[cfg_attr(
    not(feature = "channel"),
    allow(dead_code, unused_imports, reason = "parts of it serve only loops, pools or channels")
)]
#[cfg(not(loopwatch_shell))]
mod heartbeat;
#[cfg(all(any(feature = "runtime", feature = "tower"), not(loopwatch_shell)))]
pub mod http;
#[cfg(not(loopwatch_shell))]
mod integrations;
#[cfg(all(doctest, not(loopwatch_shell)))]
mod manual;
#[cfg(all(feature = "prometheus", not(loopwatch_shell)))]
mod metrics;
#[cfg(all(feature = "runtime", not(loopwatch_shell)))]
pub mod net;
#[cfg(all(feature = "runtime", not(loopwatch_shell)))]
pub mod pool;
#[cfg_attr(loopwatch_shell, allow(dead_code, reason = "parts of it serve only a running watch"))]
pub mod record;
#[cfg(all(feature = "runtime", not(loopwatch_shell)))]
mod runtime;
#[cfg(loopwatch_shell)]
mod shell;
#[cfg_attr(
    not(feature = "channel"),
    allow(dead_code, unused_imports, reason = "parts of it serve only loops, pools or channels")
)]
#[cfg(not(loopwatch_shell))]
mod sys;
#[cfg(not(loopwatch_shell))]
mod target;
#[cfg(all(any(feature = "runtime", feature = "tokio"), not(loopwatch_shell)))]
pub mod testing;
#[cfg(not(loopwatch_shell))]
mod warning;
#[cfg_attr(
    not(feature = "endpoint"),
    allow(dead_code, reason = "only the endpoint reads all of its figures")
)]
#[cfg(not(loopwatch_shell))]
mod watch;

#[cfg(feature = "prometheus")]
pub use agent::Metrics;
pub use agent::{Error, Watch};
pub use builder::Builder;
pub use heartbeat::{HandlerName, Named, expect_blocking, named, set_handler_name};
pub use integrations::thread::WatchedThread;
#[cfg(feature = "tokio")]
pub use integrations::tokio;
#[cfg(loopwatch_shell)]
#[allow(unused_imports, reason = "with no features, none of the shell's modules is public")]
pub use shell::*;
#[cfg(all(feature = "runtime", not(loopwatch_shell)))]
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

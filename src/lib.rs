//! An epoll runtime with a watchdog that says which line blocked the loop, why, and for how long.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!(
    "loopwatch runs on Linux on x86-64 only: it is built on epoll, /proc and that CPU's stack frames"
);

mod agent;
mod builder;
pub mod channel;
mod export;
mod heartbeat;
pub mod http;
pub mod net;
pub mod pool;
mod runtime;
mod sys;
pub mod testing;
mod thread;
#[cfg(feature = "tokio")]
pub mod tokio;
mod watch;

pub use agent::{Error, Metrics, Watch};
pub use builder::{Builder, Runtime};
// For the command, so that it words a stall as the log does.
#[doc(hidden)]
pub use export::text::{Plain, Seconds};
pub use heartbeat::{HandlerName, Named, expect_blocking, named, set_handler_name};
pub use pool::spawn_blocking;
pub use runtime::{Handle, JoinError, JoinHandle, LoopHandle, spawn, spawn_named, time, yield_now};
pub use thread::WatchedThread;
pub use watch::record;

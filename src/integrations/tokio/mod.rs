//! The same watch on a stock tokio, multi-thread or current-thread, on stable Rust.
//!
//! ```
//! let mut builder = tokio::runtime::Builder::new_multi_thread();
//! let watch = loopwatch::tokio::watch(&mut builder)?;
//! let runtime = builder.enable_all().build()?;
//! watch.attach(runtime.handle());
//! runtime.spawn(loopwatch::named("checkout", async {}));
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! Each worker is a loop. A future inside [`named`](crate::named) is timed exactly. Any other task
//! is caught from outside, as the handler `(unnamed)`, and its stall is
//! [`suspected`](crate::record::Stall::suspected) unless one poll is proved to have been too long.

mod binding;
mod hooks;
mod roll_call;
mod runtime;
mod scheduler;
mod shutdown;
mod watch;
mod worker_index;
mod yield_probe;

pub use hooks::Hooks;
pub use watch::{TokioWatch, watch, watch_current};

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
mod yield_probe;

use ::tokio::runtime::{Builder, Handle};

pub use hooks::Hooks;
pub use watch::TokioWatch;

use crate::agent::{Error, Watch};

/// Starts a watch with the default settings, and any from the environment, for the runtime that
/// `builder` will build. Use [`Hooks`] for other settings, or to keep park hooks of your own.
pub fn watch(builder: &mut Builder) -> Result<TokioWatch, Error> {
    Ok(Hooks::new(Watch::builder().build()?).install(builder))
}

/// Watches the runtime that the caller runs on, for programs that never see its builder.
///
/// Stalls are found and named as with [`watch`]. With no hooks to tell when a worker wakes, the
/// watchdog looks twice per threshold even while the runtime is idle, and the lag and busy time are
/// estimated from those looks.
///
/// ```
/// #[tokio::main]
/// async fn main() -> Result<(), loopwatch::Error> {
///     loopwatch::tokio::watch_current()?;
///     Ok(())
/// }
/// ```
pub fn watch_current() -> Result<TokioWatch, Error> {
    let handle = Handle::try_current().map_err(|why| Error::invalid("watch_current()", why))?;
    let watch = TokioWatch::from(Watch::builder().build()?);
    watch.attach(&handle);
    Ok(watch)
}

//! A watch that is ready to be attached to tokio runtimes.

use std::ops::Deref;

use ::tokio::runtime::{Builder, Handle};

use super::hooks::{Hooks, TurnLength};
use super::runtime::WatchedRuntime;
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

/// A [`Watch`] for tokio runtimes. One made with `from` has no hooks, as for
/// [`watch_current`].
#[derive(Clone, Debug)]
pub struct TokioWatch {
    pub(super) watch: Watch,
    pub(super) turn_length: TurnLength,
}

impl TokioWatch {
    /// Watches the runtime from now until it has shut down, whether or not this value is kept. A
    /// runtime that is watched already is left as it is.
    ///
    /// It waits for each worker to register, which takes a quarter of a second if one is stuck.
    /// The other workers go on meanwhile, and a call from one of them does not wait for that one.
    pub fn attach(&self, handle: &Handle) {
        WatchedRuntime::attach(handle, &self.watch, self.turn_length);
    }
}

impl From<Watch> for TokioWatch {
    fn from(watch: Watch) -> Self {
        Self { watch, turn_length: TurnLength::Any }
    }
}

impl Deref for TokioWatch {
    type Target = Watch;

    fn deref(&self) -> &Watch {
        &self.watch
    }
}

//! A watch that is ready to be attached to tokio runtimes.

use std::ops::Deref;

use ::tokio::runtime::Handle;

use super::runtime::WatchedRuntime;
use super::scheduler::TurnLength;
use crate::agent::Watch;

/// A [`Watch`] for tokio runtimes. One made with `from` has no hooks, as for
/// [`watch_current`](super::watch_current).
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

//! A runtime with its watch.

use std::time::Duration;

use crate::heartbeat::Team;
use crate::runtime::{Group, Handle};

/// Why a runtime could not be built.
pub type Error = std::io::Error;

/// A group of event loops, with the watch on.
pub struct Runtime {
    group: Group,
}

/// The settings of a [`Runtime`].
#[derive(Debug, Default)]
pub struct Builder {
    loops: Option<usize>,
}

impl Builder {
    /// How many loops to run. The default is the number of CPUs that the process may use.
    pub fn loops(mut self, loops: usize) -> Self {
        self.loops = Some(loops);
        self
    }

    /// Starts the loops.
    pub fn build(self) -> Result<Runtime, Error> {
        let loops =
            self.loops.map_or_else(|| std::thread::available_parallelism().map(usize::from), Ok)?;
        Ok(Runtime { group: Group::start(loops, Some(&Team::new(Duration::from_millis(10))))? })
    }
}

impl Runtime {
    /// A runtime with the default settings.
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Settings to change before building a runtime.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Runs loop 0 on the calling thread until `future` is done.
    #[track_caller]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.group.block_on(future)
    }

    /// The loops, for starting tasks from any thread.
    pub fn handle(&self) -> &Handle {
        self.group.handle()
    }
}

//! A runtime joined to its watch, and the builder's settings for it.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::Builder;
use crate::agent::default_pool::{PoolOptions, count};
use crate::agent::{Error, FlushOnDrop, Watch, setting};
use crate::pool::{DefaultPoolGuard, WhenFull};
use crate::runtime::{Group, Handle};
use crate::sys::fork::ParentOwned;

/// The most loops in one runtime.
const MAX_LOOPS: usize = 1024;

/// A group of event loops, with the watch on. Dropping it stops the loops and drops their tasks. A
/// loop that is still stuck ten seconds later is left behind, and stays watched.
/// Dropping the last one also waits, for at most 5 s, for the default pool's jobs and threads.
/// In a child of `fork`, dropping it does nothing.
///
/// ```
/// let runtime = loopwatch::Runtime::builder().loops(2).build()?;
/// assert_eq!(runtime.block_on(async { 2 + 2 }), 4);
/// # Ok::<(), loopwatch::Error>(())
/// ```
pub struct Runtime {
    // Fields are dropped in order. The watch comes last, so that it outlives what it watches.
    group: ParentOwned<Group>,
    _default_pool: ParentOwned<DefaultPoolGuard>,
    watch: FlushOnDrop,
}

/// The settings that only a [`Runtime`] has, before the environment overrides them.
#[derive(Default)]
pub(super) struct RuntimeOptions {
    loops: Option<usize>,
    pool: PoolOptions,
}

impl Builder<Runtime> {
    /// How many loops to run. The default is the number of CPUs that the process may use.
    pub fn loops(mut self, loops: usize) -> Self {
        self.runtime.loops = Some(loops);
        self
    }

    /// The most threads of the default pool, which runs `spawn_blocking`. The default is 128. The
    /// runtimes of a process share that pool, so each `pool_` setting holds for them all.
    pub fn pool_threads(mut self, threads: usize) -> Self {
        self.runtime.pool.threads = Some(threads);
        self
    }

    /// How many jobs the default pool's queue holds. The default is 65,536.
    pub fn pool_queue_limit(mut self, jobs: usize) -> Self {
        self.runtime.pool.queue_limit = Some(jobs);
        self
    }

    /// What happens to a job that finds that queue full. By default its caller waits. In the
    /// variable, `wait` or `fail`.
    pub fn pool_when_full(mut self, choice: WhenFull) -> Self {
        self.runtime.pool.when_full = Some(choice);
        self
    }

    /// How long an idle thread of the default pool stays. The default is 10 s.
    pub fn pool_idle_timeout(mut self, timeout: Duration) -> Self {
        self.runtime.pool.idle_timeout = Some(timeout);
        self
    }

    /// How long a job of the default pool may run before it is reported. The default is 60 s.
    pub fn pool_job_limit(mut self, limit: Duration) -> Self {
        self.runtime.pool.job_limit = Some(limit);
        self
    }

    /// How many jobs at once whatever the default pool calls can serve. It caps the advice.
    pub fn pool_downstream_limit(mut self, jobs: usize) -> Self {
        self.runtime.pool.downstream_limit = Some(jobs);
        self
    }

    /// Lets the default pool resize itself within these bounds. In the variable, `2-64` or `off`.
    pub fn pool_follow_advice(mut self, bounds: RangeInclusive<usize>) -> Self {
        self.runtime.pool.follow_advice = Some(bounds);
        self
    }

    /// Starts the watch and the loops.
    pub fn build(self) -> Result<Runtime, Error> {
        let in_range = |loops: &usize| match loops {
            1..=MAX_LOOPS => Ok(()),
            _ => Err(format!("there must be from 1 to {MAX_LOOPS} loops")),
        };
        let cpus = || std::thread::available_parallelism().map_or(1, usize::from).min(MAX_LOOPS);
        let loops =
            setting::checked("loops", self.runtime.loops, count, in_range)?.unwrap_or_else(cpus);
        let watch = Watch::start(self.options)?;
        let group = Group::start(loops, watch.watch_group(), watch.clone())
            .map_err(|cause| Error::new(format_args!("starting {loops} loops"), cause))?;
        let _default_pool = ParentOwned::new(self.runtime.pool.hold()?);
        Ok(Runtime { group: ParentOwned::new(group), _default_pool, watch: FlushOnDrop(watch) })
    }
}

impl Runtime {
    /// A runtime with the default settings, and any from the environment.
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Settings to change before building a runtime.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// Runs loop 0 on the calling thread until `future` is done. It can be called again and again;
    /// between calls loop 0's tasks wait, and it is given no connections.
    ///
    /// # Panics
    /// On a loop, or on another thread than the first call's, since loop 0's tasks cannot move.
    #[track_caller]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.group.block_on(future)
    }

    /// The loops, for starting tasks from any thread.
    pub fn handle(&self) -> &Handle {
        self.group.handle()
    }

    /// The watch over the loops.
    pub fn watch(&self) -> &Watch {
        &self.watch.0
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("loops", &self.handle().loops().len())
            .field("watch", self.watch())
            .finish()
    }
}

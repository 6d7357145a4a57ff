//! A runtime with its watch.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use crate::agent::{Error, Given, GivenPool, Hold, Watch, setting, typed};
use crate::pool::{DefaultPoolGuard, WhenFull};
use crate::runtime::{Group, Handle};
use crate::watch::record::Stall;

/// Loops in one runtime.
const MAX_LOOPS: usize = 1024;

/// A group of event loops, with the watch on. Dropping it stops the loops and drops their tasks. A
/// loop that is still stuck ten seconds later is left behind.
/// Dropping the last one also waits, for at most 5 s, for the default pool's jobs and threads.
///
/// ```
/// let runtime = loopwatch::Runtime::builder().loops(2).build()?;
/// assert_eq!(runtime.block_on(async { 2 + 2 }), 4);
/// # Ok::<(), loopwatch::Error>(())
/// ```
pub struct Runtime {
    // The watch comes last, so that it outlives what it watches.
    group: Group,
    _default_pool: DefaultPoolGuard,
    watch: Hold,
}

/// The settings of a [`Runtime`], or of a [`Watch`] over other threads.
///
/// Each setting also has an environment variable, which wins: `LOOPWATCH_` and the method's name in
/// capitals.
#[must_use]
pub struct Builder<Builds = Runtime> {
    given: Given,
    loops: Option<usize>,
    pool: GivenPool,
    builds: PhantomData<fn() -> Builds>,
}

impl<Builds> Builder<Builds> {
    fn new() -> Self {
        Self {
            given: Given::default(),
            loops: None,
            pool: GivenPool::default(),
            builds: PhantomData,
        }
    }

    /// How long work may wait before that is a stall. The default is 10 ms, and the least 1 ms.
    pub fn threshold(mut self, threshold: Duration) -> Self {
        self.given.threshold = Some(threshold);
        self
    }

    /// Serves the metrics, the reports and the page on `address`. By default no port is opened.
    pub fn listen(mut self, address: impl ToString) -> Self {
        self.given.listen = Some(address.to_string());
        self
    }

    /// The secret that opens the page, stacks and profiles on an address that is not loopback.
    /// Without one, only `/metrics` and `/healthz` are served there.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.given.token = Some(token.into());
        self
    }

    /// Adds the application's metrics to the endpoint's `/metrics`. It may be called for several
    /// registries, and has no variable. For the other way round, see [`Metrics`](crate::Metrics).
    ///
    /// ```
    /// let registry = prometheus::default_registry().clone();
    /// let runtime = loopwatch::Runtime::builder().serve_registry(registry).build()?;
    /// # Ok::<(), loopwatch::Error>(())
    /// ```
    pub fn serve_registry(mut self, registry: prometheus::Registry) -> Self {
        self.given.registries.push(Arc::new(registry));
        self
    }

    /// Whether to feed systemd's watchdog (`WatchdogSec`) for as long as no loop hangs. Outside
    /// systemd it does nothing. The default is off.
    pub fn systemd_watchdog(mut self, on: bool) -> Self {
        self.given.systemd_watchdog = Some(on);
        self
    }

    /// How long one handler must stall before `/healthz` fails. The default is 5 s.
    pub fn hang_after(mut self, limit: Duration) -> Self {
        self.given.hang_after = Some(limit);
        self
    }

    /// Writes the stack to standard error and aborts the process once one handler has computed or
    /// blocked for this long. Time starved or paused does not count. By default it never aborts.
    pub fn abort_after(mut self, limit: Duration) -> Self {
        self.given.abort_after = Some(limit);
        self
    }

    /// Whether stalls are logged: through `tracing` if there is a subscriber, else on standard
    /// error. The default is on.
    pub fn log(mut self, on: bool) -> Self {
        self.given.log = Some(on);
        self
    }

    /// Whether perf is tried. By default it is, except under a seccomp filter, which might kill the
    /// process for it. This holds for the whole process.
    pub fn perf(mut self, on: bool) -> Self {
        self.given.perf = Some(on);
        self
    }

    /// The crates and path prefixes whose lines may be blamed, in place of the executable's
    /// workspace. It holds for the whole process. In the variable, commas separate them.
    pub fn own_code(mut self, crates_or_paths: impl IntoIterator<Item: ToString>) -> Self {
        self.given.own_code =
            Some(crates_or_paths.into_iter().map(|item| item.to_string()).collect());
        self
    }

    /// With this off no loop is watched. The default is on. An endpoint and the feeding of systemd's
    /// watchdog go on, and say that all is well; without them the watch starts no thread.
    pub fn watch(mut self, on: bool) -> Self {
        self.given.watch = Some(on);
        self
    }

    /// Calls `callback` when a stall is first seen, on a thread of its own. A stall that has ended
    /// by then is not `ongoing`.
    ///
    /// That thread blocks every signal, so as to take none of the application's. A program that a
    /// callback starts inherits this, and only `SIGKILL` ends it early.
    pub fn on_stall_start(mut self, callback: impl Fn(&Stall) + Send + Sync + 'static) -> Self {
        self.given.callbacks.on_start.push(Arc::new(callback));
        self
    }

    /// Calls `callback` with a stall's final record, on a thread of its own.
    ///
    /// ```
    /// let runtime = loopwatch::Runtime::builder()
    ///     .on_stall_end(|stall| eprintln!("{} for {} s", stall.cause, stall.duration_seconds))
    ///     .build()?;
    /// # Ok::<(), loopwatch::Error>(())
    /// ```
    pub fn on_stall_end(mut self, callback: impl Fn(&Stall) + Send + Sync + 'static) -> Self {
        self.given.callbacks.on_end.push(Arc::new(callback));
        self
    }
}

impl Builder<Runtime> {
    /// How many loops to run. The default is the number of CPUs that the process may use.
    pub fn loops(mut self, loops: usize) -> Self {
        self.loops = Some(loops);
        self
    }

    /// The most threads of the default pool, which runs `spawn_blocking`. The default is 128. The
    /// runtimes of a process share that pool, so each `pool_` setting holds for them all.
    pub fn pool_threads(mut self, threads: usize) -> Self {
        self.pool.threads = Some(threads);
        self
    }

    /// How many jobs the default pool's queue holds. The default is 65,536.
    pub fn pool_queue_limit(mut self, jobs: usize) -> Self {
        self.pool.queue_limit = Some(jobs);
        self
    }

    /// What happens to a job that finds that queue full. By default its caller waits. In the
    /// variable, `wait` or `fail`.
    pub fn pool_when_full(mut self, choice: WhenFull) -> Self {
        self.pool.when_full = Some(choice);
        self
    }

    /// How long an idle thread of the default pool stays. The default is 10 s.
    pub fn pool_idle_timeout(mut self, timeout: Duration) -> Self {
        self.pool.idle_timeout = Some(timeout);
        self
    }

    /// How long a job of the default pool may run before it is reported. The default is 60 s.
    pub fn pool_job_limit(mut self, limit: Duration) -> Self {
        self.pool.job_limit = Some(limit);
        self
    }

    /// How many jobs at once whatever the default pool calls can serve. It caps the advice.
    pub fn pool_downstream_limit(mut self, jobs: usize) -> Self {
        self.pool.downstream_limit = Some(jobs);
        self
    }

    /// Lets the default pool resize itself within these bounds. In the variable, `2-64` or `off`.
    pub fn pool_follow_advice(mut self, bounds: RangeInclusive<usize>) -> Self {
        self.pool.follow_advice = Some(bounds);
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
            setting::checked("loops", self.loops, typed::count, in_range)?.unwrap_or_else(cpus);
        let watch = Watch::start(self.given)?;
        let group = Group::start(loops, watch.watch_group())
            .map_err(|cause| Error::new(format_args!("starting {loops} loops"), cause))?;
        Ok(Runtime { group, _default_pool: self.pool.hold()?, watch: Hold(watch) })
    }
}

impl Builder<Watch> {
    /// Starts the watch.
    pub fn build(self) -> Result<Watch, Error> {
        Watch::start(self.given)
    }
}

impl Watch {
    /// The settings of a watch with no loops of its own.
    pub fn builder() -> Builder<Self> {
        Builder::new()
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

impl<Builds> fmt::Debug for Builder<Builds> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").finish_non_exhaustive()
    }
}

//! The builder of a watch or a runtime, and the settings that every build has.

#[cfg(feature = "endpoint")]
mod endpoint;
#[cfg(all(feature = "runtime", not(loopwatch_shell)))]
mod runtime;

use std::fmt;
use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

#[cfg(all(feature = "runtime", not(loopwatch_shell)))]
pub use runtime::Runtime;

use crate::agent::{Error, Watch, WatchOptions};
use crate::record::Stall;

/// The settings of a [`Runtime`], or of a [`Watch`] over other threads.
///
/// Each setting also has an environment variable, which wins: `LOOPWATCH_` and the method's name in
/// capitals.
#[must_use]
pub struct Builder<
    #[cfg(all(feature = "runtime", not(loopwatch_shell)))] Builds = Runtime,
    #[cfg(any(not(feature = "runtime"), loopwatch_shell))] Builds,
> {
    options: WatchOptions,
    #[cfg(all(feature = "runtime", not(loopwatch_shell)))]
    runtime: runtime::RuntimeOptions,
    builds: PhantomData<fn() -> Builds>,
}

impl<Builds> Builder<Builds> {
    fn new() -> Self {
        Self {
            options: WatchOptions::default(),
            #[cfg(all(feature = "runtime", not(loopwatch_shell)))]
            runtime: Default::default(),
            builds: PhantomData,
        }
    }

    /// How long work may wait before that is a stall. The default is 10 ms, and the least 1 ms.
    pub fn threshold(mut self, threshold: Duration) -> Self {
        self.options.threshold = Some(threshold);
        self
    }

    /// Whether to feed systemd's watchdog (`WatchdogSec`) for as long as no loop hangs. Outside
    /// systemd it does nothing. The default is off.
    pub fn systemd_watchdog(mut self, on: bool) -> Self {
        self.options.systemd_watchdog = Some(on);
        self
    }

    /// How long one handler must stall before `/healthz` fails. The default is 5 s.
    pub fn hang_after(mut self, limit: Duration) -> Self {
        self.options.hang_after = Some(limit);
        self
    }

    /// Writes the stack to standard error and aborts the process once one handler has computed or
    /// blocked for this long. Time starved or paused does not count. By default it never aborts.
    pub fn abort_after(mut self, limit: Duration) -> Self {
        self.options.abort_after = Some(limit);
        self
    }

    /// Whether stalls are logged: through `tracing` if there is a subscriber, else on standard
    /// error. The default is on.
    pub fn log(mut self, on: bool) -> Self {
        self.options.log = Some(on);
        self
    }

    /// Whether perf is tried. By default it is, unless a seccomp filter would kill the process for
    /// it; `true` skips that check. This holds for the whole process.
    pub fn perf(mut self, on: bool) -> Self {
        self.options.perf = Some(on);
        self
    }

    /// The crates and path prefixes whose lines may be blamed, in place of the executable's
    /// workspace. It holds for the whole process. In the variable, commas separate them.
    pub fn own_code(mut self, crates_or_paths: impl IntoIterator<Item: ToString>) -> Self {
        self.options.own_code =
            Some(crates_or_paths.into_iter().map(|item| item.to_string()).collect());
        self
    }

    /// The executable's separate debug file, or its `.dwp`, if that is not where it is looked for
    /// anyway. A file of another build is ignored, with a warning. It holds for the whole process.
    pub fn debug_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.debug_file = Some(path.into());
        self
    }

    /// With this off no loop is watched. The default is on. An endpoint and the feeding of systemd's
    /// watchdog go on, and say that all is well; without them the watch starts no thread.
    pub fn watch(mut self, on: bool) -> Self {
        self.options.watch = Some(on);
        self
    }

    /// Calls `callback` when a stall is first seen, on a thread of its own. A stall that has ended
    /// by then is not `ongoing`.
    ///
    /// That thread blocks every signal, so as to take none of the application's. A program that a
    /// callback starts inherits this, and only `SIGKILL` ends it early.
    pub fn on_stall_start(mut self, callback: impl Fn(&Stall) + Send + Sync + 'static) -> Self {
        self.options.callbacks.on_start.push(Arc::new(callback));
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
        self.options.callbacks.on_end.push(Arc::new(callback));
        self
    }
}

impl Builder<Watch> {
    /// Starts the watch.
    pub fn build(self) -> Result<Watch, Error> {
        Watch::start(self.options)
    }
}

impl Watch {
    /// The settings of a watch with no loops of its own.
    pub fn builder() -> Builder<Self> {
        Builder::new()
    }
}

impl<Builds> fmt::Debug for Builder<Builds> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").finish_non_exhaustive()
    }
}

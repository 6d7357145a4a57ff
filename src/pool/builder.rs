//! Builds a pool from its settings, and registers it under its name.

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::handle::Pool;
use super::registry;
use super::settings::{Settings, WhenFull, invalid};

const MAX_NAME_LENGTH: usize = 128;

impl Pool {
    /// Starts to build a pool. Its name labels its metrics and its slow jobs.
    pub fn builder(name: impl Into<String>) -> Builder {
        Builder { name: name.into(), settings: Settings::default(), threads: None }
    }
}

/// The settings of a [`Pool`].
#[derive(Clone, Debug)]
#[must_use = "there is no pool until `build` is called"]
pub struct Builder {
    name: String,
    settings: Settings,
    threads: Option<usize>,
}

impl Builder {
    /// The most threads that the pool has at once: 128 by default. They start as jobs need them.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// How many jobs may be queued for a thread: 65,536 by default.
    pub fn queue_limit(mut self, jobs: usize) -> Self {
        self.settings.queue_limit = jobs;
        self
    }

    /// What happens to a job that finds the queue full. By default its caller waits.
    pub fn when_full(mut self, choice: WhenFull) -> Self {
        self.settings.when_full = choice;
        self
    }

    /// How long a thread with no work stays: 10 s by default.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.settings.idle_timeout = timeout;
        self
    }

    /// How long a job may run before the watch reports it: 60 s by default. It is not stopped.
    pub fn job_limit(mut self, limit: Duration) -> Self {
        self.settings.job_limit = limit;
        self
    }

    /// The bytes of each thread's stack: 8 MiB by default, of which only what is used takes memory.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.settings.stack_size = bytes;
        self
    }

    /// Declares how many jobs at once the service behind them can handle, such as a database's
    /// number of connections. The advice never exceeds it.
    pub fn downstream_limit(mut self, jobs: usize) -> Self {
        self.settings.downstream_limit = Some(jobs);
        self
    }

    /// Lets the pool resize itself towards its advice, within these bounds. It starts from
    /// [`threads`](Self::threads) if that is given, and otherwise from the lower bound.
    pub fn follow_advice(mut self, bounds: RangeInclusive<usize>) -> Self {
        self.settings.follow(Some(bounds));
        self
    }

    /// Makes the pool. It fails on a setting out of range, or a name that an open pool has.
    pub fn build(self) -> io::Result<Pool> {
        let Self { name, mut settings, threads } = self;
        settings.threads = threads.unwrap_or(settings.threads);
        if name.is_empty() || name.len() > MAX_NAME_LENGTH {
            let length = name.len();
            return Err(invalid(format!(
                "a pool's name must be 1 to {MAX_NAME_LENGTH} bytes long, not {length}"
            )));
        }
        registry::add(&name, settings.checked(&name)?)
    }
}

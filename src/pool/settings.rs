//! What can be chosen for a pool.

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::{Pool, registry};
use crate::heartbeat::MIN_THRESHOLD;

/// The most threads that one pool may have, or be advised.
pub const MOST_THREADS: usize = 4096;
/// The most jobs that one pool holds, in its queue and waiting for a place there.
pub(super) const MAX_JOBS: usize = 1 << 22;
const LONGEST_NAME: usize = 128;
const MIN_STACK: usize = 64 << 10;

/// What happens to a job that finds its pool's queue full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WhenFull {
    /// Its caller waits for a place, in turn, without blocking the loop.
    #[default]
    Wait,
    /// It fails at once, with an error that [`is_refused`](crate::JoinError::is_refused).
    Fail,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Settings {
    pub threads: usize,
    pub queue_limit: usize,
    pub when_full: WhenFull,
    pub idle_timeout: Duration,
    pub job_limit: Duration,
    pub stack_size: usize,
    pub downstream_limit: Option<usize>,
    pub follow: Option<RangeInclusive<usize>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            threads: 128,
            queue_limit: 65_536,
            when_full: WhenFull::Wait,
            idle_timeout: Duration::from_secs(10),
            job_limit: Duration::from_secs(60),
            // As much as a loop has, so that work moved off a loop still fits.
            stack_size: 8 << 20,
            downstream_limit: None,
            follow: None,
        }
    }
}

impl Settings {
    /// Following starts from its lower bound: growing is judged at each step, and shrinking is not.
    pub fn follow(&mut self, bounds: Option<RangeInclusive<usize>>) {
        if let Some(new) = bounds.as_ref().filter(|_| bounds != self.follow) {
            self.threads = (*new.start()).clamp(1, MOST_THREADS);
        }
        self.follow = bounds;
    }

    /// Checks each setting, and brings the size within the bounds of following.
    pub fn check(&mut self) -> Result<(), String> {
        let within = |what: &str, value: usize, least: usize, most: usize| {
            let fits = (least..=most).contains(&value).then_some(());
            fits.ok_or_else(|| format!("{what} must be {least} to {most}, not {value}"))
        };
        within("the number of threads", self.threads, 1, MOST_THREADS)?;
        within("the queue limit", self.queue_limit, 1, MAX_JOBS)?;
        within("the stack size", self.stack_size, MIN_STACK, 1 << 30)?;
        if let Some(limit) = self.downstream_limit {
            within("the downstream limit", limit, 1, u32::MAX as usize)?;
        }
        if let Some((least, most)) = self.follow.clone().map(RangeInclusive::into_inner) {
            within("the lower bound for following advice", least, 1, MOST_THREADS)?;
            within("the upper bound for following advice", most, least, MOST_THREADS)?;
            self.threads = self.threads.clamp(least, most);
        }
        if self.job_limit < MIN_THRESHOLD {
            let limit = self.job_limit;
            return Err(format!("the job limit must be at least {MIN_THRESHOLD:?}, not {limit:?}"));
        }
        Ok(())
    }

    pub(super) fn checked(mut self, pool: &str) -> io::Result<Self> {
        self.check().map_err(|why| invalid(format!("pool {pool:?}: {why}")))?;
        Ok(self)
    }
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message)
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
    pub(super) fn new(name: String) -> Self {
        Self { name, settings: Settings::default(), threads: None }
    }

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

    /// Declares how many jobs at once whatever they call can serve: a database's connections, say.
    /// The advice never exceeds it.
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
        if name.is_empty() || name.len() > LONGEST_NAME {
            let length = name.len();
            return Err(invalid(format!(
                "a pool's name must be 1 to {LONGEST_NAME} bytes long, not {length}"
            )));
        }
        registry::add(&name, settings.checked(&name)?)
    }
}

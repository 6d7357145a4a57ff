//! A pool's settings, their defaults and their valid ranges.

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::heartbeat::MIN_THRESHOLD;

/// The most threads that one pool may have, or be advised.
pub const MOST_THREADS: usize = 4096;
/// The maximum number of jobs in one pool, counting those whose callers wait for a place in the
/// queue.
pub(super) const MAX_JOBS: usize = 1 << 22;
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
    /// The bounds within which the pool resizes itself, if it follows its advice.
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
            // This matches a loop's stack, so work that is moved off a loop still fits.
            stack_size: 8 << 20,
            downstream_limit: None,
            follow: None,
        }
    }
}

impl Settings {
    /// Sets the bounds for following the advice. New bounds reset the size to the lower one,
    /// because the tuner checks that each step of growth helps, and has no such check for
    /// shrinking.
    pub fn follow(&mut self, bounds: Option<RangeInclusive<usize>>) {
        if let Some(new) = bounds.as_ref().filter(|_| bounds != self.follow) {
            self.threads = (*new.start()).clamp(1, MOST_THREADS);
        }
        self.follow = bounds;
    }

    /// Checks each setting, and clamps the size to the bounds for following the advice.
    pub fn check(&mut self) -> Result<(), String> {
        let within = |what: &str, value: usize, min: usize, max: usize| {
            let fits = (min..=max).contains(&value).then_some(());
            fits.ok_or_else(|| format!("{what} must be {min} to {max}, not {value}"))
        };
        within("the number of threads", self.threads, 1, MOST_THREADS)?;
        within("the queue limit", self.queue_limit, 1, MAX_JOBS)?;
        within("the stack size", self.stack_size, MIN_STACK, 1 << 30)?;
        if let Some(limit) = self.downstream_limit {
            within("the downstream limit", limit, 1, u32::MAX as usize)?;
        }
        if let Some((min, max)) = self.follow.clone().map(RangeInclusive::into_inner) {
            within("the lower bound for following advice", min, 1, MOST_THREADS)?;
            within("the upper bound for following advice", max, min, MOST_THREADS)?;
            self.threads = self.threads.clamp(min, max);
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

pub(super) fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message)
}

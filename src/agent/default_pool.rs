//! The default pool's settings, as the builder collects them and the environment overrides them.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Error;
use super::parse::{duration, or_off};
use super::setting;
use crate::pool::{DefaultPoolGuard, Settings, WhenFull};

/// The settings that were given to the builder.
#[derive(Clone, Debug, Default)]
pub struct PoolOptions {
    pub threads: Option<usize>,
    pub queue_limit: Option<usize>,
    pub when_full: Option<WhenFull>,
    pub idle_timeout: Option<Duration>,
    pub job_limit: Option<Duration>,
    pub downstream_limit: Option<usize>,
    pub follow_advice: Option<RangeInclusive<usize>>,
}

impl PoolOptions {
    /// Applies the settings to the default pool, and keeps that pool alive. If one is invalid, none
    /// is applied.
    pub fn hold(self) -> Result<DefaultPoolGuard, Error> {
        DefaultPoolGuard::hold(|pool| {
            let follow = self.follow_advice.map(Some);
            set(pool, "pool_follow_advice", follow, or_off(bounds), Settings::follow)?;
            set(pool, "pool_threads", self.threads, count, |pool, it| pool.threads = it)?;
            set(pool, "pool_queue_limit", self.queue_limit, count, |pool, it| {
                pool.queue_limit = it
            })?;
            set(pool, "pool_when_full", self.when_full, when_full, |pool, it| pool.when_full = it)?;
            set(pool, "pool_idle_timeout", self.idle_timeout, duration, |pool, it| {
                pool.idle_timeout = it
            })?;
            set(pool, "pool_job_limit", self.job_limit, duration, |pool, it| pool.job_limit = it)?;
            let limit = self.downstream_limit.map(Some);
            set(pool, "pool_downstream_limit", limit, or_off(count), |pool, it| {
                pool.downstream_limit = it
            })
        })
    }
}

fn set<T: std::fmt::Debug>(
    pool: &mut Settings,
    method: &str,
    given: Option<T>,
    parse: impl FnOnce(&str) -> Result<T, String>,
    apply: fn(&mut Settings, T),
) -> Result<(), Error> {
    let Some(found) = setting::read(method, given, parse)? else { return Ok(()) };
    apply(pool, found.value);
    pool.check().map_err(|why| Error::invalid(found.origin, why))
}

pub fn count(text: &str) -> Result<usize, String> {
    text.parse().map_err(|_| "expected a whole number, in digits alone".to_owned())
}

fn bounds(text: &str) -> Result<RangeInclusive<usize>, String> {
    let ends = ["..=", "..", "-", ","].iter().find_map(|between| text.split_once(between));
    let ends = ends.and_then(|(least, most)| count(least.trim()).ok().zip(count(most.trim()).ok()));
    let (least, most) = ends.ok_or("expected the least and most threads, as in 2-64, or off")?;
    Ok(least..=most)
}

fn when_full(text: &str) -> Result<WhenFull, String> {
    match text.to_lowercase().as_str() {
        "wait" => Ok(WhenFull::Wait),
        "fail" => Ok(WhenFull::Fail),
        _ => Err("expected wait or fail".to_owned()),
    }
}

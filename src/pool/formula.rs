//! The two formulas for a pool's size, with no headroom added. The advice and `loopwatch size` both
//! use them.

use std::time::Duration;

use crate::sys::cpus;

/// The cores that the calling thread may use, by its affinity and its cgroup's quota. Unlike
/// `std::thread::available_parallelism`, it keeps a quota's fraction.
pub fn available_cores() -> f64 {
    cpus::own_cores()
}

/// The threads that keep `cores` busy, if each job computes for `compute` and is blocked for
/// `wait`: cores × (compute + wait) / compute, to the nearest whole number and at least 1. Jobs
/// that never compute have no such bound.
///
/// ```
/// # use std::time::Duration;
/// let tenth = Duration::from_millis(100);
/// assert_eq!(loopwatch::pool::formula::threads_for_cpus(4.0, tenth, tenth), Some(8));
/// ```
pub fn threads_for_cpus(cores: f64, compute: Duration, wait: Duration) -> Option<usize> {
    let stretch = 1.0 + wait.div_duration_f64(compute);
    (!compute.is_zero()).then(|| ((cores * stretch).round() as usize).max(1))
}

/// The threads that are busy when `rate` jobs arrive each second and each holds one for `held`:
/// Little's law, rounded up and at least 1.
///
/// ```
/// # use std::time::Duration;
/// assert_eq!(loopwatch::pool::formula::threads_for_demand(200.0, Duration::from_millis(250)), 50);
/// ```
pub fn threads_for_demand(rate: f64, held: Duration) -> usize {
    round_up(rate * held.as_secs_f64())
}

/// Rounds up, but ignores floating-point error: 100 × 0.07 is slightly over 7, and must not become
/// 8.
pub(super) fn round_up(threads: f64) -> usize {
    ((threads * (1.0 - 1e-12)).ceil() as usize).max(1)
}

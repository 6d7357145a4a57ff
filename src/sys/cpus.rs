//! How much CPU threads may use, given their affinity and their cgroup's quota, which may be a
//! fraction.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::cgroup;
use super::thread::Tid;

/// A quota can change while the process runs, but reading it takes several files, so it is cached.
const QUOTA_CACHE_TIME: Duration = Duration::from_secs(5);
/// The mask has a bit for each CPU that Linux can be built for. rustix's has only 1,024, and a
/// kernel with more refuses it.
const MASK_WORDS: usize = 8192 / 64;

/// The CPU that a set of threads may use between them.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// The CPUs that they may run on.
    pub cpus: u32,
    /// How many cores they can keep busy: the number of CPUs, or the quota if that is less.
    pub cores: f64,
}

pub fn available(threads: impl IntoIterator<Item = Tid>) -> Allowance {
    let mut union = [0u64; MASK_WORDS];
    for Tid(tid) in threads {
        let mut mask = [0u64; MASK_WORDS];
        // SAFETY: the kernel writes at most the size given, and nothing for a thread that has
        // exited.
        unsafe {
            libc::syscall(libc::SYS_sched_getaffinity, tid, size_of_val(&mask), &raw mut mask)
        };
        union.iter_mut().zip(mask).for_each(|(all, word)| *all |= word);
    }
    let cpus = union.iter().map(|word| word.count_ones()).sum::<u32>().max(1);
    Allowance { cpus, cores: recent_quota().unwrap_or(f64::INFINITY).min(cpus.into()) }
}

/// How many cores the calling thread may use.
pub fn own_cores() -> f64 {
    available([Tid::current()]).cores
}

fn recent_quota() -> Option<f64> {
    static LAST: Mutex<Option<(Instant, Option<f64>)>> = Mutex::new(None);
    if let Some((read, quota)) = &mut *LAST.lock() {
        if read.elapsed() < QUOTA_CACHE_TIME {
            return *quota;
        }
        // Other threads use the old figure while this one reads the new.
        *read = Instant::now();
    }
    let quota = cgroup::quota();
    *LAST.lock() = Some((Instant::now(), quota));
    quota
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_standard_library_but_for_the_fraction() {
        let whole = std::thread::available_parallelism().unwrap().get();
        assert_eq!((available([Tid::current()]).cores as usize).max(1), whole);
    }
}

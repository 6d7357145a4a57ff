//! How much CPU threads may use: their affinity, and their cgroup's quota, fraction and all.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::cgroup;
use super::thread::Tid;

/// A quota can change while the process runs, but takes a few files to read.
const QUOTA_KEEPS: Duration = Duration::from_secs(5);
/// One bit for each CPU that Linux can be built for.
const MASK_WORDS: usize = 8192 / 64;

/// The cores that these threads can keep busy between them.
pub fn available(threads: impl IntoIterator<Item = Tid>) -> f64 {
    let mut union = [0u64; MASK_WORDS];
    for Tid(tid) in threads {
        let mut mask = [0u64; MASK_WORDS];
        // SAFETY: the kernel writes at most the size given. For a thread that has gone, nothing.
        unsafe {
            libc::syscall(libc::SYS_sched_getaffinity, tid, size_of_val(&mask), &raw mut mask)
        };
        union.iter_mut().zip(mask).for_each(|(all, word)| *all |= word);
    }
    let allowed = f64::from(union.iter().map(|word| word.count_ones()).sum::<u32>().max(1));
    recent_quota().map_or(allowed, |quota| quota.min(allowed))
}

fn recent_quota() -> Option<f64> {
    static LAST: Mutex<Option<(Instant, Option<f64>)>> = Mutex::new(None);
    let mut last = LAST.lock();
    last.take_if(|(read, _)| read.elapsed() > QUOTA_KEEPS);
    last.get_or_insert_with(|| (Instant::now(), cgroup::quota())).1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_standard_library_but_for_the_fraction() {
        let whole = std::thread::available_parallelism().unwrap().get();
        assert_eq!((available([Tid::current()]) as usize).max(1), whole);
    }
}

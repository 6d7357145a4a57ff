//! Splits a worker's time into CPU, waiting and run-queue.
//!
//! A reading takes several system calls, so one covers a batch of jobs, and the sums are still
//! whole. Now and then a job chosen at random is a batch by itself, which shows how jobs differ.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use crate::sys::clock::{Stamp, Ticks};
use crate::sys::cpus::{self, Allowance};
use crate::sys::procfs::ThreadFiles;
use crate::sys::thread::Tid;
use crate::sys::usage::{Split, Usage};

/// A pool measures one job by itself about this often, or every job if they are further apart.
const SAMPLE_EVERY: Duration = Duration::from_millis(10);
/// How long a batch may stay open between jobs. It is longer in a larger pool, to limit the cost.
const BATCH_PER_THREAD: Duration = Duration::from_millis(2);
const BATCH_BOUNDS: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(500)];

/// Time that a thread was held, by what it was doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JobTime {
    pub cpu: Duration,
    pub wait: Duration,
    pub run_queue: Duration,
}

/// What a thread did between two readings.
#[derive(Clone, Copy, Debug, Default)]
pub struct Batch {
    pub jobs: u64,
    pub time: JobTime,
    pub switches: u64,
    /// Whether this is one job, chosen without regard to its length.
    pub is_sample: bool,
}

/// What the thread itself knows of the open batch.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    jobs: u64,
    in_jobs: Ticks,
    /// The time from each wake-up until the next park. All CPU and run-queue time lies within it.
    awake: Ticks,
    parks: u64,
    /// Time taken to get the pool's own lock, whose holder may have been preempted.
    locking: Ticks,
}

pub struct Meter {
    files: ThreadFiles,
    last: Usage,
    opened: Stamp,
    tally: Tally,
    awake_since: Option<Stamp>,
    /// How many jobs to pass over before the next sample.
    skip: u64,
    sampled: bool,
    random: RandomState,
    max_batch: Ticks,
    pool_threads: u32,
}

impl Meter {
    /// A meter for the calling thread.
    pub fn new() -> Self {
        let now = Stamp::now();
        let mut meter = Self {
            files: ThreadFiles::on_demand(Tid::current()),
            last: Usage::default(),
            opened: now,
            tally: Tally::default(),
            awake_since: Some(now),
            skip: 0,
            sampled: false,
            random: RandomState::new(),
            max_batch: BATCH_BOUNDS[0].into(),
            pool_threads: 1,
        };
        meter.read();
        meter
    }

    pub fn allowance(&self) -> Allowance {
        cpus::available([self.files.tid])
    }

    /// Says how many threads share the cost of measuring.
    pub fn share_with(&mut self, threads: usize) {
        self.pool_threads = threads.max(1) as u32;
        let longest = BATCH_PER_THREAD * self.pool_threads;
        self.max_batch = longest.clamp(BATCH_BOUNDS[0], BATCH_BOUNDS[1]).into();
    }

    pub fn has_jobs(&self) -> bool {
        self.tally.jobs > 0
    }

    /// Returns whether it is time to read.
    #[inline]
    pub fn note_job(&mut self, start: Stamp, end: Stamp) -> bool {
        self.tally.jobs += 1;
        self.tally.in_jobs += end - start;
        self.sampled = self.skip == 0;
        self.skip = self.skip.saturating_sub(1);
        self.skip == 0 || end - self.opened > self.max_batch
    }

    pub fn note_locking(&mut self, time: Ticks) {
        self.tally.locking += time;
    }

    #[inline]
    pub fn note_park(&mut self) {
        self.tally.parks += 1;
    }

    #[inline]
    pub fn note_sleep(&mut self, now: Stamp) {
        self.tally.awake += self.awake_since.take().map_or(Ticks::ZERO, |since| now - since);
    }

    #[inline]
    pub fn note_wake(&mut self, called: Stamp) {
        self.awake_since = Some(called.max(self.opened));
    }

    /// Closes the batch.
    pub fn read(&mut self) -> Batch {
        // If `/proc` does not answer, a blocking job's run-queue time counts as waiting.
        let reading @ Usage { at: now, .. } = self.last.read_again(&self.files);
        if self.awake_since.is_some() {
            self.note_sleep(now);
            self.awake_since = Some(now);
        }
        let (tally, last) = (std::mem::take(&mut self.tally), self.last);
        let is_sample = std::mem::take(&mut self.sampled);
        if is_sample || self.skip > 0 {
            let pace = (now - self.opened).seconds() / tally.jobs.max(1) as f64;
            // The gap is random, so that no pattern in the jobs can keep one kind out of the samples.
            let widest =
                ((2 * self.pool_threads * SAMPLE_EVERY).as_secs_f64() / pace.max(1e-7)) as u64;
            self.skip = self.random.hash_one(now) % widest.max(1);
        }
        (self.last, self.opened) = (reading, now);
        let switches =
            reading.blocks_since(&last) + reading.switches.involuntary - last.switches.involuntary;
        Batch { jobs: tally.jobs, time: split(tally, &last, &reading), switches, is_sample }
    }
}

/// Splits the time for which the thread was awake between two readings.
fn split(tally: Tally, before: &Usage, after: &Usage) -> JobTime {
    let ([cpu, run_queue], blocks) =
        (after.time_since(before).map(|time| time.as_secs_f64()), after.blocks_since(before));
    // If parking could explain each block, only time inside the jobs is sure to be their waiting.
    let not_the_jobs =
        if blocks <= tally.parks { tally.awake - tally.in_jobs } else { tally.locking };
    let Split { cpu, blocked, run_queue } =
        Split::of(tally.awake.seconds(), cpu, run_queue + not_the_jobs.seconds(), blocks > 0);
    let [cpu, wait, run_queue] = [cpu, blocked, run_queue].map(Duration::from_secs_f64);
    JobTime { cpu, wait, run_queue }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::thread::Switches;

    /// CPU, waiting and run-queue milliseconds, for a thread awake 20 ms, 16 of them in jobs.
    fn split_of(cpu: u64, run_queue: u64, voluntary: u64, parks: u64) -> [f64; 3] {
        let ms = Duration::from_millis;
        let tally = Tally {
            jobs: 1,
            in_jobs: ms(16).into(),
            awake: ms(20).into(),
            parks,
            ..Tally::default()
        };
        let switches = Switches { voluntary, involuntary: 3 };
        let time = split(
            tally,
            &Usage::default(),
            &Usage {
                cpu: ms(cpu),
                schedstat: crate::sys::procfs::Schedstat { run_queue: ms(run_queue), switches: 0 },
                switches,
                at: Stamp(0),
            },
        );
        [time.cpu, time.wait, time.run_queue].map(|part| (part.as_secs_f64() * 1e3).round())
    }

    #[test]
    fn run_queue_time_is_not_waiting() {
        assert_eq!(split_of(4, 12, 2, 1), [4.0, 4.0, 12.0]);
    }

    #[test]
    fn a_thread_that_never_blocked_never_waited() {
        assert_eq!(split_of(12, 2, 0, 0), [12.0, 0.0, 8.0]);
        assert_eq!(split_of(16, 1, 5, 5), [16.0, 0.0, 4.0]);
    }

    #[test]
    fn a_park_that_returned_at_once_hides_no_waiting() {
        assert_eq!(split_of(1, 0, 1, 1), [1.0, 15.0, 4.0]);
    }
}

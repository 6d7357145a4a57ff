//! What a handler measures of itself. Tests judge the watch against this, since a crowded machine
//! can stretch any handler. The tokio tests use it too.

#![allow(dead_code, reason = "each test target uses its own part")]

use std::time::{Duration, Instant, SystemTime};

use loopwatch::record::Stall;
use rustix::time::{ClockId, clock_gettime};

/// How one thread spent a span of time.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// In seconds since the Unix epoch, as a stall's `started_at` is.
    pub started_at: f64,
    pub wall: Duration,
    pub cpu: Duration,
    /// The time spent waiting for a CPU.
    pub run_queue: Duration,
    /// How often the thread blocked.
    pub blocks: i64,
}

impl Usage {
    /// The time spent neither on a CPU nor waiting for one. It includes what a hypervisor took.
    pub fn blocked(&self) -> Duration {
        match self.blocks {
            0 => Duration::ZERO,
            _ => self.wall.saturating_sub(self.cpu + self.run_queue),
        }
    }

    /// How long the work would have taken with a CPU to itself.
    pub fn own_time(&self) -> Duration {
        self.cpu + self.blocked()
    }

    pub fn ended_at(&self) -> f64 {
        self.started_at + self.wall.as_secs_f64()
    }

    pub fn overlaps(&self, stall: &Stall) -> bool {
        self.started_at < stall.started_at + stall.duration_seconds
            && stall.started_at < self.ended_at()
    }
}

/// Runs `work`, and measures it with the calling thread's own clocks.
pub fn measure(work: impl FnOnce()) -> Usage {
    let (started_at, start) = (SystemTime::UNIX_EPOCH.elapsed().unwrap(), Instant::now());
    let (cpu, blocks, run_queue) = (cpu_time(), times_blocked(), run_queue_time(THIS_THREAD));
    work();
    // The wall clock is read outermost, so it covers all the other figures.
    Usage {
        run_queue: run_queue_time(THIS_THREAD) - run_queue,
        blocks: times_blocked() - blocks,
        cpu: cpu_time() - cpu,
        wall: start.elapsed(),
        started_at: started_at.as_secs_f64(),
    }
}

const THIS_THREAD: &str = "/proc/thread-self/schedstat";

/// The calling thread's CPU time so far.
pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

/// Gives a function that reads how long its calling thread and the watchdog have waited for a CPU so
/// far. A late watchdog misses what happens meanwhile, and it cannot tell to which handler a wait
/// between two of its looks belongs.
pub fn cpu_waits() -> impl Fn() -> Duration + Clone + Send {
    let watchdog_wait = watchdog_wait();
    move || run_queue_time(THIS_THREAD) + watchdog_wait()
}

/// As [`cpu_waits`], for the watchdog alone.
pub fn watchdog_wait() -> impl Fn() -> Duration + Clone + Send {
    let is_watchdog = |task: &std::path::PathBuf| {
        std::fs::read_to_string(task.join("comm")).is_ok_and(|name| name == "lw-watchdog\n")
    };
    let watchdog = crate::shared::wait_for("the thread named lw-watchdog", || {
        let tasks = std::fs::read_dir("/proc/self/task").unwrap();
        tasks.flatten().map(|task| task.path()).find(is_watchdog)
    });
    move || run_queue_time(watchdog.join("schedstat"))
}

/// How long the thread with this `schedstat` file has waited for a CPU so far.
fn run_queue_time(schedstat: impl AsRef<std::path::Path>) -> Duration {
    let figures = std::fs::read_to_string(schedstat).unwrap();
    Duration::from_nanos(figures.split(' ').nth(1).unwrap().parse().unwrap())
}

#[allow(unsafe_code, reason = "no library here has getrusage")]
fn times_blocked() -> i64 {
    // SAFETY: all zeroes is a valid `rusage`, which the call only fills in.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_nvcsw
    }
}

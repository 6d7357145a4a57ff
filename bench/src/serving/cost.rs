//! Measures what a server costs, over all of its threads.

use std::io;
use std::time::Duration;

use perf_event::events::{Software, Tracepoint};
use perf_event::{Builder, Counter};

use super::process::Server;
use crate::harness::cpu_time;

/// The period of the samples of user time. The kernel's own split of CPU time takes only one sample
/// a tick, which is far too few.
const SAMPLE_NANOS: u64 = 100_000;
const SYS_ENTER_ID: &str = "/sys/kernel/tracing/events/raw_syscalls/sys_enter/id";

/// A server's CPU time for each request, in nanoseconds.
pub struct Cost {
    pub all: f64,
    pub user: f64,
}

/// Counts the system calls of a thread. A `thread` of 0 is the calling one.
pub fn syscall_counter(thread: libc::pid_t) -> io::Result<Counter> {
    let id = std::fs::read_to_string(SYS_ENTER_ID)?.trim().parse().map_err(io::Error::other)?;
    Builder::new(Tracepoint::with_id(id)).include_kernel().observe_pid(thread).enabled(true).build()
}

impl Server {
    pub fn threads(&self) -> impl Iterator<Item = libc::pid_t> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.process.id())).unwrap();
        threads.map(|it| it.unwrap().file_name().to_str().unwrap().parse().unwrap())
    }

    pub fn watch_threads(&self) -> impl Iterator<Item = libc::pid_t> {
        let name = |thread| std::fs::read_to_string(format!("/proc/{thread}/comm"));
        self.threads().filter(move |&thread| name(thread).is_ok_and(|it| it.starts_with("lw-")))
    }

    /// A running thread's time is added to its process's clock only at a tick or when it sleeps, so
    /// this lets the server go idle first.
    pub fn cpu_when_idle(&self) -> Duration {
        std::thread::sleep(Duration::from_micros(500));
        let mut clock = 0;
        // SAFETY: `clock` is valid for the write.
        assert_eq!(unsafe { libc::clock_getcpuclockid(self.process.id() as i32, &mut clock) }, 0);
        cpu_time(clock)
    }

    /// Returns the nanoseconds of CPU for each request. `load` returns how many requests it made.
    pub fn cpu_per_request(&self, load: impl FnOnce() -> usize) -> f64 {
        let (before, requests) = (self.cpu_when_idle(), load());
        (self.cpu_when_idle() - before).as_nanos() as f64 / requests as f64
    }

    pub fn cost_of(&self, load: impl FnOnce() -> usize) -> Cost {
        let user_time_sampler = |thread| {
            let mut clock = Builder::new(Software::TASK_CLOCK);
            let clock = clock.observe_pid(thread).sample_period(SAMPLE_NANOS).enabled(true);
            match clock.build().and_then(|it| it.sampled(1 << 17)) {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => None,
                sampler => Some(sampler.expect("perf is allowed")),
            }
        };
        let (samplers, mut requests) =
            (Vec::from_iter(self.threads().flat_map(user_time_sampler)), 0);
        let all = self.cpu_per_request(|| {
            requests = load();
            requests
        });
        let mut samples = 0;
        for mut sampler in samplers {
            while let Some(record) = sampler.next_record() {
                let record = record.parse_record();
                assert!(matches!(record, Ok(perf_event::data::Record::Sample(_))), "{record:?}");
                samples += 1;
            }
        }
        Cost { all, user: (samples * SAMPLE_NANOS) as f64 / requests as f64 }
    }

    /// Returns the system calls for each request.
    pub fn syscalls_per_request(&self, load: impl FnOnce() -> usize) -> f64 {
        let mut counters: Vec<_> = self.threads().flat_map(syscall_counter).collect();
        let requests = load();
        counters.iter_mut().map(|it| it.read().unwrap()).sum::<u64>() as f64 / requests as f64
    }
}

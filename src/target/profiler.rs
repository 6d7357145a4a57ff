//! Snapshots of one of this process's running threads, from perf or from a CPU timer.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{Profiler, Sources};
use crate::sys::cpu_timer::CpuTimer;
use crate::sys::perf::PerfEvent;
use crate::sys::snapshot::Snapshot;
use crate::sys::thread::Tid;

/// The perf event and the timer of one thread. Neither exists until it is needed.
pub struct LocalProfiler {
    tid: Tid,
    sources: Arc<Sources>,
    /// This stays open after a stop, since stalls tend to come in runs.
    perf: Option<PerfEvent>,
    session: ProfilerSession,
}

/// The state from a first request until the next stop.
#[derive(Default)]
struct ProfilerSession {
    /// This is set while the perf event is enabled.
    period: Option<Duration>,
    /// The thread's CPU time when perf last gave a snapshot, or was enabled.
    last_snapshot_cpu: Duration,
    timer: Option<CpuTimer>,
    is_timer_armed: bool,
    /// Why each source could not be used.
    perf_error: Option<String>,
    timer_error: Option<String>,
}

impl LocalProfiler {
    pub fn new(tid: Tid, sources: Arc<Sources>) -> Self {
        Self { tid, sources, perf: None, session: ProfilerSession::default() }
    }

    fn start_perf(&mut self, period: Duration) -> io::Result<()> {
        let open = || self.sources.may_use_perf().and_then(|()| PerfEvent::new(self.tid));
        let event = self.perf.take().map_or_else(open, Ok)?;
        self.perf.insert(event).start(period)
    }

    fn arm_timer(&mut self, blocked_signals: u64) {
        let session = &mut self.session;
        match session.timer.take().map_or_else(|| CpuTimer::new(self.tid, blocked_signals), Ok) {
            Ok(timer) => {
                session.is_timer_armed = timer.arm();
                session.timer = session.is_timer_armed.then_some(timer);
            }
            Err(error) => session.timer_error = Some(error.to_string()),
        }
        self.sources.timer.store(session.timer_error.is_none(), Ordering::Relaxed);
    }
}

impl Profiler for LocalProfiler {
    fn request(&mut self, period: Duration, cpu: Duration, blocked_signals: u64) {
        let current = self.session.period;
        if self.session.perf_error.is_none() && current.is_none_or(|it| period >= it * 2) {
            let error = self.start_perf(period).err().map(|error| error.to_string());
            self.sources.perf.store(error.is_none(), Ordering::Relaxed);
            if current.is_none() {
                self.session.last_snapshot_cpu = cpu;
            }
            (self.session.period, self.session.perf_error) =
                (error.is_none().then_some(period), error);
        }
        let session = &self.session;
        let unsampled = cpu.saturating_sub(session.last_snapshot_cpu);
        let is_perf_silent = session.period.is_none_or(|period| unsampled > period * 3 / 2);
        if is_perf_silent && !session.is_timer_armed && session.timer_error.is_none() {
            self.arm_timer(blocked_signals);
        }
    }

    fn drain(&mut self, read: &mut dyn FnMut(Snapshot<'_>, Option<Duration>)) -> u64 {
        let (session, mut has_sampled, mut lost) = (&mut self.session, false, 0);
        if let (Some(perf), Some(period)) = (&mut self.perf, session.period) {
            lost = perf.drain(|snapshot| {
                has_sampled = true;
                read(snapshot, Some(period));
            });
        }
        if has_sampled {
            session.last_snapshot_cpu = self.tid.cpu_time().unwrap_or_default();
        }
        let timer = session.timer.as_ref();
        if timer.and_then(|timer| timer.take(|snapshot| read(snapshot, None))).is_some() {
            session.is_timer_armed = false;
        }
        lost
    }

    fn stop(&mut self) {
        if let (Some(perf), Some(_)) = (&mut self.perf, std::mem::take(&mut self.session).period) {
            perf.stop();
            perf.drain(|_| ());
        }
    }

    fn why_silent(&self) -> String {
        match (&self.session.perf_error, &self.session.timer_error) {
            (Some(perf), Some(timer)) => {
                format!("perf is not available ({perf}), nor is the CPU timer ({timer})")
            }
            (Some(perf), None) => format!(
                "perf is not available ({perf}), and the CPU timer has not fired: it waits for a kernel tick, and for a system call to return"
            ),
            (None, Some(timer)) => format!(
                "perf does not sample the kernel, and the CPU timer is not available ({timer})"
            ),
            (None, None) => "the thread has not run in user mode since sampling began".to_owned(),
        }
    }
}

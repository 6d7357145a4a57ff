//! Snapshots of one of this process's running threads, from perf or from a CPU timer.
//!
//! Mapping perf's ring needs the address space's lock, which a handler holds while it frees or maps
//! much memory, and a thread that waits for that lock holds up all others. So a ring is
//! either mapped ahead, or only once the timer has shown it in user mode. Nothing
//! is allocated on the way to arming either source.
//!
//! perf copies only the inner end of a deep stack. Once a stack is too deep for it, the timer takes
//! all the snapshots, so that shallow code is not seen more often than deep code.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::sources::Ring;
use super::{Profiler, Sources};
use crate::sys::cpu_timer::CpuTimer;
use crate::sys::snapshot::{Snapshot, Unavailable};
use crate::sys::thread::Tid;

/// Before the timer is armed, this many descriptors are searched for an io_uring. In a long stall
/// the search goes on at this interval.
const SEARCHED_DESCRIPTORS: usize = 128;
const SEARCH_GAP: Duration = Duration::from_millis(20);

/// The perf event and the timer of one thread.
pub struct LocalProfiler {
    tid: Tid,
    sources: Arc<Sources>,
    /// This stays open after a stop, since stalls tend to come in runs.
    perf: Option<Ring>,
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
    /// Whether the timer has fired since the last request, which it does only in user mode.
    was_in_user_mode: bool,
    /// Whether a stack has been too deep for perf.
    is_deep: bool,
    /// The thread's CPU time before which the timer is not armed again.
    rest_until_cpu: Duration,
    last_search: Option<Instant>,
    /// Why each source could not be used.
    perf_error: Option<Unavailable>,
    timer_error: Option<Unavailable>,
}

impl LocalProfiler {
    pub fn new(tid: Tid, sources: Arc<Sources>) -> Self {
        Self { tid, sources, perf: None, session: ProfilerSession::default() }
    }

    /// Enables the perf event, which is opened if need be, or gives it a much longer period.
    fn request_perf(&mut self, period: Duration, cpu: Duration) {
        let session = &mut self.session;
        if session.perf_error.is_some() || session.period.is_some_and(|it| period < it * 2) {
            return;
        }
        let started = self.sources.check_perf_setting().and_then(|()| {
            let ring = self.perf.take().map_or_else(|| self.sources.open_ring(self.tid), Ok)?;
            Ok(self.perf.insert(ring).event.start(period)?)
        });
        self.sources.note_perf(&started);
        if session.period.is_none() {
            session.last_snapshot_cpu = cpu;
        }
        (session.period, session.perf_error) = (started.is_ok().then_some(period), started.err());
    }

    fn stop_perf(&mut self) {
        if let (Some(perf), Some(_)) = (&mut self.perf, self.session.period.take()) {
            perf.event.stop();
            perf.event.drain(|_| ());
        }
    }

    fn request_timer(&mut self, blocked_signals: u64) {
        let (session, sources) = (&mut self.session, &self.sources);
        if session.timer_error.is_some() {
            return;
        }
        if session.last_search.is_none_or(|last| last.elapsed() > SEARCH_GAP) {
            sources.io_uring.advance(SEARCHED_DESCRIPTORS);
            session.last_search = Some(Instant::now());
        }
        let timer = session.timer.take().filter(|_| !sources.io_uring.is_found());
        match timer.map_or_else(|| sources.open_timer(self.tid, blocked_signals), Ok) {
            Ok(mut timer) => {
                session.is_timer_armed = session.is_timer_armed || timer.arm();
                session.timer = session.is_timer_armed.then_some(timer);
            }
            Err(error) => session.timer_error = Some(error),
        }
        sources.timer.store(session.timer_error.is_none(), Ordering::Relaxed);
    }
}

impl Profiler for LocalProfiler {
    fn prepare(&mut self) {
        self.perf = self.perf.take().or_else(|| self.sources.open_kept_ring(self.tid));
    }

    fn request(&mut self, period: Duration, cpu: Duration, blocked_signals: u64) {
        let was_in_user_mode = std::mem::take(&mut self.session.was_in_user_mode);
        if self.session.is_deep && self.session.timer_error.is_none() {
            self.stop_perf();
        } else if self.perf.is_some() || was_in_user_mode {
            self.request_perf(period, cpu);
        }
        let unsampled = cpu.saturating_sub(self.session.last_snapshot_cpu);
        let is_silent = self.session.period.is_none_or(|period| unsampled > period * 3 / 2);
        if is_silent && cpu >= self.session.rest_until_cpu {
            self.request_timer(blocked_signals);
        }
        // With no timer, a wait for the address space's lock is the only way to a stack.
        if self.session.timer_error.is_some() {
            self.request_perf(period, cpu);
        }
    }

    fn drain(&mut self, read: &mut dyn FnMut(Snapshot<'_>, Option<Duration>)) -> u64 {
        let (session, mut has_sampled, mut lost) = (&mut self.session, false, 0);
        if let (Some(perf), Some(period)) = (&mut self.perf, session.period) {
            lost = perf.event.drain(|snapshot| {
                has_sampled = true;
                read(snapshot, Some(period));
            });
        }
        if has_sampled {
            session.last_snapshot_cpu = self.tid.cpu_time().unwrap_or_default();
        }
        let timer = session.timer.as_mut();
        if timer.and_then(|timer| timer.take(|snapshot| read(snapshot, None))).is_some() {
            (session.is_timer_armed, session.was_in_user_mode) = (false, true);
        }
        lost
    }

    fn note_deep_stack(&mut self, rest: Duration) {
        self.session.is_deep = true;
        self.session.rest_until_cpu = self.tid.cpu_time().unwrap_or_default() + rest;
    }

    fn stop(&mut self) {
        self.stop_perf();
        self.session = ProfilerSession::default();
    }

    fn release(&mut self) {
        self.perf.take_if(|ring| !ring.is_kept());
    }

    fn why_silent(&self) -> String {
        const NOT_FIRED: &str = "the CPU timer has not fired: it waits for a kernel tick, and for a system call to return";
        match (&self.session.perf_error, &self.session.timer_error) {
            (Some(perf), Some(timer)) => {
                format!("perf is not available ({perf}), nor is the CPU timer ({timer})")
            }
            (Some(perf), None) => format!("perf is not available ({perf}), and {NOT_FIRED}"),
            (None, Some(timer)) => format!(
                "perf does not sample the kernel, and the CPU timer is not available ({timer})"
            ),
            (None, None) if self.session.period.is_none() => NOT_FIRED.to_owned(),
            (None, None) => "the thread has not run in user mode since sampling began".to_owned(),
        }
    }
}

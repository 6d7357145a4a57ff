//! The stacks of a thread that is running.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Sources;
use crate::sys::clock::Stamp;
use crate::sys::cpu_timer::CpuTimer;
use crate::sys::perf::PerfEvent;
use crate::sys::snapshot::Snapshot;
use crate::sys::thread::Tid;
use crate::watch::unwind::{RawStack, StackCopy, Unwinder};

#[derive(Clone, Debug)]
pub struct RunningSample {
    pub at: Stamp,
    pub stack: RawStack,
    /// The CPU time that a perf sample stands for. A timer's stands for all that perf has missed.
    pub period: Option<Duration>,
}

/// The perf event and the timer of one thread. Neither exists until it is needed.
pub struct RunningSampler {
    tid: Tid,
    perf: Option<PerfEvent>,
    /// Set while the perf event is enabled.
    period: Option<Duration>,
    /// The thread's CPU time when perf last spoke, or was enabled.
    heard_at: Duration,
    timer: Option<CpuTimer>,
    timer_armed: bool,
    /// Why each source could not be used, since the last stop.
    perf_error: Option<String>,
    timer_error: Option<String>,
}

impl RunningSampler {
    pub fn new(tid: Tid) -> Self {
        let (perf_error, timer_error) = (None, None);
        Self {
            tid,
            perf: None,
            period: None,
            heard_at: Duration::ZERO,
            timer: None,
            timer_armed: false,
            perf_error,
            timer_error,
        }
    }

    pub fn is_started(&self) -> bool {
        self.period.is_some() || self.timer.is_some()
    }

    /// Asks for a sample about every `period`. `cpu` is the thread's CPU time now.
    pub fn request(
        &mut self,
        period: Duration,
        cpu: Duration,
        blocked_signals: u64,
        sources: &Sources,
    ) {
        if self.perf_error.is_none() && self.period.is_none_or(|current| period >= current * 2) {
            self.perf_error = self.start_perf(period, sources).err().map(|error| error.to_string());
            sources.perf.store(self.perf_error.is_none(), Ordering::Relaxed);
            if self.period.is_none() {
                self.heard_at = cpu;
            }
            self.period = self.perf_error.is_none().then_some(period);
        }
        let perf_is_silent =
            self.period.is_none_or(|period| cpu.saturating_sub(self.heard_at) > period * 3 / 2);
        if perf_is_silent && !self.timer_armed && self.timer_error.is_none() {
            match self.timer.take().map_or_else(|| CpuTimer::new(self.tid, blocked_signals), Ok) {
                Ok(timer) => {
                    self.timer_armed = timer.arm();
                    self.timer = self.timer_armed.then_some(timer);
                }
                Err(error) => self.timer_error = Some(error.to_string()),
            }
            sources.timer.store(self.timer_error.is_none(), Ordering::Relaxed);
        }
    }

    fn start_perf(&mut self, period: Duration, sources: &Sources) -> std::io::Result<()> {
        let open = || sources.may_use_perf().and_then(|()| PerfEvent::new(self.tid));
        let event = self.perf.take().map_or_else(open, Ok)?;
        self.perf.insert(event).start(period)
    }

    /// The samples taken since the last call, oldest first.
    pub fn collect(
        &mut self,
        unwinder: &mut Unwinder,
        floor: u64,
        sources: &Sources,
    ) -> Vec<RunningSample> {
        let mut samples = Vec::new();
        let mut add = |snapshot: Snapshot<'_>, period| {
            let mut copy = StackCopy::fixed(snapshot.registers.sp, snapshot.stack);
            let stack = unwinder.unwind(snapshot.registers, &mut copy, floor);
            samples.push(RunningSample { at: snapshot.at, stack, period });
        };
        let mut heard = false;
        if let (Some(perf), Some(period)) = (&mut self.perf, self.period) {
            sources.count_dropped(perf.drain(|snapshot| {
                heard = true;
                add(snapshot, Some(period));
            }));
        }
        if heard {
            self.heard_at = self.tid.cpu_time().unwrap_or_default();
        }
        if self
            .timer
            .as_ref()
            .and_then(|timer| timer.take(|snapshot| add(snapshot, None)))
            .is_some()
        {
            self.timer_armed = false;
        }
        samples.sort_by_key(|sample| sample.at);
        samples
    }

    /// Stops sampling. The perf event stays open, since stalls tend to come in runs.
    pub fn stop(&mut self) {
        if let (Some(perf), Some(_)) = (&mut self.perf, self.period.take()) {
            perf.stop();
            perf.drain(|_| ());
        }
        (self.timer, self.timer_armed, self.perf_error, self.timer_error) =
            (None, false, None, None);
    }

    /// Why a running thread has given no sample.
    pub fn excuse(&self) -> String {
        match (&self.perf_error, &self.timer_error) {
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

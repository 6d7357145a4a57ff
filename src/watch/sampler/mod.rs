//! Stage 2: takes a thread's readings and raw stacks, through a [`Target`](crate::target::Target).
//!
//! No signal is ever sent to a blocked thread, and no thread is stopped.

mod blocked;
pub mod dump;
mod faults;
pub mod holder;
mod pause;
mod wait;

use std::sync::Arc;
use std::time::Duration;

pub use blocked::{BlockedSample, why_unreadable};
pub use faults::MajorFaults;
pub use pause::{Absences, PauseDetector, WatchdogClocks};
pub use wait::Wait;

use super::detector::{Detector, Reading, RunStatus};
use crate::record::Cause;
use crate::sys::arch::KernelEntry;
use crate::sys::clock::{Stamp, Ticks};
use crate::sys::snapshot::STACK_BYTES;
use crate::sys::thread::Tid;
use crate::target::unwind::{RawStack, StackCopy, Unwinder};
use crate::target::{Profiler, Target, Thread};
use blocked::{LongBuffer, sample_blocked};
use faults::FaultMeter;

/// If reading a thread's totals takes longer than this, they are not of one moment.
const MAX_READING_TIME: Duration = Duration::from_micros(400);
/// The CPU timer waits for the kernel's tick, so under a shorter threshold than this a loop keeps
/// its perf event. Others do not, since it costs about a microsecond at each context switch.
const LONGEST_TICK: Duration = Duration::from_millis(10);
/// What a profiler took for a stall is released after this long without use.
const KEEP_PROFILER: Duration = Duration::from_secs(2);
/// After a deep stack, the thread runs unsampled for this long for each KiB of it, or for this many
/// times the CPU time of its walk. That bounds the cost to the thread and to the watchdog.
const REST_PER_KIB: Duration = Duration::from_micros(16);
const REST_PER_WALK: u32 = 4;

/// The stack of a thread that was running.
#[derive(Clone, Debug)]
pub struct RunningStack {
    pub at: Stamp,
    pub stack: RawStack,
    /// The CPU time that it stands for. None stands for all that other samples have missed.
    pub period: Option<Duration>,
    /// Whether the kernel spent that time on major page faults.
    pub is_faulting: bool,
    /// The CPU time after it that is left unsampled on purpose.
    pub rest: Duration,
}

/// The stacks that one visit took.
#[derive(Debug, Default)]
pub struct Stacks {
    /// Those that the profiler took since the last visit, oldest first.
    pub running: Vec<RunningStack>,
    /// Why the profiler may have taken none, if it was asked to.
    pub why_no_running_stack: Option<String>,
    /// Where the thread is blocked and on what, or why that cannot be read.
    pub blocked: Option<Result<(RawStack, Wait), String>>,
    /// When the thread was there.
    pub blocked_at: Stamp,
    pub major_faults: MajorFaults,
}

/// Samples one thread.
pub struct Sampler {
    pub thread: Arc<dyn Thread>,
    pub last_reading: Reading,
    blocked_signals: u64,
    profiler: Option<Box<dyn Profiler>>,
    /// When the profiler was last asked for samples, unless it has been released since.
    last_profiled: Option<Stamp>,
    is_profiling: bool,
    last_blocked: Option<BlockedSample>,
    long_buffer: LongBuffer,
    is_uninterruptible: bool,
    faults: FaultMeter,
    /// The start of the dispatch that `faults` follows.
    faults_since: Stamp,
}

impl Sampler {
    pub fn new(thread: Arc<dyn Thread>) -> Self {
        let (last_reading, profiler, last_blocked) = Default::default();
        Self {
            thread,
            last_reading,
            blocked_signals: 0,
            profiler,
            last_profiled: None,
            is_profiling: false,
            last_blocked,
            long_buffer: LongBuffer::default(),
            is_uninterruptible: false,
            faults: FaultMeter::default(),
            faults_since: Stamp(0),
        }
    }

    /// Reads the thread's totals. A thread that has exited keeps its last ones.
    pub fn read(&mut self, detector: &dyn Detector) -> Reading {
        for _ in 0..3 {
            let (began, last, thread) = (Stamp::now(), self.last_reading, &self.thread);
            let status = thread.status().ok();
            // The CPU clock is read first. If it shows that the thread has run, the run-queue time
            // then includes the wait before that run.
            let cpu = thread.cpu_time().unwrap_or(last.cpu);
            let schedstat = thread.schedstat().unwrap_or(last.schedstat);
            let (is_idle, wakes, at) =
                (detector.state().beat.is_idle(), detector.wakes(), Stamp::now());
            self.blocked_signals = status.as_ref().map_or(0, |status| status.blocked_signals);
            self.is_uninterruptible = status.is_some_and(|status| status.is_uninterruptible);
            let status = status.map(|status| RunStatus {
                is_blocked: !status.runnable,
                voluntary_switches: status.voluntary_switches,
            });
            self.last_reading = Reading {
                at,
                cpu,
                schedstat,
                is_idle,
                is_wake_up: false,
                wakes,
                busy: detector.busy(at),
                status,
            };
            if Stamp::now() - began < MAX_READING_TIME.into() {
                break;
            }
        }
        self.last_reading
    }

    /// Follows the major faults of the dispatch that began at `since`. Call it after a reading.
    pub fn read_faults(&mut self, since: Stamp) {
        if std::mem::replace(&mut self.faults_since, since) != since {
            self.faults = FaultMeter::default();
        }
        if let Reading { cpu, status: Some(status), .. } = self.last_reading {
            self.faults.read(&*self.thread, cpu, status.voluntary_switches);
        }
    }

    /// Gets ready to profile a loop, so that doing so needs nothing that its handler may hold.
    pub fn prepare(&mut self, target: &dyn Target, threshold: Ticks) {
        let profiler = self.profiler.get_or_insert_with(|| target.profiler(self.thread.tid()));
        if threshold < LONGEST_TICK.into() {
            profiler.prepare();
        }
    }

    /// Unwinds what the profiler has taken into `stacks`, and returns how many samples it lost.
    pub fn collect_running(
        &mut self,
        unwinder: &mut Unwinder,
        floor: u64,
        stacks: &mut Stacks,
    ) -> u64 {
        let Some(profiler) = self.profiler.as_mut().filter(|_| self.is_profiling) else {
            return 0;
        };
        let (own_cpu, mut deep) = (|| Tid::current().cpu_time().unwrap_or_default(), None);
        let lost = profiler.drain(&mut |snapshot, period| {
            let began = (snapshot.stack.len() > STACK_BYTES).then(own_cpu);
            let mut copy = StackCopy::fixed(snapshot.registers.sp, snapshot.stack);
            let stack = unwinder.unwind(snapshot.registers, &mut copy, floor);
            let rest = began.map_or(Duration::ZERO, |began| {
                let for_copy = REST_PER_KIB * (snapshot.stack.len() >> 10) as u32;
                for_copy.max(own_cpu().saturating_sub(began) * REST_PER_WALK)
            });
            if began.is_some() || (stack.truncated && copy.wanted_length().is_some()) {
                deep = deep.max(Some(rest));
            }
            let is_faulting = snapshot.kernel_entry.is_some_and(|entry| {
                self.faults.explains(&**unwinder.target(), &*self.thread, &entry)
            });
            stacks.running.push(RunningStack { at: snapshot.at, stack, period, is_faulting, rest });
        });
        deep.inspect(|&rest| profiler.note_deep_stack(rest));
        stacks.major_faults.clone_from(&self.faults.seen);
        stacks.running.sort_by_key(|sample| sample.at);
        stacks.why_no_running_stack = Some(profiler.why_silent());
        lost
    }

    /// Puts the thread's stack into `stacks`, unless the thread is runnable.
    pub fn collect_blocked(&mut self, unwinder: &mut Unwinder, floor: u64, stacks: &mut Stacks) {
        let (previous, buffer) = (self.last_blocked.as_ref(), &mut self.long_buffer);
        let sample = sample_blocked(&*self.thread, unwinder, floor, previous, buffer);
        stacks.blocked = sample.transpose().map(|sample| {
            let sample = self.last_blocked.insert(sample.map_err(|it| why_unreadable(it.into()))?);
            stacks.blocked_at = sample.at;
            let mut wait = sample.wait.clone();
            let is_faulting = self.is_uninterruptible && self.faults.explains_wait(wait.cause);
            if let Some(call) = sample.position.call.filter(|_| is_faulting) {
                let entry = KernelEntry::Syscall { buffer: call.args[1], length: call.args[2] };
                self.faults.find_file(&**unwinder.target(), &entry);
                (wait.cause, wait.resource) = (Cause::Memory, None);
            }
            Ok((sample.stack.clone(), wait))
        });
        stacks.major_faults.clone_from(&self.faults.seen);
    }

    /// The last blocked sample of the dispatch that is being followed.
    pub fn last_blocked(&self) -> Option<&BlockedSample> {
        self.last_blocked.as_ref()
    }

    /// Asks for a running stack about every `period`. The last reading must have had a status.
    pub fn profile(&mut self, target: &dyn Target, period: Duration) {
        let Reading { at, cpu, .. } = self.last_reading;
        let profiler = self.profiler.get_or_insert_with(|| target.profiler(self.thread.tid()));
        profiler.request(period, cpu, self.blocked_signals);
        (self.last_profiled, self.is_profiling) = (Some(at), true);
    }

    /// Stops the profiler, and forgets the last stack. Call it when a dispatch ends.
    pub fn stop(&mut self) {
        (self.last_blocked, self.is_profiling) = (None, false);
        (self.faults, self.long_buffer) = Default::default();
        if let Some(profiler) = &mut self.profiler {
            profiler.stop();
        }
    }

    /// Releases a stopped profiler that has long been unused. Otherwise returns when to call again.
    pub fn release_profiler_by(&mut self, now: Stamp) -> Option<Stamp> {
        let due = self.last_profiled.filter(|_| !self.is_profiling)? + KEEP_PROFILER.into();
        if self.last_profiled.take_if(|_| now >= due).is_some() {
            self.profiler.iter_mut().for_each(|profiler| profiler.release());
        }
        self.last_profiled.map(|_| due)
    }

    /// Whether a profiler is still to be released.
    pub fn has_profiler(&self) -> bool {
        self.last_profiled.is_some()
    }
}

//! A simulated thread, which follows a script and writes a real heartbeat.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::kernel::KernelThread;
use crate::heartbeat::scheduler::{FrameName, Progress, Scheduler, StackContext};
use crate::heartbeat::{Activity, Heartbeat, HeartbeatWriter};
use crate::sys::clock::Stamp;

/// One step of a thread's script. Times are in milliseconds.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Begins a dispatch of the handler with this number, which is also its code's offset.
    Handler(u64),
    /// Enters a future with this number for its name.
    Enter(u64),
    /// Leaves that future, and is again in the handler with this number.
    LeaveTo(u64),
    /// Begins a dispatch in which blocking is expected.
    Expected,
    /// Begins work that nobody has named.
    Unnamed,
    Compute(f64),
    Sleep(f64),
    /// Sleeps, and the kernel then reports that time as a wait for a CPU.
    MisreportedSleep(f64),
    /// Asks to sleep for the first time, and is woken after the second.
    TimedSleep(u64, f64),
    /// Waits for a CPU that another thread has.
    Preempted(f64),
    /// Loses its CPU to the hypervisor, which the kernel does not report.
    Stolen(f64),
    /// Waits for a CPU together with the watchdog, since the quota is used up.
    Throttled(f64),
    /// Stands still together with the watchdog.
    Stopped(f64),
    Idle(f64),
    /// The scheduler ends a turn.
    Turn,
    /// The scheduler parks the worker, which says nothing of it. It stays parked until it computes.
    Parked(f64),
    /// The thread hands its work over, which only its stacks show.
    HandOver,
}

/// The offset of code that runs after a hand-over.
const HANDED_OVER: u64 = 0xfff;

pub fn millis(count: f64) -> Duration {
    Duration::from_secs_f64(count / 1e3)
}

pub struct ScriptedThread {
    pub kernel: Arc<KernelThread>,
    pub heartbeat: Arc<Heartbeat>,
    pub writer: Rc<HeartbeatWriter>,
    pub scheduler: ScriptedScheduler,
    pub script: std::vec::IntoIter<Step>,
    /// The step in progress, and when it ends.
    pub step: Option<(Step, Stamp)>,
}

impl ScriptedThread {
    /// Ends the step in progress, and takes steps until one lasts. The thread is idle after the last.
    pub fn next_step(&mut self, now: Stamp) {
        if let Some((step, _)) = self.step.take() {
            let mut kernel = self.kernel.state.lock();
            if let Step::Preempted(ms) | Step::Throttled(ms) | Step::MisreportedSleep(ms) = step {
                kernel.schedstat.run_queue += millis(ms);
            }
            if !matches!(step, Step::Compute(_) | Step::Stolen(_)) {
                // Even a thread that blocks again at once has had to run for a moment.
                kernel.schedstat.switches += 1;
                kernel.cpu += Duration::from_micros(1);
            }
            kernel.is_blocked = false;
        }
        while self.step.is_none() {
            let Some(step) = self.script.next() else {
                self.begin(Step::Idle(0.0));
                return;
            };
            self.step = self.begin(step).map(|ms| (step, now + millis(ms).into()));
        }
    }

    /// Returns how long the step lasts, if it takes time.
    fn begin(&mut self, step: Step) -> Option<f64> {
        let is_parked = self.scheduler.0.lock().is_parked();
        let stays_parked = match step {
            Step::Preempted(_) | Step::Throttled(_) | Step::Stopped(_) => is_parked,
            _ => matches!(step, Step::Parked(_)),
        };
        self.scheduler.advance(0, (is_parked != stays_parked).into());
        match step {
            Step::Handler(number) => {
                self.kernel.state.lock().offset = number;
                self.writer.start(Activity::handler(number.to_string().into()));
            }
            Step::Enter(number) => self.writer.rename(Activity::handler(number.to_string().into())),
            Step::LeaveTo(number) => {
                self.writer.restore_name(Activity::handler(number.to_string().into()))
            }
            Step::Expected => self.writer.start(Activity::expected("on purpose".into())),
            Step::Unnamed => self.writer.start(Activity::UNNAMED),
            Step::Idle(_) if self.writer.activity() != Activity::IDLE => self.writer.idle(),
            Step::Turn => self.scheduler.advance(1, 0),
            Step::HandOver => self.kernel.state.lock().offset = HANDED_OVER,
            _ => {}
        }
        let (ms, is_blocked) = match step {
            Step::Compute(ms) | Step::Preempted(ms) | Step::Stolen(ms) | Step::Throttled(ms) => {
                (ms, false)
            }
            Step::Sleep(ms) | Step::MisreportedSleep(ms) | Step::Stopped(ms) => (ms, true),
            Step::TimedSleep(_, ms) => (ms, true),
            Step::Idle(ms) | Step::Parked(ms) if ms > 0.0 => (ms, true),
            _ => return None,
        };
        let mut kernel = self.kernel.state.lock();
        kernel.timeout_ms = if let Step::TimedSleep(ms, _) = step { Some(ms) } else { None };
        kernel.is_blocked = is_blocked;
        kernel.blocks += u64::from(is_blocked);
        Some(ms)
    }
}

#[derive(Clone, Default)]
pub struct ScriptedScheduler(Arc<Mutex<Progress>>);

impl ScriptedScheduler {
    fn advance(&self, turns: u64, parks: u64) {
        let mut progress = self.0.lock();
        progress.count += turns + parks;
        progress.parks += parks;
        progress.untimed_turns += turns;
    }
}

/// A scheduler, with the thread whose stack it reads. Simulated frames have no names.
impl Scheduler for (ScriptedScheduler, Arc<KernelThread>) {
    fn progress(&self) -> Progress {
        *self.0.0.lock()
    }

    fn expose_next_turn(&self) {}

    fn max_polls_per_turn(&self) -> Option<u32> {
        None
    }

    fn discover_workers(&self) {}

    fn locate(&self, frames: &[FrameName<'_>]) -> StackContext {
        let is_handed_over = self.1.state.lock().offset == HANDED_OVER;
        if is_handed_over {
            StackContext::HandedOver
        } else {
            StackContext::Scheduled(frames.len())
        }
    }
}

//! Takes a stack from every thread of the process.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::{RunningStack, Sampler, Stacks};
use crate::heartbeat::Beat;
use crate::record::{Cause, Thread, ThreadState};
use crate::sys::clock::Stamp;
use crate::sys::thread::{OUR_PREFIX, Tid};
use crate::target::Target;
use crate::target::unwind::{RawStack, Unwinder};
use crate::watch::detector::{Detector, Detectors};

/// How many threads one dump holds.
const MAX_THREADS: usize = 16_384;
/// How many running threads are profiled at once.
const MAX_RUNNING: usize = 32;
/// A running thread is given this many tries, a millisecond or more apart, to yield a sample.
const MAX_TRIES: usize = 100;
const PROFILE_PERIOD: Duration = Duration::from_micros(250);

pub struct DumpedThread {
    pub thread: Thread,
    pub state: ThreadState,
    pub syscall: Option<String>,
    /// The stack, or why there is none.
    pub stack: Result<RawStack, String>,
    /// The moment that the state, the handler and the stack are all of.
    pub at: Stamp,
}

/// A thread whose stack is still to be taken.
struct Pending {
    sampler: Sampler,
    /// There is one if the thread is watched.
    detector: Option<Arc<dyn Detector>>,
    dumped: DumpedThread,
}

/// With `with_ours` false, the watch's own threads are left out. The calling thread always is.
pub fn dump(target: &Arc<dyn Target>, detectors: &Detectors, with_ours: bool) -> Vec<DumpedThread> {
    let watched = detectors.all().into_iter().filter_map(|detector| {
        let state = Some(detector.state()).filter(|state| !state.is_retired)?;
        Some((detector.binding()?, state.beat, detector))
    });
    let mut watched: Vec<_> = watched.collect();
    // A thread that has run loop 0 of several runtimes is shown as the one that it runs now.
    watched.sort_by_key(|(binding, beat, _)| (binding.is_entered, !beat.is_idle(), beat.since));
    let watched: HashMap<_, _> = watched.into_iter().map(|it| (it.0.thread.tid(), it)).collect();
    let tids = target.thread_ids().unwrap_or_else(|_| watched.keys().copied().collect());
    let tids = tids.into_iter().take(MAX_THREADS).filter(|&tid| tid != Tid::current());
    let mut untried = tids.filter_map(|tid| {
        let known = watched.get(&tid);
        let thread = known.map_or_else(|| target.thread(tid), |known| known.0.thread.clone());
        let name = thread.name().ok().filter(|name| with_ours || !name.starts_with(OUR_PREFIX))?;
        let detector = known.map(|it| it.2.clone());
        let dumped = DumpedThread {
            thread: Thread { tid: tid.0, name, loop_number: None, handler: None },
            state: ThreadState::Running,
            syscall: None,
            stack: Err(format!("more than {MAX_RUNNING} threads were running")),
            at: Stamp::now(),
        };
        Some(Pending { sampler: Sampler::new(thread), detector, dumped })
    });
    let (mut unwinder, mut done, mut running) = (Unwinder::new(target.clone()), vec![], vec![]);
    for tries in 1..=MAX_TRIES {
        let mut earlier = std::mem::take(&mut running).into_iter();
        while let Some(mut pending) = earlier.next().or_else(|| untried.next()) {
            let may_wait = tries < MAX_TRIES && running.len() < MAX_RUNNING;
            if pending.try_stack(&mut unwinder) || !may_wait {
                done.push(pending.dumped);
            } else {
                pending.sampler.profile(&**target, PROFILE_PERIOD);
                running.push(pending);
            }
        }
        if running.is_empty() {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    done
}

impl Pending {
    /// There is none while the thread is outside its loop, which it may enter during the dump.
    fn beat(&self) -> Option<Beat> {
        let detector = self.detector.as_ref()?;
        detector.binding()?.is_entered.then(|| detector.state().beat)
    }

    fn set_handler(&mut self, beat: Option<Beat>) {
        let detector = beat.and(self.detector.as_ref());
        self.dumped.thread.loop_number = detector.and_then(|it| it.identity().role.loop_number());
        let busy = beat.filter(|beat| !beat.is_idle());
        self.dumped.thread.handler = busy.map(|beat| beat.activity.name().as_str().to_owned());
    }

    /// Tries to take the thread's stack. Returns false if the thread is running and has given none yet.
    fn try_stack(&mut self, unwinder: &mut Unwinder) -> bool {
        let mut stacks = Stacks::default();
        self.sampler.collect_running(unwinder, u64::MAX, &mut stacks);
        if let Some(RunningStack { at, stack, .. }) = stacks.running.pop() {
            // A dispatch that began after the sample says nothing of it.
            self.set_handler(self.beat().filter(|beat| beat.since <= at));
            (self.dumped.stack, self.dumped.at) = (Ok(stack), at);
            return true;
        }
        let Ok(status) = self.sampler.thread.status() else {
            self.dumped.stack = Err("the thread has exited".to_owned());
            return true;
        };
        let (cpu, beat) = (self.sampler.thread.cpu_time().unwrap_or_default(), self.beat());
        self.sampler.collect_blocked(unwinder, u64::MAX, &mut stacks);
        // The beat is the stack's only if the thread has not gone on to another between the two.
        let is_same_beat = self.sampler.thread.cpu_time().ok() == Some(cpu) || self.beat() == beat;
        self.set_handler(beat);
        self.dumped.at = Stamp::now();
        let is_parked = match stacks.blocked {
            Some(Ok((stack, wait))) if !stack.addresses.is_empty() && is_same_beat => {
                (self.dumped.syscall, self.dumped.stack) = (wait.syscall, Ok(stack));
                // A worker that has handed its tasks to another thread passes for idle too.
                matches!(wait.cause, Cause::Lock | Cause::Wait)
                    || self.detector.as_ref().is_some_and(|it| it.scheduler().is_none())
            }
            Some(Err(why)) if !status.runnable => {
                self.dumped.stack = Err(why);
                true
            }
            _ => {
                self.sampler.blocked_signals = status.blocked_signals;
                self.sampler.last_reading.cpu = cpu;
                if let Some(why) = stacks.why_no_running_stack {
                    self.dumped.stack = Err(why);
                }
                return false;
            }
        };
        let is_idle = is_parked && beat.is_some_and(Beat::is_idle);
        self.dumped.state = if is_idle { ThreadState::Idle } else { ThreadState::Blocked };
        true
    }
}

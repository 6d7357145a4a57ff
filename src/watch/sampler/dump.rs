//! Takes a stack from every thread of the process.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Sampler, Stacks};
use crate::heartbeat::Beat;
use crate::record::{Thread, ThreadState};
use crate::sys::thread::{OUR_PREFIX, Tid};
use crate::target::Target;
use crate::target::unwind::{RawStack, Unwinder};
use crate::watch::detector::Detectors;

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
}

/// With `with_ours` false, the watch's own threads are left out. The calling thread always is.
pub fn dump(target: &Arc<dyn Target>, detectors: &Detectors, with_ours: bool) -> Vec<DumpedThread> {
    let watched = detectors.all().into_iter().filter_map(|detector| {
        let state = Some(detector.state()).filter(|state| !state.is_retired)?;
        Some((detector.binding()?, state.beat, detector.identity().role.loop_number()))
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
        let name = thread.name().ok()?;
        let (beat, number) = known.filter(|it| it.0.is_entered).map(|it| (it.1, it.2)).unzip();
        (with_ours || !name.starts_with(OUR_PREFIX))
            .then(|| (Sampler::new(thread), describe(tid, name, beat, number.flatten())))
    });
    let (mut unwinder, mut done, mut running) = (Unwinder::new(target.clone()), vec![], vec![]);
    for tries in 1..=MAX_TRIES {
        let mut earlier = std::mem::take(&mut running).into_iter();
        while let Some((mut sampler, mut dumped)) = earlier.next().or_else(|| untried.next()) {
            let may_wait = tries < MAX_TRIES && running.len() < MAX_RUNNING;
            if try_stack(&mut sampler, &mut dumped, &mut unwinder) || !may_wait {
                done.push(dumped);
            } else {
                sampler.profile(&**target, PROFILE_PERIOD);
                running.push((sampler, dumped));
            }
        }
        if running.is_empty() {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    done
}

fn describe(
    tid: Tid,
    name: String,
    beat: Option<Beat>,
    loop_number: Option<usize>,
) -> DumpedThread {
    let is_idle = beat.is_some_and(Beat::is_idle);
    let handler = beat.filter(|_| !is_idle).map(|beat| beat.activity.name().as_str().to_owned());
    DumpedThread {
        thread: Thread { tid: tid.0, name, loop_number, handler },
        state: if is_idle { ThreadState::Idle } else { ThreadState::Running },
        syscall: None,
        stack: Err(format!("more than {MAX_RUNNING} threads were running")),
    }
}

/// Tries to take the thread's stack. Returns false if the thread is running and has given none yet.
fn try_stack(sampler: &mut Sampler, dumped: &mut DumpedThread, unwinder: &mut Unwinder) -> bool {
    let mut stacks = Stacks::default();
    sampler.collect_running(unwinder, u64::MAX, &mut stacks);
    if let Some(sample) = stacks.running.pop() {
        dumped.stack = Ok(sample.stack);
        return true;
    }
    let Ok(status) = sampler.thread.status() else {
        dumped.stack = Err("the thread has exited".to_owned());
        return true;
    };
    sampler.collect_blocked(unwinder, u64::MAX, &mut stacks);
    match stacks.blocked {
        Some(Ok((stack, wait))) if !stack.addresses.is_empty() => {
            (dumped.syscall, dumped.stack) = (wait.syscall, Ok(stack));
        }
        Some(Err(why)) if !status.runnable => dumped.stack = Err(why),
        _ => {
            sampler.blocked_signals = status.blocked_signals;
            sampler.last_reading.cpu = sampler.thread.cpu_time().unwrap_or_default();
            if let Some(why) = stacks.why_no_running_stack {
                dumped.stack = Err(why);
            }
            return false;
        }
    }
    if dumped.state != ThreadState::Idle {
        dumped.state = ThreadState::Blocked;
    }
    true
}

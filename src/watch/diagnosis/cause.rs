//! Decides why a thread stalled, and what to do about that.

use super::heaviest;
use crate::heartbeat::StallKind;
use crate::record::{Cause, Stall, TimeSplit};
use crate::watch::episode::{Sample, Update};
use crate::watch::sampler::Wait;

/// A handler whose own time is less than this share of the threshold is not to blame.
const BLAME_FROM: f64 = 0.75;

/// The cause, with the call and the resource that took longest if it is a wait.
pub fn cause_of(update: &Update) -> Wait {
    let is_backlog = update.activity().is_none();
    match machine_cause(update).or(is_backlog.then_some(Cause::Overload)) {
        Some(cause) => Wait { cause, ..Wait::default() },
        None => handler_cause(update.time, &update.samples),
    }
}

/// `starved` or `paused`, if the machine is at fault. Deciding that takes no stack.
///
/// Code is at fault if it would have stalled with a CPU to itself. So a busy machine neither gets
/// a short handler blamed nor lets a long one off.
pub fn machine_cause(update: &Update) -> Option<Cause> {
    // A backlog may last several times its worst lag. The limit is scaled to match, so that the
    // handlers are blamed only if their own time explains a lag that long.
    let waits = match update.kind {
        StallKind::Backlog { worst_lag, .. } => (update.duration / worst_lag.seconds()).max(1.0),
        _ => 1.0,
    };
    let TimeSplit { cpu, blocked, run_queue, paused } = update.time;
    let (own, limit) = (cpu + blocked, update.limits.threshold.seconds() * waits);
    let is_machine = own < limit * BLAME_FROM && run_queue + paused > own / 4.0;
    let is_paused = paused > own + run_queue || (is_machine && paused > run_queue);
    if is_paused { Some(Cause::Paused) } else { is_machine.then_some(Cause::Starved) }
}

fn handler_cause(time: TimeSplit, samples: &[Sample]) -> Wait {
    let waits = || samples.iter().filter_map(|it| Some((it.wait.as_ref()?, it.seconds)));
    let cause =
        heaviest(waits().map(|(wait, seconds)| (wait.cause, seconds))).unwrap_or(Cause::Wait);
    // CPU time is compared with the heaviest kind of wait alone, and not with all waits together.
    let others: f64 = waits().filter(|it| it.0.cause != cause).map(|it| it.1).sum();
    if time.cpu >= time.blocked - others {
        return Wait { cause: Cause::Cpu, ..Wait::default() };
    }
    let longest = heaviest(waits().filter(|it| it.0.cause == cause));
    longest.cloned().unwrap_or_default()
}

/// What to do about the stall, in one line.
pub fn fix(stall: &Stall) -> &'static str {
    match stall.cause {
        cause if cause.blames_code() && stall.pool.is_some() => {
            "give the job a timeout, or raise the pool's job limit"
        }
        Cause::Cpu if stall.suspected => {
            "wrap the task in loopwatch::named to be sure, and then move the computation to spawn_blocking"
        }
        Cause::Cpu => {
            "move the computation to a worker pool with spawn_blocking, or yield between chunks of it"
        }
        Cause::Sleep => "await the runtime's sleep instead of sleeping the thread",
        Cause::Lock => "keep the critical section short, or use an async mutex, channel or join",
        Cause::File => "do file I/O on a worker pool, with spawn_blocking",
        Cause::Network => {
            "use an async socket or client, or call the blocking one with spawn_blocking"
        }
        Cause::Pipe => {
            "write through a queue to another thread, or use the pipe as an async descriptor"
        }
        Cause::Process => "run the child and wait for it with spawn_blocking",
        Cause::Memory => {
            "touch mapped files on a worker pool, and check for swapping or memory pressure"
        }
        Cause::Wait => "make this call on a worker pool, with spawn_blocking",
        Cause::Overload => "add loops or instances, shed load, or make the listed handlers cheaper",
        Cause::Starved if stall.resource.is_some() => {
            "raise the CPU limit, or run fewer loops and workers under it"
        }
        Cause::Starved => {
            "give the process more CPU: other threads, neighbours or the hypervisor had it"
        }
        Cause::Paused => {
            "no code is at fault: look for SIGSTOP, a debugger, a freezer or a suspended machine"
        }
    }
}

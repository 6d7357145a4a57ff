//! Decides why a thread stalled.

use super::heaviest;
use super::relabel::{choose, choose_by_stacks, relabel};
use crate::heartbeat::StallKind;
use crate::record::{Cause, Stack, TimeSplit};
use crate::watch::episode::{Sample, Update};
use crate::watch::sampler::Wait;

/// A handler whose own time is less than this share of the threshold is not to blame.
const BLAME_FROM: f64 = 0.75;
/// With a major fault in each so many seconds of CPU time, the faults are most of a stall.
const CPU_PER_DENSE_FAULT: f64 = 25e-6;

/// The cause by the clocks and the system calls alone, with the system call and the resource that
/// took longest if it is a wait.
pub fn cause_of(update: &Update) -> Wait {
    let is_backlog = update.activity().is_none();
    match machine_cause(update).or(is_backlog.then_some(Cause::Overload)) {
        Some(cause) => Wait { cause, ..Wait::default() },
        None => with_faults(handler_cause(update.time, &update.samples), update),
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

/// Corrects each stack's cause by the table of known calls, and then gives the cause that follows.
/// `stacks` are the update's samples with their names.
pub fn cause_by_stacks(update: &Update, stacks: &mut [Stack]) -> Wait {
    let seen = cause_of(update);
    if !seen.cause.blames_code() || !relabel(stacks) {
        return seen;
    }
    let was_wait_seen = update.samples.iter().any(|sample| sample.wait.is_some());
    let cause = choose_by_stacks(update.time, stacks, was_wait_seen);
    let samples = update.samples.iter().zip(&*stacks).filter(|it| it.1.cause == cause);
    let wait = longest_wait(samples.map(|it| it.0));
    // A wait that misled is on something of a library's own, such as the socket pair of a spawn.
    let resource = wait.resource.filter(|_| wait.cause == cause);
    with_faults(Wait { cause, resource, ..wait }, update)
}

/// The resource of a wait for memory is the stall's major faults, and the file that they read.
fn with_faults(wait: Wait, update: &Update) -> Wait {
    let in_memory = || update.samples.iter().filter(|sample| sample.cause() == Cause::Memory);
    // A thread that runs for microseconds between two faults is seldom sampled while it runs. So the
    // count outweighs the samples, which favour whatever else it does.
    let is_dense = update.major_faults.count as f64 * CPU_PER_DENSE_FAULT > update.time.cpu;
    let wait = match wait.cause {
        Cause::Memory => wait,
        Cause::Cpu if is_dense && in_memory().next().is_some() => longest_wait(in_memory()),
        _ => return wait,
    };
    Wait { cause: Cause::Memory, resource: update.major_faults.describe(), ..wait }
}

fn handler_cause(time: TimeSplit, samples: &[Sample]) -> Wait {
    let cause = choose(time, samples.iter().map(|sample| (sample.cause(), sample.seconds)));
    Wait { cause, ..longest_wait(samples.iter().filter(|sample| sample.cause() == cause)) }
}

fn longest_wait<'a>(samples: impl Iterator<Item = &'a Sample>) -> Wait {
    let waits = samples.filter_map(|sample| Some((sample.wait.as_ref()?, sample.seconds)));
    heaviest(waits).cloned().unwrap_or_default()
}

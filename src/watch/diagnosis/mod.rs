//! From what was measured to what it means: the cause, the site and the fix.

mod site;
mod threads;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

pub use site::{SiteIds, explain};
pub use threads::group_threads;

use super::capture::Wait;
use super::capture::dump::DumpedThread;
use super::record::{Cause, Stall, TimeSplit};
use super::unwind::RawStack;
use super::vetting::Doubt;
use crate::heartbeat::WatchGroup;
use crate::sys::thread::Tid;

/// The `resource` of a stall that a quota starved.
pub const QUOTA: &str = "cgroup CPU quota";

/// A handler whose own time is less than this share of the threshold is not to blame.
const BLAME_FROM: f64 = 0.75;

/// A dump that another thread is taking.
pub type OtherThreads = Arc<OnceLock<Vec<DumpedThread>>>;

/// A stack, and the time that it stands for.
#[derive(Clone, Debug)]
pub struct Sample {
    /// Empty where the time is known and the place is not.
    pub stack: Arc<RawStack>,
    /// None if the thread was running.
    pub wait: Option<Wait>,
    pub seconds: f64,
}

impl Sample {
    pub fn cause(&self) -> Cause {
        self.wait.as_ref().map_or(Cause::Cpu, |wait| wait.cause)
    }
}

/// A stall with all that needs no symbols.
pub struct Observation {
    pub stall: Stall,
    pub samples: Vec<Sample>,
    /// Why there is no stack, if it turns out that there is none.
    pub excuse: String,
    pub other_threads: Option<OtherThreads>,
    pub thread: Option<Tid>,
    pub watch_group: Arc<WatchGroup>,
    /// For an unmarked thread.
    pub doubt: Option<Doubt>,
}

/// The cause, and the wait that took longest if it is one. A backlog has no `samples`.
///
/// Code is at fault if it would have stalled with a CPU to itself, so a busy machine neither
/// convicts a short handler nor excuses a long one.
pub fn cause(time: TimeSplit, samples: Option<&[Sample]>, threshold: f64) -> (Cause, Wait) {
    let (own, machine) = (time.cpu + time.blocked, time.run_queue + time.paused);
    let is_machine = own < threshold * BLAME_FROM && machine > own / 4.0;
    if time.paused > own + time.run_queue || (is_machine && time.paused > time.run_queue) {
        return (Cause::Paused, Wait::default());
    }
    let samples = match samples {
        _ if is_machine => return (Cause::Starved, Wait::default()),
        None => return (Cause::Overload, Wait::default()),
        Some(samples) => samples,
    };
    let waits =
        || samples.iter().filter_map(|sample| Some((sample.wait.as_ref()?, sample.seconds)));
    let cause =
        heaviest(waits().map(|(wait, seconds)| (wait.cause, seconds))).unwrap_or(Cause::Wait);
    let of_cause = waits().filter(|(wait, _)| wait.cause == cause);
    // CPU time is set against one kind of wait, as each kind is against the others.
    let others =
        waits().filter(|(wait, _)| wait.cause != cause).map(|(_, seconds)| seconds).sum::<f64>();
    if time.cpu >= time.blocked - others {
        return (Cause::Cpu, Wait::default());
    }
    let (syscall, resource) =
        heaviest(of_cause.map(|(wait, seconds)| ((&wait.syscall, &wait.resource), seconds)))
            .unzip();
    (
        cause,
        Wait { cause, syscall: syscall.cloned().flatten(), resource: resource.cloned().flatten() },
    )
}

/// The key whose weights add up to most.
fn heaviest<K: Ord>(weighted: impl Iterator<Item = (K, f64)>) -> Option<K> {
    let mut totals = BTreeMap::new();
    weighted.for_each(|(key, weight)| *totals.entry(key).or_insert(0.0) += weight);
    totals.into_iter().max_by(|a, b| f64::total_cmp(&a.1, &b.1)).map(|(key, _)| key)
}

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

#[cfg(test)]
mod tests {
    use super::*;

    fn cause_of([cpu, blocked, run_queue, paused]: [f64; 4], is_dispatch: bool) -> Cause {
        cause(TimeSplit { cpu, blocked, run_queue, paused }, is_dispatch.then_some(&[]), 10.0).0
    }

    #[test]
    fn code_is_blamed_only_if_it_would_have_stalled_on_a_free_machine() {
        assert_eq!(cause_of([3.0, 0.0, 40.0, 0.0], true), Cause::Starved);
        assert_eq!(cause_of([5.0, 0.0, 5.5, 0.0], true), Cause::Starved);
        assert_eq!(cause_of([30.0, 0.0, 90.0, 0.0], true), Cause::Cpu);
        assert_eq!(cause_of([1.0, 30.0, 0.0, 0.0], true), Cause::Wait);
        assert_eq!(cause_of([30.0, 0.0, 0.0, 2000.0], true), Cause::Paused);
    }

    #[test]
    fn computing_wins_over_waits_of_two_kinds_that_are_each_shorter() {
        let sample = |(cause, seconds)| Sample {
            stack: Arc::default(),
            wait: Some(Wait { cause, ..Wait::default() }),
            seconds,
        };
        let samples = [(Cause::Sleep, 40.0), (Cause::Lock, 30.0)].map(sample);
        let with_cpu = |cpu| {
            cause(TimeSplit { cpu, blocked: 70.0, ..TimeSplit::default() }, Some(&samples), 10.0).0
        };
        assert_eq!([with_cpu(60.0), with_cpu(30.0)], [Cause::Cpu, Cause::Sleep]);
    }

    #[test]
    fn so_is_the_load() {
        assert_eq!(cause_of([900.0, 0.0, 3000.0, 0.0], false), Cause::Overload);
        assert_eq!(cause_of([4.0, 0.0, 80.0, 0.0], false), Cause::Starved);
    }
}

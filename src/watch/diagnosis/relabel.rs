//! Chooses a cause from the named stacks alone, so that a saved stall can have it chosen again.

use super::advice::called;
use super::{calls, heaviest};
use crate::record::{Cause, Stack, Stall, TimeSplit};

/// Corrects the cause of a saved stall whose frames have just been named.
pub fn correct_cause(stall: &mut Stall) {
    if !stall.cause.blames_code() || !relabel(&mut stall.stacks) {
        return;
    }
    let was_wait_seen = stall.cause != Cause::Wait || stall.syscall.is_some();
    let cause = choose_by_stacks(stall.time, &stall.stacks, was_wait_seen);
    // A record keeps only its heaviest stacks, so the time that they lack need not be computing.
    if cause != Cause::Cpu && cause != stall.cause {
        (stall.cause, stall.resource) = (cause, None);
    }
}

/// Corrects each stack's cause by the table of known calls. Returns whether any stack's cause changed.
pub fn relabel(stacks: &mut [Stack]) -> bool {
    let mut is_changed = false;
    for stack in stacks {
        let cause = calls::cause_in(called(stack), stack.cause);
        is_changed |= std::mem::replace(&mut stack.cause, cause) != cause;
    }
    is_changed
}

pub fn choose_by_stacks(time: TimeSplit, stacks: &[Stack], was_wait_seen: bool) -> Cause {
    let unseen = (!was_wait_seen).then_some((Cause::Wait, time.blocked));
    choose(time, stacks.iter().map(|stack| (stack.cause, stack.seconds)).chain(unseen))
}

/// `cpu`, or the kind of wait that took longest. `parts` are the samples' causes and times.
pub fn choose(time: TimeSplit, parts: impl Iterator<Item = (Cause, f64)> + Clone) -> Cause {
    let waits = parts.filter(|part| part.0 != Cause::Cpu);
    let cause = heaviest(waits.clone()).unwrap_or(Cause::Wait);
    // What the waits have beyond the blocked time was spent running, in a call such as `statx`.
    let running = (waits.clone().map(|it| it.1).sum::<f64>() - time.blocked).max(0.0);
    // CPU time is compared with the heaviest kind of wait alone, and not with all waits together.
    let others: f64 = waits.filter(|it| it.0 != cause).map(|it| it.1).sum();
    let in_cause = time.blocked + running - others;
    // Such calls count double, so a third of the time is enough. A loop of them also computes
    // between them, and at a half its cause would turn on a few samples.
    if time.cpu - running >= in_cause + running.min(in_cause) { Cause::Cpu } else { cause }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::watch::diagnosis::advice::tests::stack;

    /// The cause of a stall that spent these times in these calls, given what their samples saw.
    fn corrected(seen: Cause, calls: &[(Cause, f64, &str)]) -> Cause {
        let mut stall = Stall { cause: seen, ..Stall::default() };
        for &(cause, seconds, call) in calls {
            stall.stacks.push(stack(cause, seconds, &["app::a", call]));
            *if cause == Cause::Cpu { &mut stall.time.cpu } else { &mut stall.time.blocked } +=
                seconds;
        }
        correct_cause(&mut stall);
        stall.cause
    }

    #[test]
    fn a_third_of_the_time_in_file_calls_makes_computing_file_io() {
        for (in_files, cause) in [(3.0, Cause::Cpu), (4.0, Cause::File)] {
            let calls = [(Cause::Cpu, in_files, "statx"), (Cause::Cpu, 10.0 - in_files, "acme::f")];
            assert_eq!(corrected(Cause::Cpu, &calls), cause);
        }
    }

    #[test]
    fn a_spawn_is_one_cause_whether_it_computes_or_waits() {
        let spawn = "std::process::Command::spawn";
        let calls =
            [(Cause::Cpu, 3.0, spawn), (Cause::Network, 3.0, spawn), (Cause::Sleep, 5.0, "f")];
        assert_eq!(corrected(Cause::Sleep, &calls), Cause::Process);
    }

    #[test]
    fn a_stray_sample_neither_blames_code_for_the_machine_nor_names_a_wait_that_was_not_seen() {
        assert_eq!(corrected(Cause::Starved, &[(Cause::Cpu, 1.0, "statx")]), Cause::Starved);
        let time = TimeSplit { cpu: 1.0, blocked: 50.0, ..TimeSplit::default() };
        assert_eq!(choose_by_stacks(time, &[stack(Cause::File, 1.0, &[])], false), Cause::Wait);
    }
}

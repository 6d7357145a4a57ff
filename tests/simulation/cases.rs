//! One scripted case for each rule of the watch. Each case that blames nobody has a guilty twin.

use super::Step::*;
use super::{Outcome, Simulation, Step};
use crate::record::{Cause, Stall};

pub fn run(script: impl Into<Vec<Step>>) -> Outcome {
    Simulation::of(script).run()
}

pub fn run_foreign(script: impl Into<Vec<Step>>) -> Outcome {
    Simulation { is_foreign: true, ..Simulation::of(script) }.run()
}

fn ms(seconds: f64) -> i64 {
    (seconds * 1e3).round() as i64
}

/// Each stall's cause and milliseconds.
pub fn summary(outcome: &Outcome) -> Vec<(Cause, i64)> {
    outcome.stalls().iter().map(|stall| (stall.cause, ms(stall.duration_seconds))).collect()
}

fn split(stall: &Stall) -> [i64; 4] {
    [stall.time.cpu, stall.time.blocked, stall.time.run_queue, stall.time.paused].map(ms)
}

/// The first loop's busy milliseconds, and those in which its lag was above 25 ms.
pub fn busy_and_late(outcome: &Outcome) -> [i64; 2] {
    outcome.watch.loops();
    let totals = outcome.watch.loop_totals()[0].1;
    [ms(totals.busy_seconds()), ms(totals.lag_buckets()[9..].iter().sum())]
}

#[test]
fn a_stall_is_split_exactly_and_has_a_stack_before_it_passes_the_threshold() {
    let outcome = run([Handler(1), Compute(20.0), Sleep(80.0), Compute(0.1)]);
    let [stall] = outcome.stalls()[..] else { panic!("{:?}", outcome.stalls()) };
    assert_eq!((stall.cause, split(stall)), (Cause::Sleep, [20, 80, 0, 0]));
    assert_eq!(
        (stall.syscall.as_deref(), stall.first_stack_seconds.map(ms)),
        (Some("clock_nanosleep"), Some(6))
    );
}

#[test]
fn a_dispatch_is_a_stall_only_past_the_threshold() {
    let outcome =
        run([Handler(1), Compute(9.9), Idle(1.0), Handler(2), Compute(10.1), Idle(500.0)]);
    assert_eq!(
        Vec::from_iter(outcome.stalls().iter().map(|it| it.handler.as_deref())),
        [Some("2")]
    );
}

#[test]
fn a_stall_has_the_name_that_it_was_seen_under_or_else_the_inner_one() {
    let name = |steps: &[Step]| {
        let outcome = run([&[Handler(1)], steps, &[Idle(1.0)]].concat());
        let [stall] = outcome.stalls()[..] else { panic!("{:?}", outcome.stalls()) };
        stall.handler.clone().unwrap().to_string()
    };
    assert_eq!(name(&[Enter(2), Sleep(50.0), LeaveTo(1)]), "2");
    assert_eq!(name(&[Sleep(50.0), Enter(2), LeaveTo(1)]), "1");
    assert_eq!(name(&[Enter(2), LeaveTo(1), Sleep(50.0)]), "1");
    // The watchdog sees little or nothing of a throttled thread.
    assert_eq!(name(&[Sleep(8.0), Throttled(90.0), Enter(2), LeaveTo(1)]), "1");
    assert_eq!(name(&[Enter(2), Throttled(90.0), LeaveTo(1)]), "2");
    let (first, second) =
        ([Enter(2), Sleep(8.0), LeaveTo(1)], [Enter(3), Throttled(90.0), LeaveTo(1)]);
    assert_eq!(name(&[first, second].concat()), "3");
    assert_eq!(name(&[[Enter(3), Sleep(90.0), LeaveTo(1)], first].concat()), "3");
}

#[test]
fn a_hang_is_one_stall_that_is_reported_at_the_threshold_and_as_it_grows() {
    let outcome = run([Handler(1), Sleep(60_000.0)]);
    let lengths = Vec::from_iter(outcome.told.updates.iter().map(|it| ms(it.duration_seconds)));
    assert_eq!(
        (lengths[0], outcome.counted(), summary(&outcome)),
        (10, 1, vec![(Cause::Sleep, 60_000)])
    );
    assert!(lengths.windows(2).all(|pair| pair[1] - pair[0] <= 251), "{lengths:?}");
    assert_eq!(ms(outcome.watch.stall_seconds(Cause::Sleep)), 60_000);
}

#[test]
fn a_sleep_on_a_saturated_loop_is_blocked_from_its_start_wherever_it_falls_between_visits() {
    for tenths in 0..50 {
        let before = [Handler(1), Compute(0.1)].repeat(tenths + 30);
        let outcome =
            run([&before[..], &[Handler(2), Sleep(11.0), Handler(1), Compute(1.0)]].concat());
        assert_eq!(Vec::from_iter(outcome.stalls().into_iter().map(split)), [[0, 11, 0, 0]]);
    }
}

#[test]
fn the_machine_is_at_fault_only_if_the_handler_would_have_been_quick_without_it() {
    for (lost, cause, resource) in [
        (Preempted(40.0), Cause::Starved, None),
        (Stolen(40.0), Cause::Starved, None),
        (Throttled(90.0), Cause::Starved, Some("cgroup CPU quota")),
    ] {
        let outcome = run([Idle(5.0), Handler(1), Compute(2.0), lost, Compute(1.0)]);
        let innocent = outcome.stalls()[0];
        assert_eq!((innocent.cause, innocent.resource.as_deref()), (cause, resource), "{lost:?}");
        assert!(innocent.stacks.is_empty() && split(innocent)[..2] == [3, 0], "{innocent:?}");
        assert_eq!(
            run([Handler(1), Compute(2.0), lost, Compute(12.0)]).stalls()[0].cause,
            Cause::Cpu
        );
    }
}

#[test]
fn a_wait_for_a_cpu_after_the_stall_is_told_from_one_inside_it_by_a_watchdog_that_saw_neither() {
    let after = [
        Handler(1),
        Sleep(30.0),
        Handler(2),
        Compute(1.0),
        Preempted(5.0),
        Idle(1.0),
        Preempted(50.0),
    ];
    let inside = [Handler(1), Sleep(6.0), Preempted(24.0), Handler(2), Compute(1.0), Idle(55.0)];
    for (script, cause) in [(&after[..], Cause::Sleep), (&inside, Cause::Starved)] {
        // It sees the sleep once, and is then held up.
        let mut lateness = [0.0, 0.0, 90.0].into_iter();
        let lateness = Box::new(move || lateness.next().unwrap_or(0.0));
        assert_eq!(
            summary(&Simulation { lateness, ..Simulation::of(script) }.run()),
            [(cause, 30)]
        );
    }
}

#[test]
fn a_stop_is_a_pause_and_a_sleep_as_long_is_not() {
    for (step, cause) in [(Stopped(2_000.0), Cause::Paused), (Sleep(2_000.0), Cause::Sleep)] {
        assert_eq!(summary(&run([Handler(1), Compute(1.0), step, Compute(1.0)])), [(cause, 2_002)]);
    }
}

#[test]
fn a_sleep_that_the_kernel_reports_as_a_wait_for_a_cpu_is_still_a_sleep() {
    assert_eq!(summary(&run([Handler(1), MisreportedSleep(50.0)])), [(Cause::Sleep, 50)]);
}

#[test]
fn a_short_sleep_whose_timer_is_late_is_the_machines_fault_unless_it_is_one_of_many() {
    for (sleeps, cause) in [
        (vec![TimedSleep(1, 30.0)], Cause::Starved),
        (vec![TimedSleep(30, 30.0)], Cause::Sleep),
        ([TimedSleep(1, 1.0), Compute(0.01)].repeat(30), Cause::Sleep),
    ] {
        let named = run([&[Handler(1)], &sleeps[..]].concat());
        for outcome in [named, run_foreign([&[Unnamed], &sleeps[..]].concat())] {
            assert_eq!(summary(&outcome), [(cause, 30)]);
        }
    }
}

#[test]
fn many_short_handlers_are_one_overload_unless_the_loop_rests_between_them() {
    let (few, most) = ([Handler(1), Compute(0.5)], [Handler(2), Compute(0.5)]);
    let outcome = run([few, most, most, most].concat().repeat(500));
    let shares = outcome.stalls()[0].contributors.iter().map(|it| (&*it.handler, ms(it.seconds)));
    assert_eq!(
        (summary(&outcome), Vec::from_iter(shares)),
        (vec![(Cause::Overload, 1_000)], vec![("2", 750), ("1", 250)])
    );
    assert_eq!(summary(&run([&few[..], &most, &[Idle(0.1)]].concat().repeat(500))), []);
}

#[test]
fn expected_blocking_is_recorded_and_has_lag_but_is_not_counted_or_told() {
    for (begin, count) in [(Expected, 0), (Handler(1), 1)] {
        let outcome = run([begin, Sleep(100.0)]);
        assert_eq!((outcome.counted(), outcome.stalls().len() as u64), (count, count));
        assert_eq!((outcome.watch.report().stalls.len(), busy_and_late(&outcome)), (1, [100, 75]));
    }
}

#[test]
fn an_unnamed_turn_is_proved_by_one_long_call_and_otherwise_only_suspected() {
    let short_sleeps = [Sleep(1.0), Compute(0.01)].repeat(50);
    for (work, cause, suspected) in [
        (vec![Sleep(50.0)], Cause::Sleep, false),
        (vec![Idle(20.0), Unnamed, Compute(0.1), Sleep(12.0)], Cause::Sleep, false),
        (vec![Compute(50.0)], Cause::Cpu, true),
        (short_sleeps, Cause::Sleep, true),
    ] {
        let outcome = run_foreign([vec![Unnamed], work].concat());
        assert_eq!((outcome.stalls()[0].cause, outcome.counted()), (cause, 1));
        assert!(outcome.told.updates.iter().all(|it| it.suspected == suspected), "{cause}");
    }
}

#[test]
fn a_saturated_worker_has_no_stall_and_no_lag_until_one_turn_is_long() {
    let turns = [Compute(1.0), Turn].repeat(500);
    let healthy = run_foreign([&[Unnamed], &turns[..]].concat());
    assert_eq!((summary(&healthy), busy_and_late(&healthy)), (vec![], [500, 0]));
    // The turn is timed from the first visit in it, and up to the last unless the thread ends it.
    for (after, least) in [(turns.clone(), 88), (vec![], 95)] {
        let stalled =
            run_foreign([&[Unnamed], &turns[..], &[Sleep(100.0), Compute(0.01)], &after].concat());
        let [(Cause::Sleep, length)] = summary(&stalled)[..] else {
            panic!("{:?}", summary(&stalled))
        };
        let [busy, late] = busy_and_late(&stalled);
        assert!((least..=100).contains(&length) && (69..=82).contains(&late), "{length}, {late}");
        assert_eq!(busy, 600 + after.len() as i64 / 2);
    }
}

#[test]
fn a_worker_that_parks_without_saying_so_is_idle() {
    for (step, stalls, busy) in [(Parked(1_000.0), 0, 0..=6), (Sleep(1_000.0), 1, 1_001..=1_001)] {
        let outcome = run_foreign([Unnamed, Compute(1.0), step, Unnamed]);
        assert!(
            outcome.counted() == stalls && busy.contains(&busy_and_late(&outcome)[0]),
            "{step:?}"
        );
    }
}

#[test]
fn a_named_poll_on_a_worker_is_timed_exactly_even_if_the_watchdog_misses_it() {
    let script = [Unnamed, Turn, Handler(1), Sleep(100.0), Unnamed, Compute(1.0)];
    for lateness in [0.0, 500.0] {
        let lateness = Box::new(move || lateness);
        let outcome = Simulation { is_foreign: true, lateness, ..Simulation::of(script) }.run();
        assert_eq!(
            (summary(&outcome)[0].1, outcome.counted(), busy_and_late(&outcome)),
            (100, 1, [101, 75])
        );
    }
}

#[test]
fn work_that_was_handed_over_is_no_stall_and_has_no_lag() {
    // In the first, another thread goes on with the turns. In the second, only the stack tells.
    let elsewhere = [Sleep(2.0), Turn].repeat(150);
    for (work, stalls, late) in
        [(elsewhere, 0, 0), (vec![HandOver, Sleep(300.0)], 0, 0), (vec![Sleep(300.0)], 1, 275)]
    {
        let outcome = run_foreign([&[Unnamed, Handler(1)], &work[..], &[Unnamed]].concat());
        assert_eq!(
            (outcome.counted(), busy_and_late(&outcome)[1]),
            (stalls, late),
            "{:?}",
            work[0]
        );
        assert_eq!(outcome.watch.report().stalls.len() as u64, stalls);
    }
}

#[test]
fn a_stall_that_is_later_ruled_out_is_ended_once() {
    let outcome = run_foreign([Unnamed, Sleep(100.0), HandOver, Sleep(5_000.0)]);
    let [(Cause::Sleep, length)] = summary(&outcome)[..] else { panic!("{:?}", summary(&outcome)) };
    assert!(
        length <= 100 && outcome.counted() == 1 && busy_and_late(&outcome)[0] < 200,
        "{length}"
    );
}

//! Cases in which work waits for an idle thread, or in which the watchdog sleeps or is held up.

use std::sync::Arc;

use super::Step::*;
use super::cases::{busy_and_late, run, run_foreign, summary};
use super::thread::millis;
use super::{Simulation, Step, THRESHOLD};
use crate::heartbeat::{Activity, Heartbeat, HeartbeatWriter, Role, WatchGroup};
use crate::record::Cause;
use crate::sys::clock::{Stamp, VIRTUAL_TIME};
use crate::sys::usage::Usage;

const REQUEST: [Step; 3] = [Handler(1), Compute(1.0), Idle(100.0)];
const UNNAMED_REQUEST: [Step; 2] = [Compute(1.0), Parked(100.0)];

#[test]
fn a_healthy_loop_never_wakes_the_watchdog_unless_it_has_no_timer() {
    for pause in [0.0, 0.05, 1.0, 4.0, 100.0] {
        let script = [Handler(1), Compute(0.05), Idle(pause)].repeat(2_000);
        let timed = Simulation::of(script.clone()).run();
        let polled = Simulation { has_timers: false, ..Simulation::of(script) }.run();
        assert!(timed.rounds <= 1 && polled.rounds >= 19, "{pause}: {}", timed.rounds);
    }
}

#[test]
fn a_loop_disarms_its_timer_only_before_a_long_idle_spell() {
    let disarms = |busy: f64, idle: f64| {
        let pass = |time| VIRTUAL_TIME.set(Some(Stamp::now() + millis(time).into()));
        VIRTUAL_TIME.set(Some(Stamp(1)));
        let group = WatchGroup::new(millis(THRESHOLD));
        let heartbeat = Arc::new(Heartbeat::new(Role::Loop(0), group));
        let clocks = |last: &Usage| Usage { at: Stamp::now(), ..*last };
        let writer = HeartbeatWriter::with_clocks(heartbeat.clone(), Box::new(clocks));
        pass(1_000.0);
        let is_disarmed_after_a_turn = |_: &u32| {
            writer.wake(Activity::LOOP);
            pass(busy);
            writer.idle();
            let is_disarmed = heartbeat.timer.as_ref().unwrap().due_after(Stamp::now()).is_none();
            pass(idle);
            is_disarmed
        };
        (0..100).filter(is_disarmed_after_a_turn).count()
    };
    // The first few turns cannot know that they begin a burst.
    assert_eq!(disarms(0.02, 0.02), 4);
    assert_eq!(disarms(2.0, 0.05), 1);
    assert_eq!(disarms(0.02, 10.0), 100);
}

#[test]
fn a_foreign_worker_is_polled_only_while_it_runs_no_code_of_ours() {
    let rounds = |poll: &[Step]| run_foreign([&[Unnamed], &poll.repeat(1_000)[..]].concat()).rounds;
    assert!(rounds(&[Handler(1), Compute(1.0), Unnamed, Turn]) <= 1);
    assert!(rounds(&[Compute(1.0), Turn]) >= 195);
}

#[test]
fn the_first_stack_is_never_later_than_half_the_threshold_wherever_the_timer_stands() {
    for (tenths, pause) in (0..50).flat_map(|tenths| [0.0, 0.05, 3.0, 50.0].map(|it| (tenths, it)))
    {
        let before = [Handler(1), Compute(0.1), Idle(pause)].repeat(tenths);
        let outcome = run([&before[..], &[Handler(2), Sleep(30.0)]].concat());
        let first = outcome.stalls()[0].first_stack_seconds.unwrap();
        assert!((0.005..0.0051).contains(&first), "{tenths}, {pause}: {first}");
    }
}

#[test]
fn work_that_waits_for_an_idle_loop_to_get_a_cpu_is_lag_and_past_the_threshold_a_stall() {
    for (wait, stalls, lag) in [
        (Throttled(80.0), vec![(Cause::Starved, 80)], [82, 55]),
        (Preempted(80.0), vec![(Cause::Starved, 80)], [82, 55]),
        (Preempted(8.0), vec![], [10, 0]),
        (Idle(80.0), vec![], [2, 0]),
    ] {
        let outcome = run([&REQUEST[..], &[wait], &REQUEST].concat());
        assert_eq!((summary(&outcome), busy_and_late(&outcome)), (stalls, lag), "{wait:?}");
        let is_quota = outcome.stalls().iter().any(|stall| stall.resource.is_some());
        assert_eq!(is_quota, matches!(wait, Throttled(_)));
    }
}

#[test]
fn a_worker_with_no_hooks_has_the_same_stall_whether_it_was_parked_or_between_turns() {
    let turns = [Compute(1.0), Turn].repeat(20);
    for (around, wait) in [
        (&UNNAMED_REQUEST[..], Throttled(80.0)),
        (&UNNAMED_REQUEST, Preempted(80.0)),
        (&turns, Throttled(80.0)),
    ] {
        let script =
            |wait: &[Step]| [&[Unnamed], around, wait, &[Compute(0.01), Turn], around].concat();
        let outcome = run_foreign(script(&[wait]));
        let [(Cause::Starved, length)] = summary(&outcome)[..] else {
            panic!("{:?}", summary(&outcome))
        };
        let late = busy_and_late(&outcome)[1];
        assert!((79..=80).contains(&length) && (54..=61).contains(&late), "{length}, {late}");
        assert_eq!(summary(&run_foreign(script(&[]))), []);
    }
}

#[test]
fn a_wait_in_a_turn_that_looks_short_is_found_whichever_thread_runs_first_after_it() {
    let (turns, rests) =
        ([Compute(1.0), Turn].repeat(7), [Unnamed, Compute(0.1), Idle(0.1)].repeat(30));
    // In the first, the watchdog looks before the wait is reported. In the second, hooks mark the rests.
    for script in [
        [&[Unnamed], &turns[..], &[Throttled(80.0), Preempted(0.5)], &turns].concat(),
        [&rests[..], &[Unnamed, Compute(0.1), Throttled(80.0), Turn], &rests].concat(),
    ] {
        let found = summary(&run_foreign(script));
        assert!(matches!(found[..], [(Cause::Starved, 72..=81)]), "{found:?}");
    }
}

#[test]
fn a_workers_wait_for_a_cpu_is_busy_time_only_once() {
    for seed in 0..100 {
        let (mut random, mut script, mut all) = (fastrand::Rng::with_seed(seed), vec![Unnamed], 0);
        for _ in 0..5 {
            // Hooks mark these rests, and let the watchdog sleep through them.
            let rests = if seed % 2 == 0 { 0 } else { 10 };
            script.extend([Compute(0.1), Idle(1.0), Unnamed].repeat(rests));
            let (turns, wait) = (random.usize(1..8), random.i64(1..30));
            script.extend([Compute(1.0), Turn].repeat(turns));
            script.push([Preempted, Throttled][random.usize(..2)](wait as f64));
            all += (rests / 10 + turns) as i64 + wait;
        }
        script.extend([Compute(0.01), Parked(50.0)]);
        // A very late watchdog cannot tell when a rest began.
        let most = [0.0, 3.0, 20.0][random.usize(..if seed % 2 == 0 { 3 } else { 2 })];
        let lateness = Box::new(move || random.f64() * most);
        let outcome = Simulation { is_foreign: true, lateness, ..Simulation::of(script) }.run();
        let busy = busy_and_late(&outcome)[0];
        // The end is seen at the next poll, which is less than a threshold away.
        assert!(busy <= all + (THRESHOLD + most) as i64, "seed {seed}: {busy} of {all}");
    }
}

#[test]
fn short_waits_of_a_thread_that_wakes_for_nothing_do_not_add_up_to_a_stall() {
    for (last, stalls) in [(1.0, 0), (80.0, 1)] {
        let idle = [Idle(10.0), Preempted(1.0)].repeat(15);
        let script = [&idle[..], &[Idle(10.0), Preempted(last)], &REQUEST].concat();
        assert_eq!(run(script).counted(), stalls);
    }
}

#[test]
fn a_long_sleep_that_the_kernel_reports_as_a_wait_for_a_cpu_is_still_idleness() {
    let script = |idle| [Handler(1), Compute(1.0), Idle(idle), Preempted(60_000.0), Handler(1)];
    assert_eq!(summary(&run(script(0.001))), []);
    assert_eq!(summary(&run(script(100.0))), [(Cause::Starved, 60_000)]);
}

#[test]
fn a_stop_of_an_idle_loop_is_a_stall_only_if_work_was_waiting_after_it() {
    for (after, stalls, late) in [(0.1, vec![(Cause::Paused, 1_500)], 1_475), (500.0, vec![], 0)] {
        let own = run([&REQUEST[..], &[Stopped(1_500.0), Idle(after)], &REQUEST].concat());
        let stop = [Stopped(1_500.0), Parked(after)];
        let foreign =
            run_foreign([&[Unnamed], &UNNAMED_REQUEST[..], &stop, &UNNAMED_REQUEST].concat());
        for outcome in [own, foreign] {
            assert_eq!((summary(&outcome), busy_and_late(&outcome)[1]), (stalls.clone(), late));
        }
    }
}

#[test]
fn a_watchdog_that_is_held_up_throughout_times_a_stall_and_guesses_no_cause() {
    for (is_foreign, begin, least) in [(false, Handler(1), 6_000), (true, Turn, 5_980)] {
        let first = if is_foreign { Unnamed } else { Handler(2) };
        let script =
            [first, Compute(3.0), begin, Sleep(6_000.0), Turn, Compute(0.1), Turn, Compute(3.0)];
        let outcome =
            Simulation { is_foreign, held_up: 0.5..7_000.0, ..Simulation::of(script) }.run();
        let [(Cause::Wait, length)] = summary(&outcome)[..] else {
            panic!("{:?}", summary(&outcome))
        };
        let note = outcome.stalls()[0].note.as_deref().unwrap();
        assert!((least..=6_003).contains(&length) && note.contains("was late"), "{length}: {note}");
    }
}

#[test]
fn a_turn_that_is_first_seen_late_is_dated_by_its_cpu_time() {
    let mut lateness = [0.0, 0.0, 0.0, 40.0].into_iter();
    let lateness = Box::new(move || lateness.next().unwrap_or(0.0));
    let script = [Unnamed, Parked(17.0), Compute(60.0), Parked(50.0)];
    let outcome = Simulation { is_foreign: true, lateness, ..Simulation::of(script) }.run();
    let [(Cause::Cpu, 56..=60)] = summary(&outcome)[..] else { panic!("{:?}", summary(&outcome)) };
}

#[test]
fn work_that_waits_behind_several_long_polls_of_one_turn_has_the_lag_of_them_all() {
    for (between, late) in [(Compute(0.01), 35), (Turn, 0)] {
        let polls = [Handler(1), Sleep(20.0), Unnamed, between].repeat(3);
        let outcome = run_foreign([&[Unnamed], &polls[..]].concat());
        assert_eq!((outcome.counted(), busy_and_late(&outcome)[1]), (3, late), "{between:?}");
    }
}

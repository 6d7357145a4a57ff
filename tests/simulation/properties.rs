//! What must hold of any script, however late the watchdog is. A failure names its seed.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::Step::*;
use super::{Outcome, Simulation, Step, THRESHOLD};
use crate::record::Cause;

const SEEDS: u64 = 150;

/// What one handler really did, in milliseconds.
#[derive(Clone, Copy, Debug, Default)]
struct Truth {
    own: f64,
    wall: f64,
}

/// A script of `count` handlers, numbered from `first`, and the truth about each.
fn random_script(random: &mut Rng, first: u64, count: u64) -> (Vec<Step>, Vec<Truth>) {
    let (mut script, mut truths) = (Vec::new(), Vec::new());
    for number in first..first + count {
        let (mut truth, own_scale) = (Truth::default(), [0.3, 1.5, 15.0][random.usize(..3)]);
        script.extend([Handler(number), Compute(0.01)]);
        for _ in 0..random.usize(1..4) {
            let (own, lost) = (0.01 + random.f64() * own_scale, random.f64().powi(3) * 40.0);
            let lost = if random.bool() { lost + 0.01 } else { 0.0 };
            script.push(if random.bool() { Compute(own) } else { Sleep(own) });
            script.extend(
                [Preempted(lost)].into_iter().filter(|_| lost > 0.0).chain([Compute(0.01)]),
            );
            truth = Truth { own: truth.own + own + 0.01, wall: truth.wall + own + lost + 0.01 };
        }
        // A loop that finds work at once is idle for no time, and does not block.
        script.extend([Idle(0.0), Idle(0.01 + random.f64() * 20.0)].get(random.usize(..4)));
        truths.push(Truth { own: truth.own + 0.01, wall: truth.wall + 0.01 });
    }
    (script, truths)
}

/// Three loops under a watchdog that is on time, or late by up to several hundred milliseconds.
fn random_simulation(seed: u64, handlers_a_loop: u64) -> (Simulation, Vec<Truth>) {
    let mut random = Rng::with_seed(seed);
    let script = |index| random_script(&mut random, index * handlers_a_loop, handlers_a_loop);
    let (scripts, truths): (_, Vec<_>) = (0..3).map(script).unzip();
    let most_late = [0.0, 3.0, 30.0, 400.0][seed as usize % 4];
    let lateness = Box::new(move || random.f64().powi(2) * most_late);
    (
        Simulation {
            scripts,
            lateness,
            is_foreign: seed.is_multiple_of(3),
            has_timers: !seed.is_multiple_of(5),
            ..Simulation::of([])
        },
        truths.concat(),
    )
}

fn for_each_seed(mut check: impl FnMut(u64, &Outcome, &[Truth])) {
    for seed in 0..SEEDS {
        let (simulation, truths) = random_simulation(seed, 40);
        check(seed, &simulation.run(), &truths);
    }
}

fn handler_number(handler: &Option<String>) -> Option<usize> {
    Some(handler.as_ref()?.parse().unwrap())
}

/// The numbers of the handlers that held their loop for longer than the threshold.
fn overruns(truths: &[Truth]) -> Vec<usize> {
    (0..truths.len()).filter(|&number| truths[number].wall > THRESHOLD).collect()
}

#[test]
fn the_parts_of_every_split_add_up_and_the_totals_equal_the_records() {
    for_each_seed(|seed, outcome, _| {
        for stall in &outcome.told.updates {
            let parts =
                [stall.time.cpu, stall.time.blocked, stall.time.run_queue, stall.time.paused];
            let error = parts.iter().sum::<f64>() - stall.duration_seconds;
            assert!(
                error.abs() < 1e-9 && parts.iter().all(|&it| it > -1e-9),
                "seed {seed}: {stall:?}"
            );
        }
        let recorded: f64 = outcome.stalls().iter().map(|stall| stall.duration_seconds).sum();
        let by_cause: f64 = Cause::ALL.map(|it| outcome.watch.stall_seconds(it)).iter().sum();
        let by_stack: f64 = outcome.watch.profile().values().sum();
        assert!(
            recorded > 0.0 && (by_cause - recorded).abs() + (by_stack - recorded).abs() < 1e-6,
            "seed {seed}"
        );
    });
}

#[test]
fn each_stall_is_counted_once_with_its_true_length() {
    for_each_seed(|seed, outcome, truths| {
        let (stalls, mut numbers) = (outcome.stalls(), Vec::new());
        for stall in &stalls {
            let Some(number) = handler_number(&stall.handler) else { continue };
            assert!(
                (stall.duration_seconds * 1e3 - truths[number].wall).abs() < 0.01,
                "seed {seed}"
            );
            numbers.push(number);
        }
        numbers.sort_unstable();
        let ids = BTreeSet::from_iter(outcome.told.updates.iter().map(|stall| stall.id));
        assert_eq!(numbers, overruns(truths), "seed {seed}");
        assert_eq!([ids.len(), stalls.len()], [outcome.counted() as usize; 2], "seed {seed}");
    });
}

#[test]
fn a_stall_that_finds_no_room_in_the_ring_or_the_queue_is_still_counted_once() {
    for seed in 0..SEEDS / 5 {
        let (mut random, mut for_analyst) = (Rng::with_seed(seed), Rng::with_seed(!seed));
        let nap = |number| [Handler(number), Sleep(11.0 + random.f64() * 80.0), Idle(0.1)];
        let outcome = Simulation {
            scripts: vec![(0..400).flat_map(nap).collect()],
            lateness: Box::new(move || if random.u16(..600) == 0 { 9_000.0 } else { 0.0 }),
            analyst_runs: Box::new(move || for_analyst.u8(..100) == 0),
            queue_size: 4,
            ..Simulation::of([])
        }
        .run();
        let (told, lost) = (outcome.stalls().len() as u64, outcome.told.lost);
        assert_eq!((outcome.counted(), told + lost, lost > 0), (400, 400, true), "seed {seed}");
        assert!(outcome.watch.report().stalls.iter().all(|stall| !stall.ongoing), "seed {seed}");
    }
}

#[test]
fn a_handler_well_under_the_threshold_is_never_blamed_however_late_the_watchdog_is() {
    let mut innocent = 0;
    for_each_seed(|seed, outcome, truths| {
        for stall in &outcome.told.updates {
            let Some(truth) = handler_number(&stall.handler).map(|number| truths[number]) else {
                continue;
            };
            let is_innocent = truth.own < THRESHOLD / 2.0;
            assert!(
                !(is_innocent && stall.cause.blames_code()),
                "seed {seed}: {truth:?}, {stall:?}"
            );
            innocent += u32::from(is_innocent);
        }
    });
    assert!(innocent > 1_000, "the scripts starved only {innocent} handlers");
}

#[test]
fn a_handler_over_the_threshold_is_always_blamed_by_a_watchdog_that_is_on_time() {
    for_each_seed(|seed, outcome, truths| {
        for stall in outcome.stalls().into_iter().filter(|_| seed.is_multiple_of(4)) {
            let Some(truth) = handler_number(&stall.handler).map(|number| truths[number]) else {
                continue;
            };
            let is_blamed = stall.cause.blames_code() && !stall.stacks.is_empty();
            assert!(is_blamed || truth.own < THRESHOLD * 1.5, "seed {seed}: {truth:?}, {stall:?}");
        }
    });
}

#[test]
fn a_handler_over_the_threshold_is_never_let_off_as_starved_however_late_the_watchdog_is() {
    for_each_seed(|seed, outcome, truths| {
        for stall in outcome.stalls() {
            let Some(truth) = handler_number(&stall.handler).map(|number| truths[number]) else {
                continue;
            };
            let is_guilty = truth.own > THRESHOLD * 1.05;
            assert!(!is_guilty || stall.cause.blames_code(), "seed {seed}: {truth:?}, {stall:?}");
        }
    });
}

#[test]
fn a_stack_is_never_given_to_another_dispatch_than_the_one_that_it_was_taken_in() {
    let mut stacks = 0;
    for_each_seed(|seed, outcome, _| {
        for stall in &outcome.told.updates {
            for stack in &stall.stacks {
                assert_eq!(
                    Some(stack.frames[0].offset as usize),
                    handler_number(&stall.handler),
                    "seed {seed}"
                );
                stacks += 1;
            }
        }
    });
    assert!(stacks > 1_000, "only {stacks} stacks were taken");
}

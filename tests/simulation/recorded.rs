//! Replays readings from a real machine that was short of CPU, through the tracker alone.

use std::time::Duration;

use super::{THRESHOLD, millis};
use crate::heartbeat::{Activity, Beat, StallInterval, StallKind};
use crate::sys::clock::{Stamp, Ticks};
use crate::sys::procfs::Schedstat;
use crate::watch::detector::{Findings, Reading, RunStatus, State};
use crate::watch::diagnosis::cause_of;
use crate::watch::episode::{Limits, Observation, Output, Tracker, Update};
use crate::watch::sampler::{Absences, Stacks};

fn micros(word: &str) -> Duration {
    Duration::from_micros(word.parse().unwrap())
}

fn stamp(word: &str) -> Stamp {
    Stamp(1 << 30) + micros(word).into()
}

fn parse_reading(line: &str) -> Reading {
    let words: Vec<_> = line.split(' ').collect();
    let ticks = |index: usize| Ticks::from(micros(words[index]));
    let count = |index: usize| words[index].parse().unwrap();
    let status =
        |word: &&str| RunStatus { is_blocked: *word == "blocked", voluntary_switches: count(8) };
    Reading {
        at: stamp(words[0]),
        cpu: micros(words[1]),
        schedstat: Schedstat { run_queue: micros(words[2]), switches: count(3) },
        wakes: count(4),
        busy: Some(ticks(5)),
        is_wake_up: false,
        is_idle: words[6] == "idle",
        status: words.get(7).map(status),
    }
}

/// The updates of one stall, when each reading is a visit.
fn replay(stall: StallInterval, readings: impl Iterator<Item = Reading>) -> Vec<Update> {
    let limits = Limits { threshold: millis(THRESHOLD).into(), is_loop: true, max_polls: None };
    let (mut tracker, mut output) = (Tracker::new(Stamp(0)), Output::default());
    for reading in readings {
        let is_over = reading.at >= stall.end;
        let beat = match (stall.start..stall.end).contains(&reading.at) {
            true => Beat { since: stall.start, activity: Activity::LOOP },
            false => Beat { since: reading.at, activity: Activity::IDLE },
        };
        let findings =
            &Findings { stalls: Vec::from_iter(is_over.then_some(stall)), ..Findings::default() };
        let (overdue, absences) = (tracker.overdue(reading.at, beat, limits), &Absences::default());
        let state = State { beat, backlog: None, needs_polling: false, is_retired: false };
        tracker.add_reading(reading);
        tracker.observe(
            Observation { overdue, stacks: Stacks::default(), findings, state, absences },
            limits,
            &mut output,
        );
    }
    output.updates
}

#[test]
fn each_recorded_stall_gets_the_cause_that_is_right_for_what_its_handler_did() {
    let cases = Vec::from_iter(
        include_str!("recorded.txt").split("\n\n").filter(|it| !it.starts_with('#')),
    );
    assert_eq!(cases.len(), 15);
    for case in cases {
        let (head, readings) = case.split_once('\n').unwrap();
        let words: Vec<_> = head.split_once(": ").unwrap().1.split(' ').collect();
        let kind = StallKind::dispatch(Activity::LOOP);
        let stall = StallInterval { start: stamp(words[1]), end: stamp(words[2]), kind };
        let updates = replay(stall, readings.lines().map(parse_reading));
        let causes = Vec::from_iter(updates.iter().map(|update| cause_of(update).cause.as_str()));
        // A guilty handler may get the benefit of the doubt at first. An innocent one is never blamed.
        let is_right =
            |cause: &&str| *cause == words[0] || (*cause == "starved" && causes.len() > 1);
        assert!(
            causes.last() == Some(&words[0]) && causes.iter().all(is_right),
            "{case}\n{updates:#?}"
        );
    }
}

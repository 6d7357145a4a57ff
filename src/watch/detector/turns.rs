//! Cuts a foreign worker's unnamed dispatch into turns, by its scheduler's counters.
//!
//! This allocates nothing, so the standby thread can go on with it while the watchdog is held up.

use std::time::Duration;

use super::{Findings, State};
use crate::heartbeat::scheduler::{Change, ManyTurns, Progress};
use crate::heartbeat::{Activity, StallInterval, StallKind};
use crate::sys::clock::{Stamp, Ticks};
use crate::sys::procfs::Schedstat;

/// How many long turns can wait for the watchdog. Later ones are counted, but not described.
const MAX_ENDED: usize = 8;

/// The heartbeat and the scheduler's counters at one moment.
#[derive(Clone, Copy)]
pub struct WorkerReading {
    pub published: State,
    pub progress: Progress,
    pub since_checkpoint: Change,
    pub many_turns: Option<ManyTurns>,
    /// The thread's CPU time and its scheduler's totals, if they were read.
    pub clocks: Option<(Duration, Schedstat)>,
    pub now: Stamp,
    pub threshold: Ticks,
}

#[derive(Clone, Copy, Default)]
pub struct Turns {
    current: Option<Turn>,
    /// The counters and the CPU time, when they were last read together.
    last_cpu: Option<(Progress, Duration)>,
    ended: [Option<StallInterval>; MAX_ENDED],
    lost: u64,
}

/// A stretch in which the scheduler's count stood still. The worker may be parked throughout.
#[derive(Clone, Copy)]
struct Turn {
    /// The start of the published dispatch that it lies in.
    dispatch: Stamp,
    progress: Progress,
    start: Stamp,
    last_seen: Stamp,
}

impl Turns {
    /// Takes in a reading. Returns whether it shows a turn that another thread may have made.
    pub fn follow(&mut self, reading: &WorkerReading) -> bool {
        let (beat, known) = (reading.published.beat, self.start(reading));
        let is_unnamed = beat.activity == Activity::UNNAMED;
        if let Some(turn) = self.current.take_if(|it| !is_unnamed || !it.is_seen_in(reading)) {
            self.end(turn, reading);
        }
        if is_unnamed {
            let start = known.unwrap_or_else(|| beat.since.max(reading.now - self.age(reading)));
            let (dispatch, progress) = (beat.since, reading.progress);
            self.current = Some(Turn { dispatch, progress, start, last_seen: reading.now });
        }
        let is_own = reading.progress.is_parked() && self.cpu_matches_turns(reading);
        if let Some((cpu, _)) = reading.clocks {
            self.last_cpu = Some((reading.progress, cpu));
        }
        is_unnamed && known.is_none() && !is_own
    }

    /// When the unnamed dispatch's current turn began, or None if neither the thread nor a poll has
    /// seen that turn yet.
    pub fn start(&self, reading: &WorkerReading) -> Option<Stamp> {
        let since = reading.published.beat.since;
        match self.current.filter(|turn| turn.dispatch == since) {
            Some(turn) => turn.is_seen_in(reading).then_some(turn.start),
            None => (!reading.since_checkpoint.has_turned).then_some(since),
        }
    }

    /// Whether the worker has stayed parked since the last reading.
    pub fn is_still_parked(&self, progress: Progress) -> bool {
        progress.is_parked() && self.current.is_some_and(|it| it.progress.count == progress.count)
    }

    /// Moves the long turns that have ended into `findings`.
    pub fn hand_over(&mut self, findings: &mut Findings) {
        findings.stalls.extend(self.ended.iter_mut().filter_map(Option::take));
        findings.lost += std::mem::take(&mut self.lost);
    }

    /// The least that a turn has lasted when it is first seen. That matters if the watchdog was held
    /// up. It is the CPU time since the last reading, less what earlier turns may have used.
    fn age(&self, reading: &WorkerReading) -> Ticks {
        let Some((before, cpu, earlier_turns)) = self.since_last_cpu(reading) else {
            return Ticks::ZERO;
        };
        let after = reading.progress;
        // The time between turns is in no counter. It is small only if those turns were few.
        let is_certain = after.untimed_turns == before.untimed_turns
            && after.parks.saturating_sub(before.parks) <= 2
            && earlier_turns < reading.threshold;
        if is_certain { cpu - earlier_turns - earlier_turns } else { Ticks::ZERO }
    }

    /// Whether the thread has computed for about as long as the finished turns have taken.
    fn cpu_matches_turns(&self, reading: &WorkerReading) -> bool {
        self.since_last_cpu(reading).is_some_and(|(_, cpu, turns)| {
            cpu + cpu > turns && cpu < turns + Ticks(reading.threshold.0 / 4)
        })
    }

    /// The counters when the CPU time was last read, and the CPU time and the turns' time since.
    fn since_last_cpu(&self, reading: &WorkerReading) -> Option<(Progress, Ticks, Ticks)> {
        let ((before, cpu_before), (cpu, _)) = (self.last_cpu?, reading.clocks?);
        let turns = reading.progress.busy.saturating_sub(before.busy);
        Some((before, cpu.saturating_sub(cpu_before).into(), turns.into()))
    }

    fn end(&mut self, turn: Turn, reading: &WorkerReading) {
        let end = match reading.many_turns.filter(|it| it.start == turn.dispatch) {
            Some(turns) if turns.last_count == turn.progress.count => turns.end,
            // The turn was a whole dispatch, which the thread has recorded itself.
            None if turn.start == turn.dispatch
                && reading.published.beat.since != turn.dispatch =>
            {
                return;
            }
            _ => turn.end_by_counters(reading).unwrap_or(turn.last_seen),
        };
        if end - turn.start > reading.threshold && !turn.progress.is_parked() {
            let kind = StallKind::dispatch(Activity::UNNAMED);
            match self.ended.iter_mut().find(|slot| slot.is_none()) {
                Some(slot) => *slot = Some(StallInterval { start: turn.start, end, kind }),
                None => self.lost += 1,
            }
        }
    }
}

impl Turn {
    /// The end of a long turn after which the worker has parked, by the time that the scheduler has
    /// counted for it. That holds even if the watchdog was held up meanwhile.
    fn end_by_counters(&self, reading: &WorkerReading) -> Option<Stamp> {
        let (before, after) = (self.progress, reading.progress);
        let is_only_turn = after.parks == before.parks.wrapping_add(1)
            && self.last_seen - self.start > reading.threshold;
        let end = self.start + after.busy.saturating_sub(before.busy).into();
        (is_only_turn && (self.last_seen..=reading.now).contains(&end)).then_some(end)
    }

    fn is_seen_in(&self, reading: &WorkerReading) -> bool {
        (self.dispatch, self.progress.count)
            == (reading.published.beat.since, reading.progress.count)
    }
}

//! A stall as the watched thread itself records it, and its form in the ring.

use super::name::{Activity, HandlerName};
use super::reading::{Blocking, OwnTime};
use crate::sys::clock::{Stamp, Ticks};

/// How many handlers a backlog lists.
pub const CONTRIBUTORS: usize = 5;
pub const WORDS: usize = 3 + CONTRIBUTORS;

/// When a stall began and ended, and what kind it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StallInterval {
    pub start: Stamp,
    pub end: Stamp,
    pub kind: StallKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StallKind {
    /// One dispatch ran past the threshold. Its name is a guess if the thread did not time it, and
    /// may have spent the time outside it.
    Dispatch { activity: Activity, is_guess: bool, own_time: Option<OwnTime> },
    /// Work had arrived, and the thread waited past the threshold for a CPU to begin it on.
    SchedulingDelay,
    /// Work waited past the threshold while the process was stopped, and no dispatch was going on.
    Stop,
    /// Lag passed the threshold with no such dispatch. The handler that took most time comes first.
    Backlog { worst_lag: Ticks, contributors: [Option<(HandlerName, Ticks)>; CONTRIBUTORS] },
}

/// The first word holds one of these tags above the activity. Zero means that there is no stall.
const DISPATCH: u64 = 1;
const SCHEDULING_DELAY: u64 = 2;
const STOP: u64 = 3;
/// A backlog stores this tag plus its worst lag, so any value from here up means a backlog.
const BACKLOG: u64 = 4;
/// A dispatch's fourth word is an index into this, plus one. Zero means that it has no own time.
const BLOCKING: [Blocking; 3] = [Blocking::RuledOut, Blocking::Possible, Blocking::Seen];

fn pack(activity: Activity, number: u64) -> u64 {
    number << 16 | u64::from(activity.0)
}

fn unpack(word: u64) -> (Activity, u64) {
    (Activity(word as u16), word >> 16)
}

impl StallKind {
    /// A dispatch of which its thread has measured nothing.
    pub const fn dispatch(activity: Activity) -> Self {
        Self::Dispatch { activity, is_guess: false, own_time: None }
    }

    pub fn is_dispatch(self) -> bool {
        matches!(self, Self::Dispatch { .. })
    }
}

impl StallInterval {
    pub(super) fn pack(self) -> [u64; WORDS] {
        let mut words = [0; WORDS];
        (words[1], words[2]) = (self.start.0, self.end.0);
        match self.kind {
            StallKind::Dispatch { activity, is_guess, own_time } => {
                (words[0], words[6]) = (pack(activity, DISPATCH), is_guess.into());
                if let Some(OwnTime { cpu, run_queue, blocking }) = own_time {
                    words[3..6].copy_from_slice(&[blocking as u64 + 1, cpu.0, run_queue.0]);
                }
            }
            StallKind::SchedulingDelay => words[0] = pack(Activity::IDLE, SCHEDULING_DELAY),
            StallKind::Stop => words[0] = pack(Activity::IDLE, STOP),
            StallKind::Backlog { worst_lag, contributors } => {
                words[0] = pack(Activity::IDLE, BACKLOG + worst_lag.0);
                for (word, (name, time)) in words[3..].iter_mut().zip(contributors.iter().flatten())
                {
                    *word = pack(Activity::handler(*name), time.0);
                }
            }
        }
        words
    }

    /// Returns None if the first word is zero.
    pub(super) fn unpack(words: [u64; WORDS]) -> Option<Self> {
        let kind = match unpack(words[0]) {
            (activity, DISPATCH) => StallKind::Dispatch {
                activity,
                is_guess: words[6] != 0,
                own_time: words[3].checked_sub(1).map(|index| OwnTime {
                    cpu: Ticks(words[4]),
                    run_queue: Ticks(words[5]),
                    blocking: BLOCKING[index as usize],
                }),
            },
            (_, SCHEDULING_DELAY) => StallKind::SchedulingDelay,
            (_, STOP) => StallKind::Stop,
            (_, number @ BACKLOG..) => StallKind::Backlog {
                worst_lag: Ticks(number - BACKLOG),
                contributors: std::array::from_fn(|index| {
                    let (activity, time) = unpack(words[3 + index]);
                    (time > 0).then(|| (activity.name(), Ticks(time)))
                }),
            },
            _ => return None,
        };
        Some(Self { start: Stamp(words[1]), end: Stamp(words[2]), kind })
    }
}

//! A stall as the watched thread itself records it, and its form in the ring.

use std::time::Duration;

use super::name::{Activity, HandlerName};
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
    /// One dispatch ran past the threshold.
    Dispatch {
        activity: Activity,
        /// The thread's total run-queue time at the end. It tells a late watchdog which waits for a
        /// CPU came after the stall.
        run_queue_at_end: Option<Duration>,
        /// Only a self-timed thread gives this.
        own_time: Option<OwnTime>,
    },
    /// Lag passed the threshold with no such dispatch. The handler that took most time comes first.
    Backlog { worst_lag: Ticks, contributors: [Option<(HandlerName, Ticks)>; CONTRIBUTORS] },
}

/// How long a dispatch computed and blocked, by its thread's own readings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OwnTime {
    pub cpu: Ticks,
    pub blocked: Ticks,
}

/// The first word holds one of these tags above the activity. Zero means that there is no stall.
const DISPATCH: u64 = 1;
/// A backlog stores this tag plus its worst lag, so any value from here up means a backlog.
const BACKLOG: u64 = 2;
/// A dispatch's word holds this in place of a time that was not read.
const UNKNOWN: u64 = u64::MAX;

fn pack(activity: Activity, number: u64) -> u64 {
    number << 16 | u64::from(activity.0)
}

fn unpack(word: u64) -> (Activity, u64) {
    (Activity(word as u16), word >> 16)
}

impl StallKind {
    /// A dispatch of which its thread has measured nothing.
    pub const fn dispatch(activity: Activity) -> Self {
        Self::Dispatch { activity, run_queue_at_end: None, own_time: None }
    }
}

impl StallInterval {
    pub(super) fn pack(self) -> [u64; WORDS] {
        let mut words = [0; WORDS];
        (words[1], words[2]) = (self.start.0, self.end.0);
        match self.kind {
            StallKind::Dispatch { activity, run_queue_at_end, own_time } => {
                words[0] = pack(activity, DISPATCH);
                words[3] = run_queue_at_end.map_or(UNKNOWN, |time| time.as_nanos() as u64);
                (words[4], words[5]) = own_time.map_or((UNKNOWN, 0), |it| (it.cpu.0, it.blocked.0));
            }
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
                run_queue_at_end: (words[3] != UNKNOWN).then(|| Duration::from_nanos(words[3])),
                own_time: (words[4] != UNKNOWN)
                    .then_some(OwnTime { cpu: Ticks(words[4]), blocked: Ticks(words[5]) }),
            },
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

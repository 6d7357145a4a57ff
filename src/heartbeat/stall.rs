//! A stall as the watched thread itself records it, and its form in the ring.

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
    /// One dispatch ran past the threshold. `own_time` is there if the thread times itself.
    Dispatch { activity: Activity, own_time: Option<OwnTime> },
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
const TIMED_DISPATCH: u64 = 2;
/// The worst lag is added to this tag.
const BACKLOG: u64 = 3;

fn pack(activity: Activity, number: u64) -> u64 {
    number << 16 | u64::from(activity.0)
}

fn unpack(word: u64) -> (Activity, u64) {
    (Activity(word as u16), word >> 16)
}

impl StallKind {
    /// A dispatch that its thread has not timed.
    pub const fn dispatch(activity: Activity) -> Self {
        Self::Dispatch { activity, own_time: None }
    }
}

impl StallInterval {
    pub(super) fn pack(self) -> [u64; WORDS] {
        let mut words = [0; WORDS];
        (words[1], words[2]) = (self.start.0, self.end.0);
        match self.kind {
            StallKind::Dispatch { activity, own_time: None } => words[0] = pack(activity, DISPATCH),
            StallKind::Dispatch { activity, own_time: Some(OwnTime { cpu, blocked }) } => {
                (words[0], words[3], words[4]) = (pack(activity, TIMED_DISPATCH), cpu.0, blocked.0);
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
            (activity, DISPATCH) => StallKind::dispatch(activity),
            (activity, TIMED_DISPATCH) => StallKind::Dispatch {
                activity,
                own_time: Some(OwnTime { cpu: Ticks(words[3]), blocked: Ticks(words[4]) }),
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

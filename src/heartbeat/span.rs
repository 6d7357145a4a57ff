//! A stall as the watched thread itself notes it.

use super::name::{Activity, HandlerName};
use crate::sys::clock::{Stamp, Ticks};

/// Handlers that a backlog lists.
pub const CONTRIBUTORS: usize = 5;
pub const WORDS: usize = 3 + CONTRIBUTORS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: Stamp,
    pub end: Stamp,
    pub kind: SpanKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpanKind {
    /// One dispatch ran past the threshold.
    Dispatch(Activity),
    /// Lag passed the threshold with no such dispatch. The handlers that took most, most first.
    Backlog { worst_lag: Ticks, contributors: [Option<(HandlerName, Ticks)>; CONTRIBUTORS] },
}

const DISPATCH: u64 = 1;
/// The worst lag is added to this.
const BACKLOG: u64 = 2;

fn pack(activity: Activity, number: u64) -> u64 {
    number << 16 | u64::from(activity.0)
}

fn unpack(word: u64) -> (Activity, u64) {
    (Activity(word as u16), word >> 16)
}

impl Span {
    pub(super) fn pack(self) -> [u64; WORDS] {
        let mut words = [0; WORDS];
        (words[1], words[2]) = (self.start.0, self.end.0);
        match self.kind {
            SpanKind::Dispatch(activity) => words[0] = pack(activity, DISPATCH),
            SpanKind::Backlog { worst_lag, contributors } => {
                words[0] = pack(Activity::IDLE, BACKLOG + worst_lag.0);
                for (word, (name, time)) in words[3..].iter_mut().zip(contributors.iter().flatten())
                {
                    *word = pack(Activity::handler(*name), time.0);
                }
            }
        }
        words
    }

    /// None if the first word is zero.
    pub(super) fn unpack(words: [u64; WORDS]) -> Option<Self> {
        let kind = match unpack(words[0]) {
            (activity, DISPATCH) => SpanKind::Dispatch(activity),
            (_, number @ BACKLOG..) => SpanKind::Backlog {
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

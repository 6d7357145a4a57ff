//! Tracks a backlog: lag that passes the threshold with no one dispatch to blame.

use super::name::HandlerName;
use super::stall::{StallInterval, StallKind};
use crate::sys::clock::{Stamp, Ticks};

/// How many handlers' time is added up at once. A new one displaces the one with least time.
const TALLIES: usize = 32;

#[derive(Debug)]
pub struct Backlog {
    /// Waiting before this moment belongs to a stall that is already counted.
    counted_until: Stamp,
    /// The start of the backlog in progress, and the last moment that its lag was too long.
    open: Option<(Stamp, Stamp)>,
    worst_lag: Ticks,
    /// Whether lag has passed the threshold since the loop last polled.
    late_this_turn: bool,
    tallies: [(HandlerName, Ticks); TALLIES],
    tallied: usize,
}

impl Backlog {
    pub fn new() -> Self {
        Self {
            counted_until: Stamp(0),
            open: None,
            worst_lag: Ticks::ZERO,
            late_this_turn: false,
            tallies: [(HandlerName::LOOP, Ticks::ZERO); TALLIES],
            tallied: 0,
        }
    }

    /// Adds `time` to the handler's share of the backlog.
    pub fn charge(&mut self, handler: HandlerName, time: Ticks) {
        let tallies = &mut self.tallies[..self.tallied];
        if let Some(tally) = tallies.iter_mut().find(|tally| tally.0 == handler) {
            tally.1 += time;
        } else if self.tallied < TALLIES {
            self.tallies[self.tallied] = (handler, time);
            self.tallied += 1;
        } else if let Some(least) = tallies.iter_mut().min_by_key(|tally| tally.1) {
            *least = (handler, time);
        }
    }

    /// Looks at the lag, and returns the backlog so far if it is past the threshold.
    pub fn observe(
        &mut self,
        now: Stamp,
        oldest: Stamp,
        threshold: Ticks,
    ) -> Option<StallInterval> {
        let since = oldest.max(self.counted_until);
        if now - since <= threshold {
            return None;
        }
        self.late_this_turn = true;
        self.worst_lag = self.open.map_or(Ticks::ZERO, |_| self.worst_lag).max(now - since);
        self.open = Some((self.open.map_or(since, |(start, _)| start), now));
        self.stall()
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// A backlog ends with the first whole turn in which nothing waited too long.
    #[inline]
    pub fn end_turn(&mut self) -> Option<StallInterval> {
        if std::mem::take(&mut self.late_this_turn) { None } else { self.close(Stamp(0)) }
    }

    /// Ends the backlog in progress. Waiting before `until` will not count towards the next one.
    #[inline]
    pub fn close(&mut self, until: Stamp) -> Option<StallInterval> {
        let stall = self.open.and_then(|_| self.stall());
        self.counted_until =
            self.counted_until.max(until).max(stall.map_or(until, |stall| stall.end));
        (self.open, self.late_this_turn, self.tallied) = (None, false, 0);
        stall
    }

    fn stall(&mut self) -> Option<StallInterval> {
        let (start, end) = self.open?;
        let tallies = &mut self.tallies[..self.tallied];
        tallies.sort_unstable_by_key(|tally| std::cmp::Reverse(tally.1));
        let kind = StallKind::Backlog {
            worst_lag: self.worst_lag,
            contributors: std::array::from_fn(|index| tallies.get(index).copied()),
        };
        Some(StallInterval { start, end, kind })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THRESHOLD: Ticks = Ticks(10);

    #[test]
    fn slow_turns_in_a_row_are_one_backlog() {
        let mut backlog = Backlog::new();
        for turn in [100, 130, 160] {
            assert_eq!(backlog.observe(Stamp(turn + 5), Stamp(turn), THRESHOLD), None);
            backlog.charge(HandlerName::new("small"), Ticks(5));
            backlog.charge(HandlerName::new("large"), Ticks(25));
            assert!(backlog.observe(Stamp(turn + 30), Stamp(turn), THRESHOLD).is_some());
            assert_eq!(backlog.end_turn(), None);
        }
        let stall = backlog.end_turn().unwrap();
        assert_eq!((stall.start, stall.end), (Stamp(100), Stamp(190)));
        let [large, small] =
            [("large", 75), ("small", 15)].map(|(n, t)| Some((n.into(), Ticks(t))));
        assert_eq!(
            stall.kind,
            StallKind::Backlog {
                worst_lag: Ticks(30),
                contributors: [large, small, None, None, None]
            }
        );
        assert_eq!(backlog.end_turn(), None);
    }

    #[test]
    fn waiting_behind_a_counted_stall_is_not_counted_again() {
        let mut backlog = Backlog::new();
        backlog.close(Stamp(150));
        assert_eq!(backlog.observe(Stamp(155), Stamp(100), THRESHOLD), None);
        assert_eq!(backlog.observe(Stamp(161), Stamp(100), THRESHOLD).unwrap().start, Stamp(150));
    }
}

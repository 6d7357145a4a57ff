//! Tracks which name has held a dispatch for longest, if the dispatch changes its name.
//!
//! Nearly every such dispatch is a task that polls one named future, as a connection polls a route.
//! That reads no clock: the time is guessed to be the inner name's, and the watchdog's samples
//! correct the guess. Only a further name starts the timing.

use super::super::Activity;
#[cfg(test)]
use super::super::HandlerName;
use crate::sys::clock::{Stamp, Ticks};

#[derive(Clone, Copy)]
pub struct Names {
    /// The start of the dispatch that the other fields describe.
    dispatch: Stamp,
    outer: Activity,
    inner: Activity,
    /// When the name last changed, once that is timed.
    changed: Option<Stamp>,
    /// The longest stretch that has ended, once names are timed.
    longest: (Ticks, LongestName),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LongestName {
    pub activity: Activity,
    /// Whether the time may instead have been spent outside that name.
    pub is_guess: bool,
}

impl Names {
    pub const fn new() -> Self {
        let longest = (Ticks::ZERO, LongestName { activity: Activity::IDLE, is_guess: false });
        let idle = Activity::IDLE;
        Self { dispatch: Stamp(0), outer: idle, inner: idle, changed: None, longest }
    }

    /// Notes that the dispatch that began at `dispatch` goes from the name `from` to another.
    /// `outer` and `inner` are those two names, by how they nest.
    #[inline]
    pub fn change(
        &mut self,
        dispatch: Stamp,
        from: Activity,
        [outer, inner]: [Activity; 2],
        now: impl FnOnce() -> Stamp,
    ) {
        if self.dispatch != dispatch {
            (self.dispatch, self.outer, self.inner, self.changed) = (dispatch, outer, inner, None);
        } else if self.changed.is_some() || (self.outer, self.inner) != (outer, inner) {
            self.time(from, now());
        }
    }

    #[inline(never)]
    fn time(&mut self, from: Activity, now: Stamp) {
        (self.longest, self.changed) = (self.longest_stretch(from, now), Some(now));
    }

    /// The name for the dispatch that began at `dispatch`, and that has the name `current` at `now`.
    pub fn longest(&self, dispatch: Stamp, current: Activity, now: Stamp) -> LongestName {
        match self.dispatch == dispatch {
            true => self.longest_stretch(current, now).1,
            false => LongestName { activity: current, is_guess: false },
        }
    }

    fn longest_stretch(&self, current: Activity, now: Stamp) -> (Ticks, LongestName) {
        match self.changed {
            None => (now - self.dispatch, LongestName { activity: self.inner, is_guess: true }),
            Some(changed) if now - changed > self.longest.0 => {
                (now - changed, LongestName { activity: current, is_guess: false })
            }
            Some(_) => self.longest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays a dispatch of the task `task`. Each step opens a name, or with `)` closes the innermost,
    /// after that many ticks. Gives the name, whether it is a guess, and the readings of the clock.
    fn play(names: &mut Names, start: u64, steps: &[(u64, &str)]) -> (&'static str, bool, u32) {
        let named = |name: &str| Activity::handler(HandlerName::new(name));
        let (mut open, mut now, mut readings) = (vec![named("task")], start, 0);
        for &(ticks, step) in steps {
            now += ticks;
            let from = open[open.len() - 1];
            open.extend((step != ")").then(|| named(step)));
            let pair = *open.last_chunk().unwrap();
            open.truncate(open.len() - usize::from(step == ")"));
            names.change(Stamp(start), from, pair, || {
                readings += 1;
                Stamp(now)
            });
        }
        let longest = names.longest(Stamp(start), open[open.len() - 1], Stamp(now + 1));
        (longest.activity.name().as_str(), longest.is_guess, readings)
    }

    #[test]
    fn one_inner_name_reads_no_clock_however_often_it_is_polled() {
        let steps = [(1, "a"), (50, ")"), (1, "a"), (1, ")")];
        assert_eq!(play(&mut Names::new(), 7, &steps), ("a", true, 0));
    }

    #[test]
    fn of_several_names_the_one_that_held_the_dispatch_longest_wins() {
        let longest = |[a, between, b, again]: [u64; 4]| {
            let steps = [(1, "a"), (a, ")"), (between, "b"), (b, ")"), (1, "a"), (again, ")")];
            play(&mut Names::new(), 7, &steps)
        };
        assert_eq!(longest([50, 1, 9, 9]), ("a", true, 4));
        assert_eq!(longest([9, 1, 50, 9]), ("b", false, 4));
        assert_eq!(longest([1, 1, 9, 50]), ("a", false, 4));
        let nested = [(1, "a"), (1, "b"), (9, ")"), (9, ")"), (50, "b"), (1, ")")];
        assert_eq!(play(&mut Names::new(), 7, &nested), ("task", false, 5));
    }

    #[test]
    fn a_dispatch_owes_nothing_to_the_one_before() {
        let names = &mut Names::new();
        play(names, 7, &[(1, "a"), (1, "b"), (900, ")"), (1, ")")]);
        assert_eq!(play(names, 1_000, &[]), ("task", false, 0));
        assert_eq!(play(names, 2_000, &[(1, "c"), (1, ")")]), ("c", true, 0));
    }
}

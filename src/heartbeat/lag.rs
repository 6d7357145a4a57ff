//! The running totals behind the lag histogram.
//!
//! Lag is the age of the oldest work that may be waiting. While that work stays the same, lag
//! rises in a straight line, so the time spent above each bucket's bound follows from the line's
//! two ends. A thread updates the totals whenever the oldest work changes, and a reader extends
//! the last line to the present, which is what keeps the histogram right in the middle of a stall.

use std::sync::LazyLock;
use std::time::Duration;

use crate::sys::clock::{Stamp, Ticks};

/// The buckets' upper bounds, in seconds.
pub const BOUNDS: [f64; 20] = [
    0.0, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0,
    2.0, 3.0, 5.0, 10.0, 30.0, 60.0,
];
const HEAD_WORDS: usize = 3;
pub(super) const WORDS: usize = HEAD_WORDS + BOUNDS.len();

static BOUND_TICKS: LazyLock<[Ticks; BOUNDS.len()]> =
    LazyLock::new(|| BOUNDS.map(|bound| Duration::from_secs_f64(bound).into()));

/// The totals are kept in the form in which they are published. The words are: the moment up to
/// which they count, the oldest work (zero while idle), the area under the lag in square ticks,
/// and the time above each bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LagTotals([u64; WORDS]);

impl Default for LagTotals {
    fn default() -> Self {
        Self([0; WORDS])
    }
}

impl LagTotals {
    pub(super) fn unpack(words: [u64; WORDS]) -> Self {
        Self(words)
    }

    /// The totals of a thread whose oldest work has been waiting since `start`.
    pub fn busy_from(start: Stamp) -> Self {
        let mut lag = Self::default();
        lag.advance(start, Some(start));
        lag
    }

    /// When the oldest work began to wait, or None while idle.
    #[inline]
    pub fn oldest(&self) -> Option<Stamp> {
        (self.0[1] != 0).then_some(Stamp(self.0[1]))
    }

    /// Adds the time up to `now`, and notes that from then on the oldest work dates from `oldest`.
    /// Returns the words up to the last one that changed, so that only those need be published.
    #[inline]
    pub fn advance(&mut self, now: Stamp, oldest: Option<Stamp>) -> &[u64] {
        let last = Stamp(self.0[0]);
        let now = now.max(last);
        let mut changed = HEAD_WORDS;
        if let Some(was) = self.oldest() {
            let (from, to) = (last - was, now - was);
            let area = (from.0 + to.0) as f64 / 2.0 * (to - from).0 as f64;
            self.0[2] = (f64::from_bits(self.0[2]) + area).to_bits();
            for &bound in BOUND_TICKS.iter().take_while(|&&bound| bound < to) {
                self.0[changed] += (to - from.max(bound)).0;
                changed += 1;
            }
        }
        (self.0[0], self.0[1]) = (now.0, oldest.map_or(0, |oldest| oldest.0));
        &self.0[..changed]
    }

    /// The totals as they stand at `now`, if the oldest work has not changed.
    pub fn at(mut self, now: Stamp) -> Self {
        self.advance(now, self.oldest());
        self
    }

    /// These totals with `other` added. The oldest work stays that of `self`.
    pub fn plus(mut self, other: &Self) -> Self {
        self.0[2] = (f64::from_bits(self.0[2]) + f64::from_bits(other.0[2])).to_bits();
        self.0.iter_mut().zip(other.0).skip(HEAD_WORDS).for_each(|(total, more)| *total += more);
        self
    }

    /// Time spent with lag above each of [`BOUNDS`].
    pub fn above(&self) -> [Ticks; BOUNDS.len()] {
        std::array::from_fn(|index| Ticks(self.0[HEAD_WORDS + index]))
    }

    /// Time spent not idle, which is the time with any lag.
    pub fn busy(&self) -> Ticks {
        Ticks(self.0[HEAD_WORDS])
    }

    /// The integral of lag over time, in square seconds.
    pub fn area(&self) -> f64 {
        f64::from_bits(self.0[2]) * Ticks(1).seconds().powi(2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_totals_agree_with_looking_at_every_tick() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut totals, mut now) = (LagTotals::default(), 1_000_000);
            let (mut above, mut area) = ([Ticks::ZERO; BOUNDS.len()], 0.0);
            for _ in 0..20 {
                let oldest = random.bool().then(|| now - random.u64(0..200_000));
                totals.advance(Stamp(now), oldest.map(Stamp));
                for _ in 0..random.u64(0..5_000) {
                    now += 1;
                    let Some(oldest) = oldest else { continue };
                    area += (now - oldest) as f64 - 0.5;
                    for (total, bound) in above.iter_mut().zip(*BOUND_TICKS) {
                        total.0 += u64::from(now - oldest > bound.0);
                    }
                }
                let read = totals.at(Stamp(now));
                assert_eq!((read.above(), f64::from_bits(read.0[2])), (above, area), "seed {seed}");
            }
        }
    }

    /// As a reader sees it, given only the words that the thread has published.
    #[test]
    fn every_bucket_agrees_with_sampling_over_lags_of_up_to_minutes() {
        let (mut random, mut published) = (fastrand::Rng::with_seed(1), [0; WORDS]);
        let longest = Ticks::from(Duration::from_secs(200)).0;
        let (mut totals, mut now) = (LagTotals::default(), 2 * longest);
        for _ in 0..500 {
            let mut any_time = || random.u64(0..=longest) >> random.u32(0..20);
            let (oldest, step) = (now - any_time(), any_time() / 200);
            let oldest = Some(oldest).filter(|_| random.u8(..4) > 0);
            let changed = totals.advance(Stamp(now), oldest.map(Stamp));
            published[..changed.len()].copy_from_slice(changed);
            let read = |now| LagTotals::unpack(published).at(Stamp(now)).above();
            let (before, samples) = (read(now), (1..=200).map(move |count| now + count * step));
            now += 200 * step;
            for ((before, after), bound) in before.into_iter().zip(read(now)).zip(*BOUND_TICKS) {
                let is_above = |at: &u64| oldest.is_some_and(|oldest| at - oldest > bound.0);
                let sampled = samples.clone().filter(is_above).count() as u64 * step;
                assert!((after.0 - before.0).abs_diff(sampled) <= step, "above {bound:?}");
            }
        }
        assert!(
            totals.above()[BOUNDS.len() - 1] > Ticks::ZERO,
            "the last bucket was never reached"
        );
    }
}

//! Decides which stalls are logged. Each one is either logged or counted as suppressed, once.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::record::Stall;
use crate::record::text::News;

const WINDOW: Duration = Duration::from_secs(10);
/// The most records in one window, for one site and for all sites together.
const MAX_PER_SITE: u32 = 3;
const MAX_TOTAL: u32 = 100;
/// This many sites have a limit each. Further ones share one limit.
const MAX_SITES: usize = 256;
/// A stall that goes on is logged at this age, and again each time that it is four times as old.
const FIRST_ONGOING_SECONDS: f64 = 1.0;

#[derive(Default)]
pub struct Limiter {
    window_ends: Option<Instant>,
    logged: u32,
    sites: HashMap<String, Counts>,
    /// For each ongoing stall that has been admitted or suppressed: the age at which it is next
    /// logged, or `None` if it was suppressed.
    ongoing: HashMap<u64, Option<f64>>,
}

#[derive(Default)]
struct Counts {
    logged: u32,
    suppressed: u64,
}

/// Returns the key that a stall is limited under. It is also the wording of the summary line.
fn subject(stall: &Stall) -> String {
    match &stall.site {
        Some(site) => format!("at site {}, {}", site.id, site.function),
        None => format!("with cause {}", stall.cause),
    }
}

impl Limiter {
    /// Decides whether this update of a stall is logged, and if so whether for the first time.
    pub fn admit(&mut self, stall: &Stall, now: Instant) -> Option<News> {
        let age = stall.duration_seconds;
        let decided = if stall.ongoing {
            self.ongoing.get(&stall.id).copied()
        } else {
            self.ongoing.remove(&stall.id)
        };
        let news = match decided {
            Some(Some(due)) if !stall.ongoing || age >= due => Some(News::Again),
            None if !stall.ongoing || age >= FIRST_ONGOING_SECONDS => {
                self.has_room(stall, now).then_some(News::First)
            }
            _ => return None,
        };
        if stall.ongoing {
            self.ongoing.insert(stall.id, news.map(|_| age * 4.0));
        }
        news
    }

    /// Whether the stall is going on, and is still too young to have been logged or suppressed.
    pub fn is_waiting(&self, stall: &Stall) -> bool {
        stall.ongoing && !self.ongoing.contains_key(&stall.id)
    }

    /// Admits a stall that [is waiting](Self::is_waiting), since it will grow no older.
    pub fn admit_early(&mut self, stall: &Stall, now: Instant) -> Option<News> {
        let news = self.has_room(stall, now).then_some(News::First);
        self.ongoing.insert(stall.id, news.map(|_| FIRST_ONGOING_SECONDS * 4.0));
        news
    }

    fn has_room(&mut self, stall: &Stall, now: Instant) -> bool {
        let logged = self.logged;
        let counts = self.counts(subject(stall), now);
        // A hang must be seen, however many short stalls came before it.
        let has_room = (counts.logged < MAX_PER_SITE || stall.ongoing)
            && (logged < MAX_TOTAL || (stall.ongoing && logged < MAX_TOTAL * 2));
        counts.logged += u32::from(has_room);
        counts.suppressed += u64::from(!has_room);
        self.logged += u32::from(has_room);
        has_room
    }

    /// Counts as suppressed the stalls that came too fast to get a record.
    pub fn suppress_unknown(&mut self, count: u64, now: Instant) {
        self.counts("that came too fast to be described".to_owned(), now).suppressed += count;
    }

    /// Suppresses a stall that was admitted, and could not be written after all.
    pub fn suppress_admitted(&mut self, stall: &Stall, now: Instant) {
        self.counts(subject(stall), now).suppressed += 1;
        self.ongoing.entry(stall.id).and_modify(|due| *due = None);
    }

    fn counts(&mut self, subject: String, now: Instant) -> &mut Counts {
        self.window_ends.get_or_insert(now + WINDOW);
        let has_own_limit = self.sites.len() < MAX_SITES || self.sites.contains_key(&subject);
        self.sites
            .entry(if has_own_limit { subject } else { "at other sites".to_owned() })
            .or_default()
    }

    /// Whether a stall has lasted long enough to be logged, and has not ended.
    pub fn has_ongoing(&self) -> bool {
        !self.ongoing.is_empty()
    }

    pub fn window_ends(&self) -> Option<Instant> {
        self.window_ends
    }

    /// Starts a new window, and returns how many stalls of each subject the old one suppressed.
    pub fn end_window(&mut self) -> Vec<(String, u64)> {
        (self.window_ends, self.logged) = (None, 0);
        self.sites
            .drain()
            .filter(|site| site.1.suppressed > 0)
            .map(|(subject, counts)| (subject, counts.suppressed))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Site;

    fn stall(id: u64, site: u64, seconds: f64, ongoing: bool) -> Stall {
        let site = Some(Site { id: site.to_string(), ..Site::default() });
        Stall { id, site, duration_seconds: seconds, ongoing, ..Stall::default() }
    }

    #[test]
    fn a_stall_of_a_minute_logs_a_handful_of_records() {
        let (mut limiter, now) = (Limiter::default(), Instant::now());
        let news = (1..=300)
            .filter_map(|step| limiter.admit(&stall(1, 1, f64::from(step) / 5.0, step < 300), now));
        assert_eq!(news.collect::<Vec<_>>(), [News::First, News::Again, News::Again, News::Again]);
        assert!(limiter.ongoing.is_empty());
    }

    #[test]
    fn logged_and_suppressed_add_up_and_one_site_does_not_silence_another() {
        let (mut limiter, now) = (Limiter::default(), Instant::now());
        let mut logged = |ids: std::ops::Range<u64>, site: fn(u64) -> u64| {
            ids.filter_map(|id| limiter.admit(&stall(id, site(id), 0.02, false), now)).count()
                as u64
        };
        assert_eq!(
            [logged(0..5_000, |_| 1), logged(5_000..5_001, |_| 2), logged(5_001..10_000, |id| id)],
            [3, 1, 96]
        );
        let summary = limiter.end_window();
        assert_eq!(
            (summary.iter().map(|line| line.1).sum::<u64>(), summary.len() <= MAX_SITES + 1),
            (9_900, true)
        );
        assert_eq!(limiter.admit(&stall(10_000, 1, 0.02, false), now), Some(News::First));
    }
}

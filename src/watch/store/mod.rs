//! Stage 5: counts stalls and keeps the newest. No other stage counts them, and all of it is capped.

mod loops;
mod profile;
mod sites;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

pub use loops::{LoopFigures, LoopHistory, LoopTotals};
pub use profile::ProfileKey;
pub use sites::SiteRow;

use crate::record::{Cause, SiteSummary, Stack, Stall};
use profile::{Profile, StackSeconds};
use sites::Sites;

/// How many finished stalls are kept. As many expected ones and slow jobs are kept beside them.
const MAX_RECORDS: usize = 256;
/// Counters cannot fall, so an ongoing stall adds no time to them until it is this old. By then its
/// cause and site have usually settled, and the log first tells of it.
const SETTLING_SECONDS: f64 = 1.0;

/// A stall that has just been stored, for the first time or again.
#[derive(Clone)]
pub struct Event {
    pub stall: Arc<Stall>,
    pub is_new: bool,
    /// How many stalls its site has had, and their total seconds.
    pub site_totals: Option<(u64, f64)>,
}

/// A summary of one loop's stalls, or of a pool's, whose last updates found no room on the way here.
#[derive(Debug, Default)]
pub struct Lost {
    pub loop_number: Option<usize>,
    /// How many have no record at all, and as much of their time as is known.
    pub count: u64,
    pub seconds_by_cause: [f64; Cause::ALL.len()],
    /// The ids of those that may be on record as ongoing.
    pub unfinished: Vec<u64>,
}

/// What a stall that is going on has added to the totals so far.
#[derive(Default)]
struct Credit {
    seconds: f64,
    stacks: StackSeconds,
    /// The ids of the sites that have had some of its time.
    sites: HashSet<String>,
}

#[derive(Default)]
pub struct Store {
    /// Loop stalls, expected ones and slow jobs are kept apart, so that no kind pushes out another.
    records: [VecDeque<Arc<Stall>>; 3],
    ongoing: BTreeMap<u64, (Arc<Stall>, Credit)>,
    /// How many stalls each `loop` label has had.
    pub counts: BTreeMap<Option<usize>, u64>,
    pub seconds_by_cause: [f64; Cause::ALL.len()],
    pub sites: Sites,
    pub profile: Profile,
}

impl Store {
    /// Takes in a stall or its update. `stacks` are all of its stacks, not only those in the record.
    pub fn record(&mut self, stall: Arc<Stall>, stacks: &[Stack]) -> Event {
        let known = self.ongoing.remove(&stall.id);
        let (is_new, mut credit) = (known.is_none(), known.map(|it| it.1).unwrap_or_default());
        if let Some(number) = counted_loop(&stall) {
            self.count(number, is_new.into());
            if !stall.ongoing || stall.duration_seconds >= SETTLING_SECONDS {
                self.credit_growth(&stall, stacks, &mut credit);
            }
        }
        if stall.ongoing {
            self.ongoing.insert(stall.id, (stall.clone(), credit));
        } else {
            let kind = if stall.pool.is_some() { 2 } else { usize::from(stall.expected.is_some()) };
            if self.records[kind].len() == MAX_RECORDS {
                self.records[kind].pop_front();
            }
            self.records[kind].push_back(stall.clone());
        }
        let site = stall.site.as_ref().and_then(|site| self.sites.summary(&site.id));
        Event { site_totals: site.map(|site| (site.count, site.total_seconds)), stall, is_new }
    }

    /// Ends a stall as its record stands, if it is on record as ongoing.
    pub fn end(&mut self, id: u64) -> Option<Event> {
        let known = self.ongoing.get(&id)?.0.clone();
        Some(self.record(Arc::new(Stall { ongoing: false, ..(*known).clone() }), &known.stacks))
    }

    /// Counts stalls that will never have a record, and ends those that have one.
    pub fn record_lost(&mut self, lost: &Lost) -> Vec<Event> {
        if let Some(number) = lost.loop_number {
            self.count(number, lost.count);
            let totals = self.seconds_by_cause.iter_mut();
            totals.zip(lost.seconds_by_cause).for_each(|(total, more)| *total += more);
        }
        lost.unfinished.iter().filter_map(|&id| self.end(id)).collect()
    }

    /// Returns the loop stalls and the slow jobs, each oldest first.
    pub fn stalls(&self) -> (Vec<Arc<Stall>>, Vec<Arc<Stall>>) {
        let ongoing = self.ongoing.values().map(|known| &known.0);
        let mut all: Vec<_> = self.records.iter().flatten().chain(ongoing).cloned().collect();
        all.sort_by_key(|stall| stall.id);
        all.into_iter().partition(|stall| stall.pool.is_none())
    }

    /// The site with most time comes first.
    pub fn site_summaries(&self) -> Vec<SiteSummary> {
        let ongoing = self.ongoing.values().map(|known| &*known.0);
        self.sites.summaries(ongoing.filter(|stall| counted_loop(stall).is_some()))
    }

    fn count(&mut self, loop_number: usize, stalls: u64) {
        *self.counts.entry(loops::label_of(loop_number)).or_default() += stalls;
    }

    /// Adds to every total the time that the stall has lasted since it was last added. If its site
    /// has changed, the earlier one keeps what it had, so the metric, the summaries and the profile agree.
    fn credit_growth(&mut self, stall: &Stall, stacks: &[Stack], credit: &mut Credit) {
        let growth = (stall.duration_seconds - credit.seconds).max(0.0);
        let is_new = stall.site.as_ref().is_some_and(|site| credit.sites.insert(site.id.clone()));
        credit.seconds += growth;
        self.seconds_by_cause[stall.cause as usize] += growth;
        self.sites.add(stall, growth, is_new);
        self.profile.add(stall, stacks, growth, &mut credit.stacks);
    }
}

/// The loop under which a stall counts. Expected blocking and a pool's jobs do not count.
fn counted_loop(stall: &Stall) -> Option<usize> {
    stall.loop_number.filter(|_| stall.expected.is_none())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Site;

    fn stall(id: u64, site: u64, seconds: f64, ongoing: bool) -> Arc<Stall> {
        let site = Some(Site { id: site.to_string(), ..Site::default() });
        let handler = Some(format!("handler {id}"));
        Arc::new(Stall {
            id,
            loop_number: Some(0),
            handler,
            site,
            duration_seconds: seconds,
            ongoing,
            ..Stall::default()
        })
    }

    fn in_rows(store: &Store) -> f64 {
        let (rows, other) = store.sites.rows();
        rows.iter().map(|row| row.1).sum::<f64>() + other
    }

    #[test]
    fn every_table_is_capped_and_no_time_is_lost() {
        let mut store = Store::default();
        for id in 0..5_000 {
            assert!(store.record(stall(id, id, 1.0, false), &[]).is_new);
        }
        assert_eq!(
            (store.stalls().0.len(), store.site_summaries().len(), store.sites.rows().0.len()),
            (256, 1024, 256)
        );
        assert_eq!(in_rows(&store), 5_000.0);
        assert_eq!(store.profile.seconds.values().sum::<f64>(), 5_000.0);
        assert_eq!(store.profile.seconds.len(), profile::MAX_STACKS + 1);
    }

    #[test]
    fn a_site_shows_the_cause_and_handler_that_hold_most_of_its_time() {
        let (usual, odd) = ((Cause::File, "export"), (Cause::Cpu, "import"));
        let mut store = Store::default();
        let stalls = [(odd, 1.0), (usual, 2.0), (usual, 2.0), (odd, 2.5)];
        for (id, ((cause, handler), seconds)) in (0..).zip(stalls) {
            let (handler, fix) = (Some(handler.to_owned()), cause.to_string());
            let stall = Stall { cause, handler, fix, ..(*stall(id, 7, seconds, false)).clone() };
            store.record(stall.into(), &[]);
        }
        let site = store.sites.summary("7").unwrap();
        assert_eq!(((site.cause, &*site.handler), &*site.fix), (usual, "file"));
    }

    #[test]
    fn the_summaries_the_metric_and_the_profile_agree_while_the_blame_moves() {
        let mut store = Store::default();
        let updates = [(6, 0.5, true), (7, 1.0, true), (8, 3.0, true), (8, 4.0, false)];
        for (number, (site, seconds, ongoing)) in updates.into_iter().enumerate() {
            assert_eq!(store.record(stall(1, site, seconds, ongoing), &[]).is_new, number == 0);
            let (summaries, rows) = (store.site_summaries(), store.sites.rows().0);
            assert!(summaries.iter().any(|it| it.site.id == site.to_string()));
            assert_eq!(summaries.iter().map(|it| it.total_seconds).sum::<f64>(), in_rows(&store));
            for SiteSummary { site, total_seconds, count, .. } in summaries {
                let in_metric = rows.iter().filter(|it| it.0.site == site.id).map(|it| it.1);
                let keys = store.profile.seconds.iter();
                let in_profile =
                    keys.filter(|it| it.0.site == Some(site.id.clone())).map(|it| it.1);
                assert_eq!([in_metric.sum::<f64>(), in_profile.sum()], [total_seconds; 2]);
                assert_eq!(count, 1);
            }
        }
        let ids = Vec::from_iter(store.site_summaries().into_iter().map(|it| it.site.id));
        assert_eq!((ids, store.counts[&Some(0)]), (vec!["8".to_owned(), "7".to_owned()], 1));
    }
}

//! What the watch remembers: the newest stalls, and totals by site and by stack. All of it is capped.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use super::record::{Cause, Frame, SiteSummary, Stack, Stall};

/// Finished stalls kept, and as many again of expected ones and of slow jobs.
const MAX_RECORDS: usize = 256;
/// Once a site has this many rows, its further handlers share one.
const MAX_ROWS_OF_A_SITE: usize = 16;
/// Sites summarised. Past this, the one that has lost least time makes room.
const MAX_SITES: usize = 1024;
/// Rows of the site metric. Time past them adds up under `other`.
pub const MAX_SITE_ROWS: usize = 256;
/// Stacks in the profile. Past this a new one is cut back to its site, and then to nothing.
const MAX_PROFILE_STACKS: usize = 2048;
/// Totals cannot take time back, so a stall's site gets this long to settle before they move.
const SETTLING_SECONDS: f64 = 0.2;

/// The labels of one row of the site metric.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SiteRow {
    pub site: String,
    pub handler: String,
    pub function: Arc<str>,
    pub location: String,
    pub cause: Cause,
    pub suspected: bool,
}

/// One stack of the profile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ProfileKey {
    pub site: Option<String>,
    pub handler: Option<String>,
    pub cause: Cause,
    pub suspected: bool,
    /// Innermost first. Empty for time with no stack.
    pub frames: Vec<Arc<Frame>>,
}

/// What a stall that is going on has added to the totals so far.
#[derive(Default)]
struct Credit {
    seconds: f64,
    stacks: HashMap<(Cause, Vec<Arc<Frame>>), f64>,
    /// The site that it is counted at.
    site: Option<String>,
}

/// A site's summary, and the votes on which of its handlers and causes it shows.
struct SiteEntry {
    summary: SiteSummary,
    handler: Majority,
    cause: Majority,
}

/// Boyer and Moore's vote, by seconds. Whatever has more than half of them holds the place.
#[derive(Default)]
struct Majority {
    lead: f64,
}

impl Majority {
    /// Counts `seconds` for the holder or for a rival. Returns whether the one voted for now holds.
    fn vote(&mut self, is_for_holder: bool, seconds: f64) -> bool {
        let lead = self.lead + if is_for_holder { seconds } else { -seconds };
        self.lead = lead.abs();
        is_for_holder || lead <= 0.0
    }
}

#[derive(Default)]
pub struct Store {
    /// Loop stalls, expected ones and slow jobs, each in order of ending, so that no kind crowds out another.
    records: [VecDeque<Arc<Stall>>; 3],
    ongoing: BTreeMap<u64, (Arc<Stall>, Credit)>,
    sites: HashMap<String, SiteEntry>,
    pub site_rows: BTreeMap<SiteRow, f64>,
    pub other_seconds: f64,
    pub profile: HashMap<ProfileKey, f64>,
}

impl Store {
    /// Takes in a stall or its update. `stacks` are all of its stacks, not only those in the record.
    /// Returns whether the stall is new.
    pub fn record(&mut self, stall: Arc<Stall>, stacks: &[Stack]) -> bool {
        let known = self.ongoing.remove(&stall.id);
        let is_new = known.is_none();
        let mut credit = known.map(|known| known.1).unwrap_or_default();
        if stall.is_counted() && (!stall.ongoing || stall.duration_seconds >= SETTLING_SECONDS) {
            let seconds = (stall.duration_seconds - credit.seconds).max(0.0);
            self.add_to_site(&stall, seconds, &mut credit);
            self.add_to_row(&stall, seconds);
            self.add_to_profile(&stall, stacks, seconds, &mut credit);
            credit.seconds += seconds;
        }
        if stall.ongoing {
            self.ongoing.insert(stall.id, (stall, credit));
        } else {
            let records = &mut self.records
                [if stall.pool.is_some() { 2 } else { usize::from(stall.expected.is_some()) }];
            if records.len() == MAX_RECORDS {
                records.pop_front();
            }
            records.push_back(stall);
        }
        is_new
    }

    /// The record of a stall that is going on.
    pub fn ongoing(&self, id: u64) -> Option<&Arc<Stall>> {
        self.ongoing.get(&id).map(|known| &known.0)
    }

    /// Loop stalls and slow jobs, oldest first.
    pub fn stalls(&self) -> (Vec<Arc<Stall>>, Vec<Arc<Stall>>) {
        let ongoing = self.ongoing.values().map(|known| &known.0);
        let mut all: Vec<_> = self.records.iter().flatten().chain(ongoing).cloned().collect();
        all.sort_by_key(|stall| stall.id);
        all.into_iter().partition(|stall| stall.pool.is_none())
    }

    pub fn site(&self, id: &str) -> Option<&SiteSummary> {
        self.sites.get(id).map(|entry| &entry.summary)
    }

    /// Most time first.
    pub fn sites(&self) -> Vec<SiteSummary> {
        let mut sites: Vec<_> = self.sites.values().map(|it| it.summary.clone()).collect();
        sites.sort_by(|a, b| b.total_seconds.total_cmp(&a.total_seconds));
        sites
    }

    /// `seconds` is how much the stall has grown.
    fn add_to_site(&mut self, stall: &Stall, seconds: f64, credit: &mut Credit) {
        // A summary is no counter: when the blame moves, the whole stall moves with it.
        if let Some(id) = credit.site.take()
            && let Some(SiteEntry { summary: before, .. }) = self.sites.get_mut(&id)
        {
            before.count = before.count.saturating_sub(1);
            before.total_seconds -= credit.seconds;
            if before.count == 0 && stall.site.as_ref().is_none_or(|site| site.id != id) {
                self.sites.remove(&id);
            }
        }
        let Some(site) = &stall.site else { return };
        if self.sites.len() == MAX_SITES && !self.sites.contains_key(&site.id) {
            let summaries = self.sites.values().map(|entry| &entry.summary);
            let least = summaries.min_by(|a, b| a.total_seconds.total_cmp(&b.total_seconds));
            least.map(|least| least.site.id.clone()).and_then(|id| self.sites.remove(&id));
        }
        let first = || SiteEntry {
            summary: SiteSummary {
                site: site.clone(),
                first_seen: stall.started_at,
                ..Default::default()
            },
            handler: Majority::default(),
            cause: Majority::default(),
        };
        let SiteEntry { summary, handler, cause } =
            self.sites.entry(site.id.clone()).or_insert_with(first);
        summary.suspected = stall.suspected && (summary.suspected || summary.count == 0);
        summary.count += 1;
        summary.total_seconds += stall.duration_seconds.max(credit.seconds);
        summary.worst_seconds = summary.worst_seconds.max(stall.duration_seconds);
        summary.last_seen = summary.last_seen.max(stall.started_at);
        let name = stall.handler.as_deref().unwrap_or_default();
        if handler.vote(summary.handler == name, seconds) {
            name.clone_into(&mut summary.handler);
        }
        if cause.vote(summary.cause == stall.cause, seconds) {
            summary.cause = stall.cause;
            summary.fix.clone_from(&stall.fix);
        }
        credit.site = Some(site.id.clone());
    }

    fn add_to_row(&mut self, stall: &Stall, seconds: f64) {
        if !stall.cause.blames_code() {
            return;
        }
        let site = stall.site.as_ref();
        let mut row = SiteRow {
            site: site.map_or("unknown", |site| &site.id).to_owned(),
            handler: stall.handler.clone().unwrap_or_default(),
            function: site.map_or_else(|| "unknown".into(), |site| site.function.clone()),
            location: site.map(|site| site.location()).unwrap_or_default(),
            cause: stall.cause,
            suspected: stall.suspected,
        };
        // One site under ever new handler names must not use up the rows of all the others.
        if !self.site_rows.contains_key(&row)
            && self.site_rows.keys().filter(|other| other.site == row.site).count()
                >= MAX_ROWS_OF_A_SITE
        {
            row.handler = "other".to_owned();
        }
        if self.site_rows.len() < MAX_SITE_ROWS || self.site_rows.contains_key(&row) {
            *self.site_rows.entry(row).or_default() += seconds;
        } else {
            self.other_seconds += seconds;
        }
    }

    /// Shares `seconds` among the stacks, by how much each has grown since the last time.
    fn add_to_profile(
        &mut self,
        stall: &Stall,
        stacks: &[Stack],
        seconds: f64,
        credit: &mut Credit,
    ) {
        let mut now = HashMap::<_, f64>::new();
        for stack in stacks {
            // The frames that called the loop would set loop 0's stacks apart from the others'.
            let frames = stack.frames.iter().take(stack.handler_frames).cloned().collect();
            *now.entry((stack.cause, frames)).or_default() += stack.seconds;
        }
        let growth = now
            .iter()
            .map(|(key, seconds)| (key.clone(), seconds - credit.stacks.get(key).unwrap_or(&0.0)));
        let mut growth: Vec<_> = growth.filter(|grown| grown.1 > 0.0).collect();
        if growth.is_empty() {
            growth.push(((stall.cause, Vec::new()), 1.0));
        }
        let total: f64 = growth.iter().map(|grown| grown.1).sum();
        for ((cause, frames), grown) in growth {
            let site = stall.site.as_ref().map(|site| site.id.clone());
            let mut key = ProfileKey {
                site,
                handler: stall.handler.clone(),
                cause,
                suspected: stall.suspected,
                frames,
            };
            let is_full = |key: &ProfileKey, most| {
                self.profile.len() >= most && !self.profile.contains_key(key)
            };
            if is_full(&key, MAX_PROFILE_STACKS * 3 / 4) {
                key.frames = key
                    .frames
                    .split_off(key.frames.iter().position(|frame| frame.own).unwrap_or(0));
            }
            if is_full(&key, MAX_PROFILE_STACKS) {
                key = ProfileKey { site: None, handler: None, frames: Vec::new(), ..key };
            }
            *self.profile.entry(key).or_default() += seconds * grown / total;
        }
        credit.stacks = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::watch::record::Site;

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

    #[test]
    fn every_table_is_capped_and_no_time_is_lost() {
        let mut store = Store::default();
        for id in 0..5_000 {
            assert!(store.record(stall(id, id, 1.0, false), &[]));
        }
        assert_eq!(
            (store.stalls().0.len(), store.sites().len(), store.site_rows.len()),
            (256, 1024, 256)
        );
        assert_eq!(store.site_rows.values().sum::<f64>() + store.other_seconds, 5_000.0);
        assert_eq!(store.profile.values().sum::<f64>(), 5_000.0);
        assert_eq!(store.profile.len(), MAX_PROFILE_STACKS + 1);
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
        let site = store.site("7").unwrap();
        assert_eq!(((site.cause, &*site.handler), &*site.fix), (usual, "file"));
    }

    #[test]
    fn a_stall_whose_blame_moves_is_counted_once() {
        let mut store = Store::default();
        assert!(store.record(stall(1, 7, 1.0, true), &[]));
        assert!(
            !store.record(stall(1, 8, 3.0, true), &[])
                && !store.record(stall(1, 8, 4.0, false), &[])
        );
        let sites = store.sites();
        assert_eq!(
            (sites.len(), &*sites[0].site.id, sites[0].count, sites[0].total_seconds),
            (1, "8", 1, 4.0)
        );
        assert_eq!(store.site_rows.values().sum::<f64>(), 4.0);
    }
}

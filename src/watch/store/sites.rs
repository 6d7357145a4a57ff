//! Stalled time by site: a summary of each, and the rows of the site metric.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::record::{Cause, Line, Site, SiteSummary, Stall};

/// How many sites are summarised. Past this, the one that has lost least time makes room.
const MAX_SITES: usize = 1024;
/// How many rows the site metric has. Time past them adds up under `other`.
const MAX_ROWS: usize = 256;
/// Once a site has this many rows, its further handlers and lines share one.
const MAX_ROWS_OF_A_SITE: usize = 16;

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

/// A site's summary, and the votes on which of its lines, handlers, causes and calls it shows.
#[derive(Default)]
struct SiteEntry {
    summary: SiteSummary,
    line: Majority,
    handler: Majority,
    cause: Majority,
    call: Majority,
}

impl SiteEntry {
    fn new(site: &Site, stall: &Stall) -> Self {
        let (site, first_seen) = (site.clone(), stall.started_at);
        let summary = SiteSummary { site, first_seen, suspected: true, ..Default::default() };
        Self { summary, ..Self::default() }
    }

    fn add(&mut self, site: &Site, stall: &Stall, growth: f64) {
        let summary = &mut self.summary;
        summary.suspected &= stall.suspected;
        summary.total_seconds += growth;
        summary.worst_seconds = summary.worst_seconds.max(stall.duration_seconds);
        summary.last_seen = summary.last_seen.max(stall.started_at);
        let share = growth / stall.duration_seconds.max(f64::MIN_POSITIVE);
        let grown = stall.lines.iter().map(|it| Line { seconds: it.seconds * share, ..it.clone() });
        summary.lines = Line::hottest(std::mem::take(&mut summary.lines).into_iter().chain(grown));
        // An update judges the whole stall afresh, so it outweighs the one before it.
        if self.line.vote(summary.site == *site, stall.duration_seconds) {
            summary.site.clone_from(site);
        }
        let name = stall.handler.as_deref().unwrap_or_default();
        if self.handler.vote(summary.handler == name, growth) {
            name.clone_into(&mut summary.handler);
        }
        if !self.cause.vote(summary.cause == stall.cause, growth) {
            return;
        }
        if std::mem::replace(&mut summary.cause, stall.cause) != stall.cause {
            self.call = Majority::default();
        }
        if self.call.vote(summary.call == stall.call, growth) {
            (summary.call, summary.fix) = (stall.call.clone(), stall.fix.clone());
        }
    }
}

/// Boyer and Moore's majority vote, weighted by seconds. A value that has more than half of the
/// seconds always ends up as the leader.
#[derive(Default)]
struct Majority {
    lead: f64,
}

impl Majority {
    /// Counts `seconds` for the leader or for a rival. Returns whether the one voted for now leads.
    fn vote(&mut self, is_for_leader: bool, seconds: f64) -> bool {
        let lead = self.lead + if is_for_leader { seconds } else { -seconds };
        self.lead = lead.abs();
        is_for_leader || lead <= 0.0
    }
}

#[derive(Default)]
pub struct Sites {
    by_id: HashMap<String, SiteEntry>,
    rows: BTreeMap<SiteRow, f64>,
    /// The time that had no row.
    other_seconds: f64,
}

impl Sites {
    pub fn summary(&self, id: &str) -> Option<&SiteSummary> {
        self.by_id.get(id).map(|entry| &entry.summary)
    }

    /// The site with most time comes first. The sites of `ongoing` stalls are listed even if they
    /// have no time yet, so that every id in a record leads somewhere.
    pub fn summaries<'a>(&self, ongoing: impl Iterator<Item = &'a Stall>) -> Vec<SiteSummary> {
        let mut sites: Vec<_> = self.by_id.values().map(|it| it.summary.clone()).collect();
        for (stall, site) in ongoing.filter_map(|stall| Some((stall, stall.site.as_ref()?))) {
            if sites.iter().all(|known| known.site.id != site.id) {
                let mut entry = SiteEntry::new(site, stall);
                entry.add(site, stall, 0.0);
                sites.push(SiteSummary { count: 1, ..entry.summary });
            }
        }
        sites.sort_by(|a, b| b.total_seconds.total_cmp(&a.total_seconds));
        sites
    }

    pub fn rows(&self) -> (Vec<(SiteRow, f64)>, f64) {
        (
            self.rows.iter().map(|(row, seconds)| (row.clone(), *seconds)).collect(),
            self.other_seconds,
        )
    }

    /// Adds `growth`, which is the part of the stall that is new. The stall `is_new` to a site that
    /// has had none of its time yet.
    pub fn add(&mut self, stall: &Stall, growth: f64, is_new: bool) {
        self.add_to_row(stall, growth);
        let Some(site) = &stall.site else { return };
        if self.by_id.len() == MAX_SITES && !self.by_id.contains_key(&site.id) {
            let summaries = self.by_id.values().map(|entry| &entry.summary);
            let least = summaries.min_by(|a, b| a.total_seconds.total_cmp(&b.total_seconds));
            least.map(|least| least.site.id.clone()).and_then(|id| self.by_id.remove(&id));
        }
        let entry =
            self.by_id.entry(site.id.clone()).or_insert_with(|| SiteEntry::new(site, stall));
        entry.summary.count += u64::from(is_new || entry.summary.count == 0);
        entry.add(site, stall, growth);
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
        // One site under ever new handlers or lines must not use up the rows of all the others.
        if !self.rows.contains_key(&row) {
            let of_site = || self.rows.keys().filter(|other| other.site == row.site);
            if of_site().count() >= MAX_ROWS_OF_A_SITE {
                let shared = of_site().find(|it| it.handler == "other").unwrap_or(&row);
                let (function, location) = (shared.function.clone(), shared.location.clone());
                row = SiteRow { handler: "other".to_owned(), function, location, ..row };
            }
        }
        if self.rows.len() < MAX_ROWS || self.rows.contains_key(&row) {
            *self.rows.entry(row).or_default() += seconds;
        } else {
            self.other_seconds += seconds;
        }
    }
}

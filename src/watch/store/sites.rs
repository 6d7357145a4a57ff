//! Stalled time by site: a summary of each, and the rows of the site metric.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::record::{Cause, SiteSummary, Stall};

/// How many sites are summarised. Past this, the one that has lost least time makes room.
const MAX_SITES: usize = 1024;
/// How many rows the site metric has. Time past them adds up under `other`.
const MAX_ROWS: usize = 256;
/// Once a site has this many rows, its further handlers share one.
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

/// A site's summary, and the votes on which of its handlers and causes it shows.
struct SiteEntry {
    summary: SiteSummary,
    handler: Majority,
    cause: Majority,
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

    /// The site with most time comes first.
    pub fn summaries(&self) -> Vec<SiteSummary> {
        let mut sites: Vec<_> = self.by_id.values().map(|it| it.summary.clone()).collect();
        sites.sort_by(|a, b| b.total_seconds.total_cmp(&a.total_seconds));
        sites
    }

    pub fn rows(&self) -> (Vec<(SiteRow, f64)>, f64) {
        (
            self.rows.iter().map(|(row, seconds)| (row.clone(), *seconds)).collect(),
            self.other_seconds,
        )
    }

    /// Takes an ongoing stall, which had lasted `seconds`, out of the summary of site `id`. A summary
    /// is no counter, so when the blame moves to `next`, the whole stall moves with it.
    pub fn take_back(&mut self, id: &str, seconds: f64, next: Option<&str>) {
        let Some(SiteEntry { summary, .. }) = self.by_id.get_mut(id) else { return };
        summary.count = summary.count.saturating_sub(1);
        summary.total_seconds -= seconds;
        if summary.count == 0 && next != Some(id) {
            self.by_id.remove(id);
        }
    }

    /// Adds a stall that has lasted `seconds`, of which `growth` are new.
    pub fn add(&mut self, stall: &Stall, seconds: f64, growth: f64) {
        self.add_to_row(stall, growth);
        let Some(site) = &stall.site else { return };
        if self.by_id.len() == MAX_SITES && !self.by_id.contains_key(&site.id) {
            let summaries = self.by_id.values().map(|entry| &entry.summary);
            let least = summaries.min_by(|a, b| a.total_seconds.total_cmp(&b.total_seconds));
            least.map(|least| least.site.id.clone()).and_then(|id| self.by_id.remove(&id));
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
            self.by_id.entry(site.id.clone()).or_insert_with(first);
        summary.suspected = stall.suspected && (summary.suspected || summary.count == 0);
        summary.count += 1;
        summary.total_seconds += seconds;
        summary.worst_seconds = summary.worst_seconds.max(stall.duration_seconds);
        summary.last_seen = summary.last_seen.max(stall.started_at);
        let name = stall.handler.as_deref().unwrap_or_default();
        if handler.vote(summary.handler == name, growth) {
            name.clone_into(&mut summary.handler);
        }
        if cause.vote(summary.cause == stall.cause, growth) {
            summary.cause = stall.cause;
            summary.fix.clone_from(&stall.fix);
        }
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
        if !self.rows.contains_key(&row)
            && self.rows.keys().filter(|other| other.site == row.site).count() >= MAX_ROWS_OF_A_SITE
        {
            row.handler = "other".to_owned();
        }
        if self.rows.len() < MAX_ROWS || self.rows.contains_key(&row) {
            *self.rows.entry(row).or_default() += seconds;
        } else {
            self.other_seconds += seconds;
        }
    }
}

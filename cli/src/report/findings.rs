//! Groups stalls into findings, so that each thing to fix is listed once.

use std::collections::{BTreeMap, BTreeSet};

use loopwatch::internal::holder_lines;
use loopwatch::record::{Cause, Line, Site, SiteSummary, Stall};

/// The stalls of one site, or those of one cause and handler that have no site.
pub struct Finding<'a> {
    pub site: Option<&'a Site>,
    /// The ids that the service had for the site, where `symbolize` has given it another.
    pub live_ids: BTreeSet<&'a str>,
    pub handler: Option<&'a str>,
    /// The cause that took most time.
    pub cause: Cause,
    pub call: Option<&'a str>,
    /// The hottest first, each with its time in all the stalls.
    pub lines: Vec<Line>,
    pub fix: &'a str,
    pub suspected: bool,
    pub ongoing: bool,
    pub count: u64,
    pub total_seconds: f64,
    pub worst_seconds: f64,
    /// The longest stall of that cause that still has a record.
    pub example: Option<&'a Stall>,
    /// The longest stall that says who held its lock.
    pub with_holder: Option<&'a Stall>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key<'a> {
    Site(&'a str),
    NoSite(Cause, Option<&'a str>),
}

/// Returns the findings, with the one that cost most time first. A site's entry in `totals` also
/// counts the stalls whose records are no longer kept.
pub fn gather<'a>(
    stalls: impl Iterator<Item = &'a Stall>,
    totals: &'a [SiteSummary],
) -> Vec<Finding<'a>> {
    let mut groups = BTreeMap::<_, (Vec<_>, _)>::new();
    for stall in stalls {
        let no_site = Key::NoSite(stall.cause, blamed_handler(stall));
        let key = stall.site.as_ref().map_or(no_site, |site| Key::Site(&site.id));
        groups.entry(key).or_default().0.push(stall);
    }
    for total in totals {
        groups.entry(Key::Site(&total.site.id)).or_default().1 = Some(total);
    }
    let mut findings: Vec<_> =
        groups.values().map(|(stalls, total)| Finding::of(stalls, *total)).collect();
    findings.sort_by(|a, b| b.total_seconds.total_cmp(&a.total_seconds));
    findings
}

impl<'a> Finding<'a> {
    fn of(stalls: &[&'a Stall], total: Option<&'a SiteSummary>) -> Self {
        let of_cause = |cause| stalls.iter().copied().filter(move |it| it.cause == cause);
        let seconds_of = |cause| of_cause(cause).map(|it| it.duration_seconds).sum::<f64>();
        let causes = Cause::ALL.into_iter().filter(|&cause| of_cause(cause).next().is_some());
        let heaviest = causes.max_by(|&a, &b| seconds_of(a).total_cmp(&seconds_of(b)));
        let cause = total.map(|total| total.cause).or(heaviest).unwrap_or_default();
        let by_length = |a: &&Stall, b: &&Stall| a.duration_seconds.total_cmp(&b.duration_seconds);
        let example = of_cause(cause).max_by(by_length);
        let names_holder = |it: &&Stall| !holder_lines(it).is_empty();
        let lengths = || stalls.iter().map(|it| it.duration_seconds);
        let recorded = Self {
            site: example.and_then(|it| it.site.as_ref()),
            live_ids: stalls.iter().filter_map(|it| it.site.as_ref()?.live_id.as_deref()).collect(),
            handler: example.and_then(blamed_handler),
            cause,
            call: example.and_then(|it| it.call.as_deref()),
            lines: add_up(stalls.iter().flat_map(|it| &it.lines)),
            fix: example.map_or("", |it| &it.fix),
            suspected: stalls.iter().all(|it| it.suspected),
            ongoing: stalls.iter().any(|it| it.ongoing),
            count: stalls.len() as u64,
            total_seconds: lengths().sum(),
            worst_seconds: lengths().fold(0.0, f64::max),
            example,
            with_holder: of_cause(cause).filter(names_holder).max_by(by_length),
        };
        let Some(total) = total else { return recorded };
        Self {
            site: Some(&total.site),
            handler: Some(&total.handler),
            call: total.call.as_deref(),
            lines: total.lines.clone(),
            fix: &total.fix,
            suspected: total.suspected,
            count: recorded.count.max(total.count),
            total_seconds: recorded.total_seconds.max(total.total_seconds),
            worst_seconds: recorded.worst_seconds.max(total.worst_seconds),
            ..recorded
        }
    }
}

fn add_up<'a>(lines: impl Iterator<Item = &'a Line>) -> Vec<Line> {
    let mut totals = BTreeMap::<_, Line>::new();
    for line in lines {
        let total = totals.entry((&line.file, line.line, &line.function));
        total.and_modify(|it| it.seconds += line.seconds).or_insert_with(|| line.clone());
    }
    let mut lines: Vec<_> = totals.into_values().collect();
    lines.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    lines
}

fn blamed_handler(stall: &Stall) -> Option<&str> {
    stall.handler.as_deref().filter(|_| stall.cause.blames_code())
}

//! Stalls gathered into findings: one for each thing that there is to fix.

use std::collections::BTreeMap;

use loopwatch::record::{Cause, Site, SiteSummary, Stall};

/// The stalls of one site, or those of one cause and handler that have no site.
#[derive(Default)]
pub struct Finding<'a> {
    pub site: Option<&'a Site>,
    pub handler: Option<&'a str>,
    pub cause: Cause,
    pub fix: &'a str,
    pub suspected: bool,
    pub ongoing: bool,
    pub count: u64,
    pub total_seconds: f64,
    pub worst_seconds: f64,
    /// The longest stall whose record is at hand.
    pub example: Option<&'a Stall>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key<'a> {
    Site(&'a str),
    Unsited(Cause, Option<&'a str>),
}

/// The costliest first. A site's entry in `totals` counts stalls whose records are gone, too.
pub fn gather<'a>(
    stalls: impl Iterator<Item = &'a Stall>,
    totals: &'a [SiteSummary],
) -> Vec<Finding<'a>> {
    let mut findings = BTreeMap::new();
    for stall in stalls {
        let handler = stall.handler.as_deref().filter(|_| stall.cause.blames_code());
        let site = stall.site.as_ref();
        let key = site.map_or(Key::Unsited(stall.cause, handler), |site| Key::Site(&site.id));
        let finding = findings.entry(key).or_insert(Finding { suspected: true, ..<_>::default() });
        finding.count += 1;
        finding.total_seconds += stall.duration_seconds;
        finding.suspected &= stall.suspected;
        finding.ongoing |= stall.ongoing;
        if finding.example.is_none() || stall.duration_seconds > finding.worst_seconds {
            (finding.site, finding.handler, finding.example) = (site, handler, Some(stall));
            (finding.cause, finding.fix) = (stall.cause, &stall.fix);
            finding.worst_seconds = stall.duration_seconds;
        }
    }
    for total in totals {
        let finding = findings.entry(Key::Site(&total.site.id)).or_insert(Finding {
            site: Some(&total.site),
            handler: Some(&total.handler),
            cause: total.cause,
            fix: &total.fix,
            ..<_>::default()
        });
        finding.suspected = total.suspected;
        finding.count = finding.count.max(total.count);
        finding.total_seconds = finding.total_seconds.max(total.total_seconds);
        finding.worst_seconds = finding.worst_seconds.max(total.worst_seconds);
    }
    let mut findings: Vec<_> = findings.into_values().collect();
    findings.sort_by(|a, b| b.total_seconds.total_cmp(&a.total_seconds));
    findings
}

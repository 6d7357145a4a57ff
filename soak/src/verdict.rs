//! The figures of a whole run, and whether they are good enough.

use std::time::Duration;

use loopwatch::record::{Cause, SiteSummary};

use crate::client::{Connection, get};
use crate::footprint::Footprint;
use crate::load::Tally;
use crate::scrape::Scrape;
use crate::subject::Subject;

const MIN_CONNECTIONS: usize = 10_000;
/// Makes more than 100,000 in twenty minutes.
const MIN_STALLS_A_SECOND: u64 = 84;
/// The site metric's limit, and its row for the rest.
const MAX_SITE_SERIES: usize = 257;

type Measure = fn(&Footprint) -> usize;

/// How far each may rise from the most of the first half, in which the tables fill, to the end.
const ALLOWED_GROWTH: [(&str, Measure, usize); 8] = [
    // The symbol cache fills to 2 MB and starts again, and the newest records differ in size.
    ("kB of heap", |it| it.heap_kb, 3 * 1024),
    // Each block that a table keeps may hold a whole page, among those that the buffers left.
    ("kB resident at rest", |it| it.resident_kb, 32 * 1024),
    // The connections' buffers are mostly untouched at first, and become resident with reuse.
    ("kB resident under load", |it| it.peak.resident_kb, 64 * 1024),
    ("descriptors", |it| it.held.descriptors, 0),
    ("threads", |it| it.held.threads, 0),
    ("timers", |it| it.held.timers, 0),
    // The shop's 18 pool threads may be there or not, with four each, and libc keeps a few stacks.
    ("mappings", |it| it.held.mappings, 100),
    ("series besides the sites'", |it| it.other_series, 0),
];

pub struct Run<'a> {
    pub length: Duration,
    pub tally: &'a Tally,
    pub abuses: u64,
    pub scrapes: u64,
    pub footprints: Vec<Footprint>,
}

/// Prints each finding, and remembers whether all were good.
struct Verdict(bool);

impl Verdict {
    fn check(&mut self, is_good: bool, finding: String) {
        println!("{} {finding}", if is_good { "ok    " } else { "FAILED" });
        self.0 &= is_good;
    }
}

impl Run<'_> {
    pub async fn judge(&self, subject: &Subject) -> bool {
        let mut verdict = Verdict(true);
        let endpoint = Connection::open(subject.endpoint).await;
        // In this order, each stall that has a record has been counted.
        let records = get(subject.shop, "/soak/records").await;
        let scrape = Scrape::take(&endpoint).await;
        self.judge_load(&scrape, &mut verdict);
        self.judge_stalls(&scrape, &records, &mut verdict);
        judge_sites(&endpoint.get("/api/sites").await, &mut verdict);
        self.judge_growth(&mut verdict);
        verdict.0
    }

    fn judge_load(&self, scrape: &Scrape, verdict: &mut Verdict) {
        let Self { length, tally, abuses, scrapes, .. } = self;
        let [replies, connections, dlopens] =
            [&tally.replies, &tally.connections, &tally.dlopens].map(|count| count.get());
        println!(
            "{length:?} of load: {replies} right replies on {connections} connections, \
             {scrapes} scrapes, {dlopens} stalls in dlopen and dlclose, and {abuses} each of \
             thread dumps, stops and shortages of descriptors"
        );
        let held = self.footprints.iter().map(|it| it.peak.connections).max().unwrap_or(0);
        verdict.check(held >= MIN_CONNECTIONS, format!("{held} connections at once"));
        let refused: f64 = scrape.values("loopwatch_accept_errors_total").sum();
        verdict.check(refused > 0.0, format!("{refused} accepts failed for want of a descriptor"));
    }

    fn judge_stalls(&self, scrape: &Scrape, records: &str, verdict: &mut Verdict) {
        let total = |prefix: &str| scrape.values(prefix).sum::<f64>();
        let (planted, counted) = (self.tally.planted.get(), total("loopwatch_stalls_total") as u64);
        let least = self.length.as_secs() * MIN_STALLS_A_SECOND;
        verdict.check(planted >= least, format!("{planted} stalls planted, of {least} wanted"));
        let (records, found): (Vec<u64>, u64) = serde_json::from_str(records).unwrap();
        let (mut recorded, mut blamed) = (0, 0);
        for (cause, count) in Cause::ALL.into_iter().zip(records) {
            let seconds = total(&format!("loopwatch_stall_seconds_total{{cause=\"{cause}\""));
            verdict.check(count > 0 && seconds > 0.0, format!("{cause}: {count}, {seconds:.1} s"));
            recorded += count;
            blamed += if cause.blames_code() { count } else { 0 };
        }
        verdict.check(
            counted >= recorded && recorded >= planted,
            format!(
                "{counted} stalls counted and {recorded} recorded, of which {blamed} blame code"
            ),
        );
        // A dispatch has the name that held it longest, which a wait for a CPU can make another.
        let found_enough = found >= planted - planted / 50;
        verdict.check(found_enough, format!("{found} records are of planted stalls"));
        println!("       {} samples dropped", total("loopwatch_samples_dropped_total"));
    }

    fn judge_growth(&self, verdict: &mut Verdict) {
        let first_half = &self.footprints[..self.footprints.len() / 2];
        let last = self.footprints.last().expect("there are rounds");
        for (what, measure, allowed) in ALLOWED_GROWTH {
            let (half, end) = (first_half.iter().map(measure).max().unwrap_or(0), measure(last));
            let finding = format!("{what}: {half} in the first half, {end} at the end");
            verdict.check(end <= half + allowed, finding);
        }
        let rows = last.site_series;
        verdict.check(rows <= MAX_SITE_SERIES, format!("{rows} site series"));
    }
}

/// Each line that the shop marks as a fault must have been found.
fn judge_sites(sites: &str, verdict: &mut Verdict) {
    let mut sites: serde_json::Value = serde_json::from_str(sites).unwrap();
    let sites: Vec<SiteSummary> = serde_json::from_value(sites["sites"].take()).unwrap();
    let lines = (1..).zip(include_str!("../../cli/src/demo/shop.rs").lines());
    for (line, _) in lines.filter(|(_, text)| text.contains("// FAULT")) {
        let location = format!("demo/shop.rs:{line}");
        let found = sites.iter().filter(|it| it.site.location().ends_with(&location));
        let count: u64 = found.map(|it| it.count).sum();
        verdict.check(count > 0, format!("{count} stalls at {location}"));
    }
}

//! Prints the figures of a whole run, and checks each against its limit.

use std::time::Duration;

use loopwatch::record::{Cause, SiteSummary};

use super::client::{Connection, get};
use super::load::Counts;
use super::process::ServiceProcess;
use super::scrape::Scrape;
use super::usage::Usage;

const MIN_CONNECTIONS: usize = 10_000;
/// This rate gives more than 100,000 stalls in twenty minutes.
const MIN_STALLS_PER_SECOND: u64 = 84;
/// The site metric has at most 256 series, and one more for all other sites.
const MAX_SITE_SERIES: usize = 257;

type Measure = fn(&Usage) -> usize;

/// How much each measure may grow by the last round. The baseline is its highest value in the first
/// half of the run, during which the bounded tables fill up.
const ALLOWED_GROWTH: [(&str, Measure, usize); 8] = [
    // The symbol cache fills to 2 MB and starts again, and the newest records differ in size.
    ("kB of heap", |it| it.heap_kb, 3 * 1024),
    // Each block that a table keeps can pin a whole page that freed buffers would have given back.
    ("kB resident at rest", |it| it.resident_kb, 32 * 1024),
    // The connections' buffers are mostly untouched at first, and become resident with reuse.
    ("kB resident under load", |it| it.peak.resident_kb, 64 * 1024),
    ("descriptors", |it| it.kernel.descriptors, 0),
    ("threads", |it| it.kernel.threads, 0),
    ("timers", |it| it.kernel.timers, 0),
    // Each of the shop's 18 pool threads has four mappings while it lives, and libc caches a few
    // stacks.
    ("mappings", |it| it.kernel.mappings, 100),
    ("series besides the sites'", |it| it.other_series, 0),
];

pub struct Run<'a> {
    pub length: Duration,
    pub counts: &'a Counts,
    pub disruptions: u64,
    pub scrapes: u64,
    pub rounds: Vec<Usage>,
}

/// Prints each finding, and remembers whether all were good.
struct Checklist(bool);

impl Checklist {
    fn check(&mut self, is_good: bool, finding: String) {
        println!("{} {finding}", if is_good { "ok    " } else { "FAILED" });
        self.0 &= is_good;
    }
}

impl Run<'_> {
    pub async fn check(&self, service: &ServiceProcess) -> bool {
        let mut checklist = Checklist(true);
        let endpoint = Connection::open(service.endpoint).await;
        // The records are read before the metrics, so that every stall with a record has been counted.
        let records = get(service.shop, "/soak/records").await;
        let scrape = Scrape::take(&endpoint).await;
        self.check_load(&scrape, &mut checklist);
        self.check_stalls(&scrape, &records, &mut checklist);
        check_sites(&endpoint.get("/api/sites").await, &mut checklist);
        self.check_growth(&mut checklist);
        checklist.0
    }

    fn check_load(&self, scrape: &Scrape, checklist: &mut Checklist) {
        let Self { length, counts, disruptions, scrapes, .. } = self;
        let [replies, connections, dlopens] =
            [&counts.replies, &counts.connections, &counts.dlopens].map(|count| count.get());
        println!(
            "{length:?} of load: {replies} right replies on {connections} connections, \
             {scrapes} scrapes, {dlopens} stalls in dlopen and dlclose, and {disruptions} each of \
             thread dumps, stops and shortages of descriptors"
        );
        let held = self.rounds.iter().map(|it| it.peak.connections).max().unwrap_or(0);
        checklist.check(held >= MIN_CONNECTIONS, format!("{held} connections at once"));
        let refused: f64 = scrape.values("loopwatch_accept_errors_total").sum();
        checklist
            .check(refused > 0.0, format!("{refused} accepts failed for want of a descriptor"));
    }

    fn check_stalls(&self, scrape: &Scrape, records: &str, checklist: &mut Checklist) {
        let total = |prefix: &str| scrape.values(prefix).sum::<f64>();
        let (planted, counted) =
            (self.counts.planted.get(), total("loopwatch_stalls_total") as u64);
        let least = self.length.as_secs() * MIN_STALLS_PER_SECOND;
        checklist.check(planted >= least, format!("{planted} stalls planted, of {least} wanted"));
        let (records, found): (Vec<u64>, u64) = serde_json::from_str(records).unwrap();
        let (mut recorded, mut blamed) = (0, 0);
        for (cause, count) in Cause::ALL.into_iter().zip(records) {
            let seconds = total(&format!("loopwatch_stall_seconds_total{{cause=\"{cause}\""));
            checklist
                .check(count > 0 && seconds > 0.0, format!("{cause}: {count}, {seconds:.1} s"));
            recorded += count;
            blamed += if cause.blames_code() { count } else { 0 };
        }
        checklist.check(
            counted >= recorded && recorded >= planted,
            format!(
                "{counted} stalls counted and {recorded} recorded, of which {blamed} blame code"
            ),
        );
        // A stall takes the name that held its dispatch longest. If the thread waited for a CPU
        // outside the planted fault, that can be another name, so 2% may be missing.
        let found_enough = found >= planted - planted / 50;
        checklist.check(found_enough, format!("{found} records are of planted stalls"));
        println!("       {} samples dropped", total("loopwatch_samples_dropped_total"));
    }

    fn check_growth(&self, checklist: &mut Checklist) {
        let first_half = &self.rounds[..self.rounds.len() / 2];
        let last = self.rounds.last().expect("there are rounds");
        for (what, measure, allowed) in ALLOWED_GROWTH {
            let (half, end) = (first_half.iter().map(measure).max().unwrap_or(0), measure(last));
            let finding = format!("{what}: {half} in the first half, {end} at the end");
            checklist.check(end <= half + allowed, finding);
        }
        let rows = last.site_series;
        checklist.check(rows <= MAX_SITE_SERIES, format!("{rows} site series"));
    }
}

/// Checks that each line that the shop marks as a fault was reported as a site.
fn check_sites(sites: &str, checklist: &mut Checklist) {
    let mut sites: serde_json::Value = serde_json::from_str(sites).unwrap();
    let sites: Vec<SiteSummary> = serde_json::from_value(sites["sites"].take()).unwrap();
    let lines = (1..).zip(include_str!("../../../cli/src/demo/shop.rs").lines());
    for (line, _) in lines.filter(|(_, text)| text.contains("// FAULT")) {
        let location = format!("demo/shop.rs:{line}");
        let found = sites.iter().filter(|it| it.site.location().ends_with(&location));
        let count: u64 = found.map(|it| it.count).sum();
        checklist.check(count > 0, format!("{count} stalls at {location}"));
    }
}

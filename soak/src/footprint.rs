//! What the service holds, under load and at rest.

use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{fmt, fs};

use loopwatch::record::Report;
use loopwatch::time::sleep;
use rustix::process::Pid;

use crate::client::{Connection, HANG, get};
use crate::load::Load;
use crate::scrape::Scrape;
use crate::subject::Subject;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// The most that was seen during a round.
#[derive(Clone, Copy, Default)]
pub struct Peak {
    pub resident_kb: usize,
    pub connections: usize,
}

pub async fn peak(pid: Pid, load: Rc<Load>, until: Instant) -> Peak {
    let mut peak = Peak::default();
    while Instant::now() < until {
        sleep(LOOK_EVERY).await;
        peak.resident_kb = peak.resident_kb.max(resident_kb(pid));
        peak.connections = peak.connections.max(load.connected());
    }
    peak
}

/// What the kernel holds for the process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Held {
    pub descriptors: usize,
    pub threads: usize,
    pub timers: usize,
    pub mappings: usize,
}

impl Held {
    fn by(pid: Pid) -> Self {
        // The shop's two pools keep idle threads for longer than a rest lasts, and have fixed sizes.
        let is_the_shops = |name: String| ["pool-database", "pool-images"].contains(&name.trim());
        let threads = entries(pid, "task")
            .filter(|task| !fs::read_to_string(task.path().join("comm")).is_ok_and(is_the_shops));
        Self {
            descriptors: entries(pid, "fd").count(),
            threads: threads.count(),
            timers: read(pid, "timers").matches("ID:").count(),
            mappings: read(pid, "maps").lines().count(),
        }
    }
}

pub struct Footprint {
    pub peak: Peak,
    pub held: Held,
    pub heap_kb: usize,
    pub resident_kb: usize,
    /// The site metric's, which gains rows up to its limit, and all the others.
    pub site_series: usize,
    pub other_series: usize,
}

impl Footprint {
    /// Waits for the service to settle, and checks that it is well.
    pub async fn at_rest(subject: &Subject, peak: Peak) -> Self {
        let (began, mut before) = (Instant::now(), None);
        let held = loop {
            let report = get(subject.endpoint, "/api/stalls").await;
            let stalls = Report::parse(report.as_bytes()).unwrap().stalls;
            let ongoing = stalls.iter().find(|stall| stall.ongoing);
            sleep(LOOK_EVERY).await;
            let held = Held::by(subject.pid);
            if before.replace(held) == Some(held) && ongoing.is_none() {
                break held;
            }
            assert!(began.elapsed() < HANG, "the service does not come to rest: {ongoing:?}");
        };
        let heap_bytes: usize = get(subject.shop, "/soak/heap").await.parse().unwrap();
        let endpoint = Connection::open(subject.endpoint).await;
        endpoint.get("/healthz").await;
        let scrape = Scrape::take(&endpoint).await;
        let site_series = scrape.values("loopwatch_site_stall_seconds_total").count();
        let other_series = scrape.0.len() - site_series;
        let (heap_kb, resident_kb) = (heap_bytes / 1024, resident_kb(subject.pid));
        Self { peak, held, heap_kb, resident_kb, site_series, other_series }
    }
}

impl fmt::Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            peak: Peak { resident_kb: peak_kb, .. },
            heap_kb,
            resident_kb,
            site_series,
            other_series,
            ..
        } = self;
        let Held { descriptors, threads, timers, mappings } = self.held;
        write!(
            f,
            "{peak_kb} kB resident under load; at rest, {resident_kb} kB resident, \
             {heap_kb} kB of heap, \
             {descriptors} descriptors, {threads} threads, {timers} timers, {mappings} mappings, \
             {site_series} site series and {other_series} others"
        )
    }
}

/// What is resident and is no file's.
fn resident_kb(pid: Pid) -> usize {
    let status = read(pid, "status");
    let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    field.expect("the service is alive").trim_end_matches("kB").trim().parse().unwrap()
}

fn read(pid: Pid, name: &str) -> String {
    fs::read_to_string(format!("/proc/{}/{name}", pid.as_raw_pid())).unwrap()
}

fn entries(pid: Pid, name: &str) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(format!("/proc/{}/{name}", pid.as_raw_pid())).unwrap().flatten()
}

//! Measures the service's use of memory and other resources, under load and at rest.

use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{fmt, fs};

use loopwatch::record::Report;
use loopwatch::time::sleep;
use rustix::process::Pid;

use super::client::{Connection, TIMEOUT, get};
use super::load::Load;
use super::process::ServiceProcess;
use super::scrape::Scrape;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The highest values that were seen during a round.
#[derive(Clone, Copy, Default)]
pub struct Peak {
    pub resident_kb: usize,
    pub connections: usize,
}

pub async fn peak(pid: Pid, load: Rc<Load>, until: Instant) -> Peak {
    let mut peak = Peak::default();
    while Instant::now() < until {
        sleep(POLL_INTERVAL).await;
        peak.resident_kb = peak.resident_kb.max(resident_kb(pid));
        peak.connections = peak.connections.max(load.connected());
    }
    peak
}

/// The numbers of kernel objects that the process holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct KernelResources {
    pub descriptors: usize,
    pub threads: usize,
    pub timers: usize,
    pub mappings: usize,
}

impl KernelResources {
    fn of(pid: Pid) -> Self {
        // The threads of the shop's two pools are left out. Those pools have fixed sizes, and keep
        // idle threads for longer than a rest lasts.
        let is_shop_pool = |name: String| ["pool-database", "pool-images"].contains(&name.trim());
        let threads = entries(pid, "task")
            .filter(|task| !fs::read_to_string(task.path().join("comm")).is_ok_and(is_shop_pool));
        Self {
            descriptors: entries(pid, "fd").count(),
            threads: threads.count(),
            timers: read(pid, "timers").matches("ID:").count(),
            mappings: read(pid, "maps").lines().count(),
        }
    }
}

/// What the service used in one round. All but `peak` is measured at rest, after the round.
pub struct Usage {
    pub peak: Peak,
    pub kernel: KernelResources,
    pub heap_kb: usize,
    pub resident_kb: usize,
    /// The site metric's series are counted apart, because they may grow up to the metric's limit.
    pub site_series: usize,
    pub other_series: usize,
}

impl Usage {
    /// Waits for the service to settle, checks that it is healthy, and measures it.
    pub async fn at_rest(service: &ServiceProcess, peak: Peak) -> Self {
        let (began, mut before) = (Instant::now(), None);
        let kernel = loop {
            let report = get(service.endpoint, "/api/stalls").await;
            let stalls = Report::parse(report.as_bytes()).unwrap().stalls;
            let ongoing = stalls.iter().find(|stall| stall.ongoing);
            sleep(POLL_INTERVAL).await;
            let kernel = KernelResources::of(service.pid);
            if before.replace(kernel) == Some(kernel) && ongoing.is_none() {
                break kernel;
            }
            assert!(began.elapsed() < TIMEOUT, "the service does not come to rest: {ongoing:?}");
        };
        let heap_bytes: usize = get(service.shop, "/soak/heap").await.parse().unwrap();
        let endpoint = Connection::open(service.endpoint).await;
        endpoint.get("/healthz").await;
        let scrape = Scrape::take(&endpoint).await;
        let site_series = scrape.values("loopwatch_site_stall_seconds_total").count();
        let other_series = scrape.0.len() - site_series;
        let (heap_kb, resident_kb) = (heap_bytes / 1024, resident_kb(service.pid));
        Self { peak, kernel, heap_kb, resident_kb, site_series, other_series }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            peak: Peak { resident_kb: peak_kb, .. },
            heap_kb,
            resident_kb,
            site_series,
            other_series,
            ..
        } = self;
        let KernelResources { descriptors, threads, timers, mappings } = self.kernel;
        write!(
            f,
            "{peak_kb} kB resident under load; at rest, {resident_kb} kB resident, \
             {heap_kb} kB of heap, \
             {descriptors} descriptors, {threads} threads, {timers} timers, {mappings} mappings, \
             {site_series} site series and {other_series} others"
        )
    }
}

/// Returns the resident memory that is not backed by a file.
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

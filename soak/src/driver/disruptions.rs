//! Disrupts the service while it is under load: thread dumps, threads that exit in a stall,
//! SIGSTOP, and running out of descriptors.

use std::time::{Duration, Instant};

use loopwatch::record::Report;
use loopwatch::time::{sleep, sleep_until};
use rustix::process::{Signal, kill_process};

use super::client::Connection;
use super::load::Load;
use super::process::ServiceProcess;
use crate::service::{LOOPS, SHORT_LIVED_THREADS};

const INTERVAL: Duration = Duration::from_secs(4);
const STOPPED_FOR: Duration = Duration::from_millis(400);

/// Applies every disruption in turn until the time is up, and returns how often it did so.
pub async fn repeat(service: &ServiceProcess, load: &Load, until: Instant) -> u64 {
    let mut times = 0;
    while Instant::now() + INTERVAL < until {
        sleep(INTERVAL).await;
        let connection = Connection::open(service.shop).await;
        inspect(service).await;
        load.call_soak(&connection, "threads", times).await;
        load.counts.planted.update(|count| count + SHORT_LIVED_THREADS);
        load.with_robust_faults(async {
            stop_for_a_while(service).await;
            load.call_soak(&connection, "exhaust", times).await;
        })
        .await;
        times += 1;
    }
    sleep_until(until).await;
    times
}

/// Takes a thread dump, and requests every other route that the endpoint computes on demand.
async fn inspect(service: &ServiceProcess) {
    let endpoint = Connection::open(service.endpoint).await;
    let dump = endpoint.get("/api/threads").await;
    for thread in (1..LOOPS).map(|number| format!("loopwatch-{number}")) {
        assert!(dump.contains(&thread), "the thread dump lacks {thread}: {dump}");
    }
    let report = Report::parse(endpoint.get("/api/stalls").await.as_bytes()).unwrap();
    assert!(!report.stalls.is_empty(), "no stall is on record");
    for path in ["/api/sites", "/api/pools", "/debug/pprof/stalls"] {
        assert!(!endpoint.get(path).await.is_empty(), "{path} is empty");
    }
}

async fn stop_for_a_while(service: &ServiceProcess) {
    // A stop counts as a stall only if a loop is busy, so a slow request is started first.
    let shop = Connection::open(service.shop).await;
    let backup = loopwatch::spawn(async move { shop.request("POST /backup/150ms").await });
    sleep(Duration::from_millis(100)).await;
    kill_process(service.pid, Signal::STOP).unwrap();
    sleep(STOPPED_FOR).await;
    kill_process(service.pid, Signal::CONT).unwrap();
    assert_eq!(backup.await.unwrap(), (200, "backed up\n".to_owned()));
}

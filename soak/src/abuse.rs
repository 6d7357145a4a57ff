//! What is done to the service while the load goes on.

use std::time::{Duration, Instant};

use loopwatch::record::Report;
use loopwatch::time::{sleep, sleep_until};
use rustix::process::{Signal, kill_process};

use crate::client::Connection;
use crate::load::Load;
use crate::service::{LOOPS, VISITING_THREADS};
use crate::subject::Subject;

const GAP: Duration = Duration::from_secs(4);
const STOPPED_FOR: Duration = Duration::from_millis(400);

/// Goes through every abuse, again and again. Returns how many times.
pub async fn repeat(subject: &Subject, load: &Load, until: Instant) -> u64 {
    let mut times = 0;
    while Instant::now() + GAP < until {
        sleep(GAP).await;
        let connection = Connection::open(subject.shop).await;
        inspect(subject).await;
        load.call_soak(&connection, "threads", times).await;
        load.tally.planted.update(|count| count + VISITING_THREADS);
        load.with_hardy_faults(async {
            stop_for_a_while(subject).await;
            load.call_soak(&connection, "exhaust", times).await;
        })
        .await;
        times += 1;
    }
    sleep_until(until).await;
    times
}

/// Takes a thread dump, and asks for all else that the endpoint works out on demand.
async fn inspect(subject: &Subject) {
    let endpoint = Connection::open(subject.endpoint).await;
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

async fn stop_for_a_while(subject: &Subject) {
    // A stop is a stall only if it catches a loop at work.
    let shop = Connection::open(subject.shop).await;
    let backup = loopwatch::spawn(async move { shop.ask("POST /backup/150ms").await });
    sleep(Duration::from_millis(100)).await;
    kill_process(subject.pid, Signal::STOP).unwrap();
    sleep(STOPPED_FOR).await;
    kill_process(subject.pid, Signal::CONT).unwrap();
    assert_eq!(backup.await.unwrap(), (200, "backed up\n".to_owned()));
}

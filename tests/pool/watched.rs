//! What the watch and the endpoint say of pools.

use std::time::Duration;

use loopwatch::pool::Pool;
use loopwatch::pool::report::{Binding, Overview};
use loopwatch::record::Cause;
use loopwatch::{Runtime, Watch};

use crate::support::{TEST_TIMEOUT, http_get, is_alone_with, pool, wait_until};

fn get(runtime: &Runtime, path: &str) -> String {
    let (status, body) = http_get(runtime.watch().endpoint().unwrap(), path);
    assert_eq!(status, 200, "{body}");
    body
}

#[test]
fn a_job_past_its_limit_is_reported_with_its_stack_and_still_completes() {
    let runtime = Runtime::builder().loops(1).build().unwrap();
    let pool = pool().job_limit(Duration::from_millis(50)).build().unwrap();
    let (release, released) = std::sync::mpsc::channel();
    let (line, work) = (line!(), move || released.recv_timeout(TEST_TIMEOUT));
    let job = pool.spawn_named("export", work);
    let reported = || {
        let slow = runtime.watch().report().slow_jobs;
        slow.into_iter().find(|job| job.pool.as_deref() == Some(pool.name()))
    };
    let blocked = || reported().filter(|job| job.cause == Cause::Lock && job.site.is_some());
    wait_until("the job was reported", || blocked().is_some());
    let slow = blocked().unwrap();
    assert_eq!((slow.handler.as_deref(), slow.ongoing), (Some("export"), true));
    assert_eq!(slow.site.as_ref().unwrap().line, Some(line));
    assert!(slow.stacks[0].frames.len() > 2);

    release.send(7).unwrap();
    assert_eq!(runtime.block_on(job).unwrap(), Ok(7));
    wait_until("the report ended", || reported().is_some_and(|job| !job.ongoing));
    assert!(runtime.watch().report().stalls.iter().all(|stall| stall.pool.is_none()));
}

#[test]
fn with_the_watch_off_no_job_is_looked_at_though_the_endpoint_answers() {
    if !is_alone_with(&[]) {
        return;
    }
    let runtime = Runtime::builder().loops(1).watch(false).listen("127.0.0.1:0").build().unwrap();
    let pool = pool().job_limit(Duration::from_millis(5)).build().unwrap();
    runtime.block_on(pool.spawn(|| std::thread::sleep(Duration::from_millis(100)))).unwrap();
    assert_eq!(runtime.watch().report().slow_jobs, []);
    get(&runtime, "/healthz");
    // The same job is reported once a watch is on.
    let watched = Runtime::builder().loops(1).build().unwrap();
    watched.block_on(pool.spawn(|| std::thread::sleep(Duration::from_millis(100)))).unwrap();
    wait_until("the job was reported", || !watched.watch().report().slow_jobs.is_empty());
}

#[test]
fn a_later_watch_does_not_report_the_jobs_that_an_earlier_one_did() {
    if !is_alone_with(&[]) {
        return;
    }
    let pool = pool().threads(1).job_limit(Duration::from_millis(20)).build().unwrap();
    for name in ["first", "second", "third"] {
        let runtime = Runtime::builder().loops(1).build().unwrap();
        let slow = || runtime.watch().report().slow_jobs;
        assert_eq!(slow(), []);
        let job = pool.spawn_named(name, || std::thread::sleep(Duration::from_millis(40)));
        runtime.block_on(job).unwrap();
        wait_until("the job was reported", || slow().iter().any(|job| !job.ongoing));
        assert!(slow().iter().all(|job| job.handler.as_deref() == Some(name)), "{:?}", slow());
    }
}

#[test]
fn a_job_that_outlasts_the_last_watch_that_is_on_does_not_stay_ongoing() {
    if !is_alone_with(&[]) {
        return;
    }
    let off = Watch::builder().watch(false).listen("127.0.0.1:0").build().unwrap();
    let on = Watch::builder().build().unwrap();
    let pool = pool().job_limit(Duration::from_millis(20)).build().unwrap();
    let (release, released) = std::sync::mpsc::channel::<()>();
    let _job = pool.spawn(move || released.recv_timeout(TEST_TIMEOUT));
    wait_until("the job was reported", || !on.report().slow_jobs.is_empty());
    drop(on);
    wait_until("its record ended", || off.report().slow_jobs.iter().all(|job| !job.ongoing));
    drop(release);
}

#[test]
fn the_endpoint_gives_figures_for_every_pool_and_advice_for_those_in_use() {
    if !is_alone_with(&[]) {
        return;
    }
    let runtime = Runtime::builder().loops(1).listen("127.0.0.1:0").build().unwrap();
    let pool = Pool::builder("say \"<b>\"\n").threads(1).downstream_limit(1).build().unwrap();
    assert!(!get(&runtime, "/metrics").contains("loopwatch_pool_advised_threads"));
    let jobs = [(); 60].map(|()| pool.spawn(|| std::thread::sleep(Duration::from_millis(20))));
    runtime.block_on(futures_util::future::join_all(jobs));
    wait_until("the last was counted", || pool.report().totals.completed == 60);

    let metrics = get(&runtime, "/metrics");
    let value = |name: &str, pool: &str| {
        let series = format!("loopwatch_pool_{name}{{pool={pool:?}}} ");
        metrics.lines().find_map(|line| line.strip_prefix(&series)?.parse::<f64>().ok())
    };
    for (name, expected) in [
        ("advised_threads", 1.0),
        ("max_threads", 1.0),
        ("busy_threads", 0.0),
        ("queue_depth", 0.0),
        ("queue_limit", 65_536.0),
        ("arrivals_total", 60.0),
        ("completed_total", 60.0),
        ("rejections_total", 0.0),
    ] {
        assert_eq!(value(name, pool.name()), Some(expected), "{name}");
    }
    for name in ["context_switches", "queue_wait_seconds", "cpu_seconds", "wait_seconds"] {
        assert!(value(&format!("{name}_total"), pool.name()) > Some(0.0), "{name}");
    }
    for name in ["threads", "run_queue_seconds_total"] {
        assert_eq!(value(name, "default"), Some(0.0), "{name}");
    }
    assert_eq!(value("advised_threads", "default"), None);
    assert!(metrics.contains("\nloopwatch_advised_loops 1\n"));

    let overview: Overview = serde_json::from_str(&get(&runtime, "/api/pools")).unwrap();
    let [default, used] = &overview.pools[..] else { panic!("{overview:#?}") };
    assert_eq!((default.advice.threads, used.name.as_str()), (None, pool.name()));
    assert_eq!(used.advice.binding, Some(Binding::Downstream));
}

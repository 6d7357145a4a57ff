//! Lag and busy time of workers that do not mark their polls.

use std::time::{Duration, Instant};

use crate::support::*;

/// The value of the series of loop `number` whose labels also hold `label`.
pub fn value(page: &str, name: &str, number: usize, label: &str) -> f64 {
    let is_it = |line: &&str| {
        line.starts_with(&format!("{name}{{"))
            && line.contains(&format!("loop=\"{number}\""))
            && line.contains(label)
    };
    page.lines().find(is_it).unwrap().rsplit(' ').next().unwrap().parse().unwrap()
}

/// Seconds for which the one worker was busy while `work` ran, seconds with more than 250 ms of lag,
/// and seconds in all.
fn during(flavor: Flavor, work: impl Future<Output = ()> + Send + 'static) -> [f64; 3] {
    let fixture = Fixture::with(flavor, |watch| watch.listen("127.0.0.1:0"), |hooks| hooks);
    fixture.run(Some("tells its number"), || std::thread::sleep(THRESHOLD * 5));
    let number = fixture.recorder.take(|stall| stall.handler.is_some()).loop_number.unwrap();
    let read = || {
        let page = http_get(fixture.watch.endpoint().unwrap(), "/metrics").1;
        let bucket = |bound| value(&page, "loopwatch_lag_seconds_bucket", number, bound) / 1e3;
        let late = bucket("le=\"+Inf\"") - bucket("le=\"0.25\"");
        [value(&page, "loopwatch_busy_seconds_total", number, ""), late]
    };
    let (start, before) = (Instant::now(), read());
    fixture.runtime.block_on(fixture.runtime.spawn(work)).unwrap();
    let after = read();
    [after[0] - before[0], after[1] - before[1], start.elapsed().as_secs_f64()]
}

const ONE_WORKER: [Flavor; 2] = [Flavor::Workers(1), Flavor::NoHooks(1)];

#[test]
fn a_saturated_worker_is_busy_and_its_lag_does_not_pile_up() {
    for flavor in ONE_WORKER {
        let [busy, late, all] = during(flavor, async {
            let start = Instant::now();
            while start.elapsed() < Duration::from_secs(2) {
                crate::innocent::saturate(10, Duration::from_micros(10)).await;
            }
        });
        assert!(busy > 1.5 && busy < all + 0.1, "{flavor:?}: {busy} of {all}");
        assert!(late < busy / 2.0, "{flavor:?}: {late} of {busy}");
    }
}

#[test]
fn a_worker_that_changes_threads_keeps_its_busy_time() {
    let [busy, _, all] = during(Flavor::Workers(1), async {
        for _ in 0..10 {
            std::thread::sleep(ms(50));
            tokio::task::block_in_place(|| std::thread::sleep(ms(20)));
            tokio::time::sleep(ms(20)).await;
        }
    });
    // A thread that gave its worker away finishes the poll, so only what came before counts.
    assert!(busy > 0.4 && busy < all, "{busy} of {all}");
}

#[test]
fn a_blocked_worker_has_lag_and_an_idle_one_has_none() {
    for_each_case(ONE_WORKER, |flavor| {
        let [busy, late, _] = during(flavor, async { std::thread::sleep(ms(1_000)) });
        assert!(busy > 0.7 && late > 0.4, "{flavor:?}: {busy}, {late}");
        let [busy, _, all] = during(flavor, async { tokio::time::sleep(ms(1_000)).await });
        assert!(busy < all / 2.0, "{flavor:?}: {busy} of {all}");
    });
}

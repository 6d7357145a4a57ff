//! Lag and busy time of workers that do not mark their polls.

use std::time::{Duration, Instant};

use loopwatch::tokio::TokioWatch;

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

/// What the metrics say of one worker over a span of time. All the figures are in seconds.
#[derive(Debug)]
struct Figures {
    busy: f64,
    /// The time with more than 250 ms of lag.
    late: f64,
    wall: f64,
    /// How far the first two may be off. They rest on the watchdog's looks, which come twice per
    /// threshold unless it or the worker waits for a CPU.
    tolerance: f64,
}

fn during<F>(flavor: Flavor, work: impl FnOnce(TokioWatch) -> F) -> Figures
where
    F: Future<Output = ()> + Send + 'static,
{
    let fixture = Fixture::with(flavor, |watch| watch.listen("127.0.0.1:0"), |hooks| hooks);
    fixture.run(Some("tells its number"), || std::thread::sleep(THRESHOLD * 5));
    let stall = fixture.recorder.take(|it| it.handler.as_deref() == Some("tells its number"));
    let number = stall.loop_number.unwrap();
    let read = || {
        let page = http_get(fixture.watch.endpoint().unwrap(), "/metrics").1;
        let bucket = |bound| value(&page, "loopwatch_lag_seconds_bucket", number, bound) / 1e3;
        let late = bucket("le=\"+Inf\"") - bucket("le=\"0.25\"");
        [value(&page, "loopwatch_busy_seconds_total", number, ""), late]
    };
    let cpu_waits = cpu_waits();
    let waited_before = fixture.run(None, cpu_waits.clone());
    let (start, before) = (Instant::now(), read());
    fixture.runtime.block_on(fixture.runtime.spawn(work(fixture.watch.clone()))).unwrap();
    let (after, wall) = (read(), start.elapsed().as_secs_f64());
    let waited = fixture.run(None, cpu_waits).saturating_sub(waited_before);
    let tolerance = (THRESHOLD * 3 + waited).as_secs_f64();
    Figures { busy: after[0] - before[0], late: after[1] - before[1], wall, tolerance }
}

const ONE_WORKER: [Flavor; 2] = [Flavor::Workers(1), Flavor::NoHooks(1)];

#[test]
fn a_saturated_worker_is_busy_and_its_lag_does_not_pile_up() {
    for flavor in ONE_WORKER {
        let figures @ Figures { busy, late, wall, tolerance } = during(flavor, |_| async {
            let start = Instant::now();
            while start.elapsed() < Duration::from_secs(2) {
                crate::innocent::saturate(10, Duration::from_micros(10)).await;
            }
        });
        assert!(busy > (2.0 - tolerance).max(1.5) && busy < wall + 0.1, "{flavor:?}: {figures:?}");
        assert!(late < tolerance.min(busy / 2.0), "{flavor:?}: {figures:?}");
    }
}

#[test]
fn a_worker_that_changes_threads_keeps_its_busy_time() {
    // The new thread takes the lowest free number, which another test may have just given up.
    if !is_alone_with(&[]) {
        return;
    }
    let Figures { busy, wall, .. } = during(Flavor::Workers(1), |watch| async move {
        for _ in 0..10 {
            std::thread::sleep(ms(50));
            // A thread that is replaced counts up to the watchdog's last look, so this waits for one.
            watch.report();
            tokio::task::block_in_place(|| std::thread::sleep(ms(20)));
            tokio::time::sleep(ms(20)).await;
        }
    });
    // A thread that gave its worker away finishes the poll, so only what came before counts.
    assert!(busy > 0.4 && busy < wall, "{busy} of {wall}");
}

#[test]
fn a_blocked_worker_has_lag_and_an_idle_one_has_none() {
    for_each_case(ONE_WORKER, |flavor| {
        let blocked = during(flavor, |_| async { std::thread::sleep(ms(1_000)) });
        let tolerance = blocked.tolerance.min(0.3);
        assert!(blocked.busy > 1.0 - tolerance && blocked.late > 0.75 - tolerance, "{blocked:?}");
        let idle = during(flavor, |_| async { tokio::time::sleep(ms(1_000)).await });
        assert!(idle.busy < idle.tolerance.min(idle.wall / 2.0), "{idle:?}");
    });
}

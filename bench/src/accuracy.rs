//! Measures how often the watch is right, over 1,000 stalls of mixed kinds and lengths.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/diagnosis/faults.rs"]
pub mod faults;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use loopwatch::record::Stall;
use parking_lot::Mutex;

use crate::harness::quantile;
use faults::{Fault, Planted};

const STALLS: usize = 1_000;

/// Returns the faults to plant and their lengths, from 1.2 to 3 times the threshold. The seed is
/// fixed, so that every detector gets the same ones.
pub fn plan(threshold: Duration) -> Vec<(&'static Fault, Duration)> {
    let mut random = fastrand::Rng::with_seed(1);
    let timed: Vec<_> = faults::ALL.iter().filter(|fault| fault.keeps_time).collect();
    (0..STALLS)
        .map(|_| (timed[random.usize(..timed.len())], threshold.mul_f64(1.2 + random.f64() * 1.8)))
        .collect()
}

pub fn run() {
    println!(
        "| Detector | Stalls | Counted | Right cause | Right line | Wrong line | No line | Length off by, p99 and most | First stack past the threshold, median |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    for (threshold, perf) in [(10, true), (10, false), (1, true)] {
        loopwatch(Duration::from_millis(threshold), perf);
    }
    #[cfg(feature = "glommio")]
    peer::run(Duration::from_millis(10));
}

fn loopwatch(threshold: Duration, perf: bool) {
    let found = Arc::new(Mutex::new(HashMap::<String, Stall>::new()));
    let keep = found.clone();
    let builder = loopwatch::Runtime::builder().loops(1).log(false).threshold(threshold).perf(perf);
    let runtime = builder.on_stall_end(move |stall| {
        drop(keep.lock().insert(stall.handler.clone().unwrap_or_default(), stall.clone()))
    });
    let runtime = runtime.build().unwrap();
    let planted: Vec<(&Fault, Planted, f64)> = runtime.block_on(async {
        let mut planted = Vec::new();
        for (number, (fault, length)) in plan(threshold).into_iter().enumerate() {
            let stall = loopwatch::spawn_named(number.to_string(), async move {
                let start = Instant::now();
                (fault, (fault.plant)(length), start.elapsed().as_secs_f64())
            });
            planted.push(stall.await.unwrap());
            loopwatch::time::sleep(Duration::from_micros(200 * (number as u64 % 7))).await;
        }
        planted
    });
    drop(runtime);
    let found = found.lock();
    let from = threshold.as_secs_f64() * 1.2;
    for from in [from].into_iter().chain((!perf).then_some(0.02)) {
        let due: Vec<_> = planted.iter().enumerate().filter(|it| it.1.2 >= from).collect();
        let pairs: Vec<_> = due
            .iter()
            .filter_map(|(number, planted)| Some((planted, found.get(&number.to_string())?)))
            .collect();
        let count = |test: &dyn Fn(&Fault, &Planted, &Stall) -> bool| {
            pairs.iter().filter(|(it, stall)| test(it.0, &it.1, stall)).count()
        };
        let is_right = |planted: &Planted, stall: &Stall| {
            stall.site.as_ref().is_some_and(|site| site.line == Some(planted.line))
        };
        for ((fault, planted, _), stall) in &pairs {
            if std::env::var_os("BENCH_MISSES").is_some()
                && (!is_right(planted, stall) || stall.cause != fault.cause)
            {
                eprintln!("{}, line {}: {stall} {:?}", fault.name, planted.line, stall.time);
            }
        }
        let errors: Vec<_> =
            pairs.iter().map(|(it, stall)| (stall.duration_seconds - it.2).abs() * 1e3).collect();
        let first: Vec<_> = pairs
            .iter()
            .filter_map(|it| Some((it.1.first_stack_seconds? - threshold.as_secs_f64()) * 1e3))
            .collect();
        println!(
            "| loopwatch at {threshold:?}, {}, stalls from {:.1} ms | {} | {} | {} | {} | {} | {} | {:.3} and {:.3} ms | {:+.2} ms |",
            if perf { "with perf" } else { "no perf" },
            from * 1e3,
            due.len(),
            pairs.len(),
            count(&|fault, _, stall| stall.cause == fault.cause),
            count(&|_, planted, stall| is_right(planted, stall)),
            count(&|_, planted, stall| stall.site.is_some() && !is_right(planted, stall)),
            count(&|_, _, stall| stall.site.is_none()),
            quantile(&errors, 0.99),
            quantile(&errors, 1.0),
            quantile(&first, 0.5),
        );
    }
}

#[cfg(feature = "glommio")]
mod peer {
    use glommio::{LocalExecutorBuilder, StallDetectionHandler, TaskQueueHandle};

    use super::*;

    /// glommio's reports reach other code only through its log.
    static REPORT: Mutex<Option<String>> = Mutex::new(None);

    #[derive(Debug)]
    struct Recorder(Duration);

    impl StallDetectionHandler for Recorder {
        /// glommio adds this to the queue's time slice, so subtract the slice first.
        fn threshold(&self, _: TaskQueueHandle, slice: Duration) -> Option<Duration> {
            Some(self.0.saturating_sub(slice))
        }
    }

    impl log::Log for Recorder {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &log::Record<'_>) {
            *REPORT.lock() = Some(record.args().to_string());
        }

        fn flush(&self) {}
    }

    /// glommio names no site, so its answer is taken to be the innermost frame in the faults' file.
    pub fn run(threshold: Duration) {
        log::set_logger(&Recorder(Duration::ZERO)).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        let builder = LocalExecutorBuilder::default().preempt_timer(Duration::from_millis(1));
        let executor = builder.detect_stalls(Some(Box::new(Recorder(threshold)))).make().unwrap();
        let (mut counted, mut right, mut wrong, mut interrupted) = (0, 0, 0, 0);
        executor.run(async {
            for (fault, length) in plan(threshold) {
                glommio::timer::sleep(Duration::from_millis(1)).await;
                REPORT.lock().take();
                let planted = (fault.plant)(length);
                glommio::timer::sleep(Duration::from_millis(1)).await;
                interrupted += usize::from(planted.interrupted);
                let Some(text) = REPORT.lock().take() else { continue };
                let line = text
                    .split_once("faults.rs:")
                    .and_then(|(_, rest)| rest.split([':', '\n']).next()?.parse().ok());
                counted += 1;
                right += usize::from(line == Some(planted.line));
                wrong += usize::from(line.is_some_and(|line| line != planted.line));
            }
        });
        let none = counted - right - wrong;
        println!(
            "| glommio at {threshold:?} | {STALLS} | {counted} | gives none | {right} | {wrong} | {none} | | |"
        );
        println!("\nglommio's signal made {interrupted} of the blocking calls fail with EINTR.");
    }
}

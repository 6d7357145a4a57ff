//! What the watch costs: on against off.

use std::hint::black_box;
use std::time::{Duration, Instant};

use loopwatch::Runtime;

use crate::harness::{Row, cpu_time, nanos_each, table_head};
use crate::tasks::waking;

fn runtime(watch: bool, threshold_ms: u64) -> Runtime {
    Runtime::builder()
        .loops(1)
        .log(false)
        .watch(watch)
        .threshold(Duration::from_millis(threshold_ms))
        .build()
        .unwrap()
}

fn on_and_off(title: &str, unit: &'static str, measure: impl Fn(bool) -> f64) {
    Row::new(title, unit)
        .rounds(15)
        .with("on", || measure(true))
        .with("watch off", || measure(false))
        .run();
}

/// A fixed amount of computing, about a nanosecond a step.
fn compute(steps: u64) {
    black_box(
        (0..steps).fold(1u64, |state, step| black_box(state.wrapping_mul(0x9e37_79b9) ^ step)),
    );
}

fn tasks(runtime: &Runtime, polls: usize, steps: u64) {
    let task = move || async move {
        for _ in 0..polls / 100 {
            compute(steps);
            waking(1).await;
        }
    };
    runtime.block_on(async {
        for task in (0..100).map(|_| loopwatch::spawn(task())).collect::<Vec<_>>() {
            task.await.unwrap();
        }
    });
}

pub fn run() {
    table_head();
    on_and_off("an empty dispatch", "ns", |watch| {
        let runtime = runtime(watch, 10);
        nanos_each(2_000_000, || tasks(&runtime, 2_000_000, 0))
    });
    on_and_off("the process's CPU for a dispatch of a few µs, saturated", "µs", |watch| {
        let (runtime, polls) = (runtime(watch, 10), 50_000);
        let before = cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID);
        tasks(&runtime, polls, 4_000);
        (cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID) - before).as_secs_f64() * 1e6 / polls as f64
    });
    for (threshold, steps, stalls) in [(10, 20_000_000, 5), (1, 2_000_000, 50)] {
        on_and_off(
            &format!("a CPU stall in a storm of them, at a threshold of {threshold} ms"),
            "ms",
            |watch| {
                let runtime = runtime(watch, threshold);
                let storm = || (0..stalls).for_each(|_| runtime.block_on(async { compute(steps) }));
                nanos_each(stalls, storm) / 1e6
            },
        );
    }
    idle_wake_ups();
}

fn idle_wake_ups() {
    let switches = || {
        // SAFETY: all zeroes is a valid `rusage`, which the call fills in.
        let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
        // SAFETY: as above.
        assert_eq!(unsafe { libc::getrusage(libc::RUSAGE_SELF, &mut usage) }, 0);
        usage.ru_nvcsw
    };
    let _runtime = Runtime::builder().loops(4).listen("127.0.0.1:0").build().unwrap();
    std::thread::sleep(Duration::from_millis(200));
    let (before, start) = (switches(), Instant::now());
    std::thread::sleep(Duration::from_secs(3));
    // One is this thread's own sleep.
    println!(
        "\nWake-ups in {:.0?} with four idle loops and the endpoint: {}",
        start.elapsed(),
        switches() - before - 1
    );
}

//! Measures what the watch costs, by comparing it on and off.

use std::hint::black_box;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use loopwatch::Runtime;

use crate::harness::{Row, cpu_time, nanos_each, print_table_header};
use crate::tasks::self_waking;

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

/// Does a fixed amount of computing, at about a nanosecond a step.
fn compute(steps: u64) {
    black_box(
        (0..steps).fold(1u64, |state, step| black_box(state.wrapping_mul(0x9e37_79b9) ^ step)),
    );
}

fn tasks(runtime: &Runtime, polls: usize, steps: u64) {
    let task = move || async move {
        for _ in 0..polls / 100 {
            compute(steps);
            self_waking(1).await;
        }
    };
    runtime.block_on(async {
        for task in (0..100).map(|_| loopwatch::spawn(task())).collect::<Vec<_>>() {
            task.await.unwrap();
        }
    });
}

pub fn run() {
    print_table_header();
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
    [0, 100, 5_000].into_iter().for_each(beside_idle_threads);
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
    // Subtract one for this thread's own sleep.
    println!(
        "\nWake-ups in {:.0?} with four idle loops and the endpoint: {}",
        start.elapsed(),
        switches() - before - 1
    );
}

/// Measures the watch's CPU time beside a saturated loop, and the cost of a short-lived watched
/// thread. Meanwhile `count` other watched threads wait, as they do in a server with a thread for
/// each connection.
fn beside_idle_threads(count: usize) {
    const SHORT_LIVED_THREADS: usize = 2_000;
    let runtime = runtime(true, 10);
    let (watch, barrier) = (runtime.watch(), Barrier::new(count + 1));
    let clocks = || {
        [libc::CLOCK_PROCESS_CPUTIME_ID, libc::CLOCK_THREAD_CPUTIME_ID]
            .map(|clock| cpu_time(clock).as_secs_f64())
    };
    let cpu_during = |work: &dyn Fn()| {
        let before = clocks();
        work();
        [0, 1].map(|index| clocks()[index] - before[index])
    };
    std::thread::scope(|scope| {
        for _ in 0..count {
            scope.spawn(|| (watch.register_thread().unwrap(), barrier.wait(), barrier.wait()).1);
        }
        barrier.wait();
        std::thread::sleep(Duration::from_millis(200));
        let [process, thread] = cpu_during(&|| tasks(&runtime, 400_000, 4_000));
        let run_thread =
            |_| _ = scope.spawn(|| watch.register_thread().unwrap().begin("visit")).join();
        let [threads_cpu, _] = cpu_during(&|| (0..SHORT_LIVED_THREADS).for_each(run_thread));
        barrier.wait();
        println!(
            "\nWith {count} idle threads, the watchdog takes {:.2}% of a core beside a saturated loop, \
             and a watched thread that starts and ends costs the process {:.0} µs.",
            (process / thread - 1.0) * 100.0,
            threads_cpu * 1e6 / SHORT_LIVED_THREADS as f64,
        );
    });
}

/// Measures what the first stalls add to the process's memory. Run it alone, because a process's
/// peak never falls.
pub fn memory() {
    let kilobytes = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let field = |name| {
            status.lines().find_map(|line| {
                line.strip_prefix(name)?.split_whitespace().next()?.parse::<i64>().ok()
            })
        };
        ["VmRSS:", "VmHWM:", "RssAnon:"].map(|name| field(name).unwrap())
    };
    let (before, runtime) = (kilobytes(), runtime(true, 10));
    runtime.block_on(async { std::thread::sleep(Duration::from_millis(12)) });
    let start = Instant::now();
    assert!(runtime.watch().report().stalls[0].site.as_ref().unwrap().line.is_some());
    let first = start.elapsed();
    for fault in
        crate::accuracy::faults::ALL.iter().filter(|fault| fault.keeps_time).cycle().take(300)
    {
        runtime.block_on(async { (fault.plant)(Duration::from_millis(12)) });
    }
    runtime.watch().report();
    let ([resident, peak, anonymous], size) =
        (kilobytes(), std::fs::metadata("/proc/self/exe").unwrap().len() >> 20);
    println!(
        "A binary of {size} MB: the first stall had its line {first:.0?} after its end. After 300 stalls the process has {} kB more \
         resident, {} kB of it anonymous, and its peak was {} kB more.",
        resident - before[0],
        anonymous - before[2],
        peak - before[0],
    );
}

//! Measures how often a lock's holder is named among look-alike threads, and what the search costs.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/diagnosis/lookalikes.rs"]
mod lookalikes;

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use loopwatch::Watch;
use loopwatch::record::{Cause, Stall};
use loopwatch::tokio::TokioWatch;
use tokio::runtime::Runtime;

use lookalikes::{KINDS, Lookalikes, Work};

const WAITS: usize = 240;
const WORKS: [Work; 3] = [Work::Sleep, Work::Compute, Work::Read];
const LOOKALIKES: usize = 8;
/// A process has one watch, which keeps perf off once it has been turned off. So perf comes first.
const CASES: [(bool, usize); 4] = [(true, 0), (true, 500), (false, 0), (false, 500)];

pub fn run() {
    println!(
        "| Case | Waits | Lock stalls | Right thread | Right thread and line | Certain | Wrong | Wrong and certain | None | Search's CPU time for a wait, and share of a core |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|");
    for (perf, idle_threads) in CASES {
        let title =
            format!("{}, {idle_threads} idle threads", if perf { "perf" } else { "no perf" });
        if crate::harness::is_wanted(&title) {
            measure(&title, perf, idle_threads);
        }
    }
    if crate::harness::is_wanted("storm") {
        storm();
    }
}

/// The threads end when the result is dropped.
fn start_idle_threads(count: usize) -> Vec<mpsc::Sender<()>> {
    let start = |_| {
        let (keep, until_dropped) = mpsc::channel();
        std::thread::spawn(move || until_dropped.recv());
        keep
    };
    (0..count).map(start).collect()
}

/// A watched tokio runtime with no names, and the stalls that end on it.
fn watched_tokio(perf: bool, workers: usize) -> (Runtime, TokioWatch, mpsc::Receiver<Stall>) {
    let (keep, stalls) = mpsc::channel();
    let watch = Watch::builder().log(false).perf(perf);
    let watch = watch.on_stall_end(move |stall| drop(keep.send(stall.clone())));
    let watch = TokioWatch::from(watch.build().unwrap());
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(workers).enable_all().build().unwrap();
    watch.attach(runtime.handle());
    (runtime, watch, stalls)
}

/// 32 workers contend for 8 locks, each of which is held for 15 ms at a time.
fn storm() {
    let (_idle, (runtime, watch, stalls)) = (start_idle_threads(500), watched_tokio(false, 32));
    let (locks, start) = (Arc::new([(); 8].map(parking_lot::Mutex::new)), Instant::now());
    let contend = |index: usize| {
        let locks = locks.clone();
        runtime.spawn(async move {
            while start.elapsed() < Duration::from_secs(20) {
                drop((locks[index % 8].lock(), std::thread::sleep(Duration::from_millis(15))));
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        })
    };
    let tasks: Vec<_> = (0..32).map(contend).collect();
    tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
    let share = searcher_cpu_seconds() / start.elapsed().as_secs_f64() * 100.0;
    watch.report();
    let stalls: Vec<_> = stalls.try_iter().filter(|it| it.cause == Cause::Lock).collect();
    let (all, named) = (stalls.len(), stalls.iter().filter(|it| it.holder.is_some()).count());
    println!(
        "\nA storm of {all} lock stalls in 20 s, with 500 idle threads and no perf: {named} had a holder, and the search took {share:.1}% of a core."
    );
}

fn measure(title: &str, perf: bool, idle_threads: usize) {
    let (_idle, (runtime, watch, stalls)) =
        (start_idle_threads(idle_threads), watched_tokio(perf, 2));
    let (mut lookalikes, mut random) = (Lookalikes::start(LOOKALIKES), fastrand::Rng::with_seed(2));
    let (mut counts, start) = ([0; 7], Instant::now());
    for number in 0..WAITS {
        let (kind, work) = (KINDS[number % KINDS.len()], WORKS[number % WORKS.len()]);
        let (lock, round) =
            lookalikes.begin(kind, work, Duration::from_millis(random.u64(20..=50)));
        runtime.block_on(runtime.spawn(async move { lock.with(false, || ()) })).unwrap();
        round.finish();
        watch.report();
        let next = || stalls.recv_timeout(Duration::from_millis(100)).ok();
        // With too few cores a waiter may spend its wait runnable, which is another kind of stall.
        let Some(stall) = std::iter::from_fn(next).find(|it| it.cause == Cause::Lock) else {
            continue;
        };
        let (is_right, is_named) = (round.has_right_thread(&stall), stall.holder.is_some());
        let is_certain = stall.holder.as_ref().is_some_and(|holder| holder.certain);
        let is_wrong = is_named && !is_right;
        let outcomes = [
            true,
            is_right,
            round.has_right_line(&stall),
            is_certain,
            is_wrong,
            is_wrong && is_certain,
            !is_named,
        ];
        counts.iter_mut().zip(outcomes).for_each(|(count, is_so)| *count += usize::from(is_so));
        if std::env::var_os("BENCH_MISSES").is_some() && !round.has_right_line(&stall) {
            eprintln!("{kind:?}, {work:?}, {}: {stall}", round.thread);
        }
    }
    let (cpu, counts) = (searcher_cpu_seconds(), counts.map(|count| count.to_string()).join(" | "));
    let (each, share) = (cpu / WAITS as f64 * 1e3, cpu / start.elapsed().as_secs_f64() * 100.0);
    println!("| {title} | {WAITS} | {counts} | {each:.1} ms, {share:.1}% |");
}

fn searcher_cpu_seconds() -> f64 {
    let of_thread = |thread: std::fs::DirEntry| {
        let read = |file| std::fs::read_to_string(thread.path().join(file)).ok();
        read("comm").filter(|name| name.trim_end() == "lw-holder")?;
        read("schedstat")?.split(' ').next()?.parse::<f64>().ok()
    };
    std::fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(of_thread).sum::<f64>() / 1e9
}

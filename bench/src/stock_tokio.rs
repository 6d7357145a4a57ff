//! Measures the watch on a stock tokio: what it costs, and the shortest stall that it catches in a
//! task that is not wrapped in `named`.

use std::time::{Duration, Instant};

use loopwatch::tokio::{Hooks, TokioWatch};
use loopwatch::{HandlerName, Watch, named};
use tokio::runtime::{Builder, Runtime};

use crate::harness::{Row, nanos_each, print_table_header};
use crate::tasks::self_waking;

fn one_worker(is_on: bool, hooks: fn(Hooks) -> Hooks) -> (Runtime, TokioWatch) {
    let mut builder = Builder::new_multi_thread();
    let watch = Watch::builder().watch(is_on).log(false).build().unwrap();
    let watch = hooks(Hooks::new(watch)).install(&mut builder);
    let runtime = builder.worker_threads(1).enable_all().build().unwrap();
    watch.attach(runtime.handle());
    (runtime, watch)
}

/// Returns the nanoseconds for a poll, over a hundred tasks that wake themselves.
fn poll<F>(is_on: bool, hooks: fn(Hooks) -> Hooks, task: impl Fn(usize) -> F) -> f64
where
    F: Future<Output: Send> + Send + 'static,
{
    let ((runtime, _), polls) = (one_worker(is_on, hooks), 500_000);
    nanos_each(polls, || {
        let tasks: Vec<_> = (0..100).map(|_| runtime.spawn(task(polls / 100))).collect();
        tasks.into_iter().for_each(|task| _ = runtime.block_on(task).unwrap());
    })
}

pub fn run() {
    print_table_header();
    let (name, monitor) = (HandlerName::new("task"), tokio_metrics::TaskMonitor::new());
    Row::new("a poll on tokio inside `named`", "ns")
        .rounds(15)
        .with("named", || poll(true, |it| it, |polls| named(name, self_waking(polls))))
        .with("no watch", || poll(false, |it| it, self_waking))
        .with("watched, unwrapped", || poll(true, |it| it, self_waking))
        .with("tokio-metrics", || {
            poll(false, |it| it, |polls| monitor.instrument(self_waking(polls)))
        })
        .with("`short_turns`, unwrapped", || poll(true, Hooks::short_turns, self_waking))
        .run();
    unwrapped_stalls();
}

/// Counts the stalls that are caught in unwrapped tasks, at the default threshold of 10 ms.
fn unwrapped_stalls() {
    const TRIES: usize = 40;
    fn spin(time: Duration) {
        let start = Instant::now();
        while start.elapsed() < time {}
    }
    println!(
        "\n| Unwrapped, of {TRIES} | Worker | Caught with a site | Proved |\n|---|---|---|---|"
    );
    for (kind, stall) in [("sleep", std::thread::sleep as fn(Duration)), ("spin", spin)] {
        for (millis, is_saturated) in
            [12, 15, 20].into_iter().flat_map(|it| [(it, false), (it, true)])
        {
            let (runtime, watch) = one_worker(true, |it| it);
            if is_saturated {
                runtime.spawn(self_waking(usize::MAX));
            }
            for _ in 0..TRIES {
                let task = runtime.spawn(async move { stall(Duration::from_millis(millis)) });
                runtime.block_on(task).unwrap();
                std::thread::sleep(Duration::from_micros(fastrand::u64(5_000..25_000)));
            }
            let mut stalls = watch.report().stalls;
            stalls.retain(|stall| stall.site.is_some());
            let proved = stalls.iter().filter(|stall| !stall.suspected).count();
            let worker = if is_saturated { "saturated" } else { "idle" };
            println!("| {kind} {millis} ms | {worker} | {} | {proved} |", stalls.len());
        }
    }
}

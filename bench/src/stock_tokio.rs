//! The watch on a stock tokio: what it costs, and the shortest stall that it catches unwrapped.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use loopwatch::tokio::{Hooks, TokioWatch};
use loopwatch::{HandlerName, Watch, named};
use tokio::runtime::{Builder, Runtime};

use crate::harness::{Row, nanos_each, print_row, table_head};
use crate::tasks::waking;

const SHOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/tokio_shop");

fn one_worker(is_on: bool, hooks: fn(Hooks) -> Hooks) -> (Runtime, TokioWatch) {
    let mut builder = Builder::new_multi_thread();
    let watch = Watch::builder().watch(is_on).log(false).build().unwrap();
    let watch = hooks(Hooks::new(watch)).install(&mut builder);
    let runtime = builder.worker_threads(1).enable_all().build().unwrap();
    watch.attach(runtime.handle());
    (runtime, watch)
}

/// Nanoseconds a poll, for a hundred tasks that wake themselves.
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
    table_head();
    let (name, monitor) = (HandlerName::new("task"), tokio_metrics::TaskMonitor::new());
    Row::new("a poll on tokio inside `named`", "ns")
        .rounds(15)
        .with("named", || poll(true, |it| it, |polls| named(name, waking(polls))))
        .with("no watch", || poll(false, |it| it, waking))
        .with("watched, unwrapped", || poll(true, |it| it, waking))
        .with("tokio-metrics", || poll(false, |it| it, |polls| monitor.instrument(waking(polls))))
        .with("`short_turns`, unwrapped", || poll(true, Hooks::short_turns, waking))
        .run();
    unwrapped_stalls();
}

/// At the default threshold of 10 ms.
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
                runtime.spawn(waking(usize::MAX));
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

struct Shop {
    process: Child,
    url: String,
}

impl Shop {
    /// One worker, which leaves a core for wrk.
    fn start(watch: &str, names: &str) -> Self {
        let mut process = Command::new(format!("{SHOP}/target/release/tokio-shop"))
            .arg("127.0.0.1:0")
            .envs([
                ("TOKIO_WORKER_THREADS", "1"),
                ("LOOPWATCH_WATCH", watch),
                ("SHOP_NAMES", names),
            ])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let line =
            BufReader::new(process.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        Self { process, url: format!("http://{}/products/7", line.rsplit(' ').next().unwrap()) }
    }

    /// The CPU time of all its threads, in µs.
    fn cpu(&self) -> f64 {
        let mut clock = 0;
        // SAFETY: `clock` is valid for the write.
        assert_eq!(unsafe { libc::clock_getcpuclockid(self.process.id() as i32, &mut clock) }, 0);
        crate::harness::cpu_time(clock).as_secs_f64() * 1e6
    }

    /// The wall time and the service's CPU time for each request, in µs.
    fn load(&self) -> [f64; 2] {
        let before = self.cpu();
        let wrk = Command::new("wrk").args(["-t1", "-c64", "-d1s", &self.url]).output();
        let report = String::from_utf8(wrk.expect("wrk is installed").stdout).unwrap();
        assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
        let number_in = |marker| -> f64 {
            let line = report.lines().find(|line| line.contains(marker)).unwrap();
            line.split_whitespace().find_map(|word| word.parse().ok()).unwrap()
        };
        [1e6 / number_in("Requests/sec"), (self.cpu() - before) / number_in("requests in")]
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

/// The example service's one healthy route, under wrk.
pub fn run_service() {
    let mut build = Command::new("cargo");
    build.args(["build", "--release", "--target-dir", "target"]).current_dir(SHOP);
    assert!(build.status().unwrap().success());
    let shops = [
        ("watch and names", Shop::start("on", "on")),
        ("watch alone", Shop::start("on", "off")),
        ("neither", Shop::start("off", "off")),
    ];
    let mut figures = shops.each_ref().map(|_| Vec::new());
    for round in 0..18 {
        for index in (0..shops.len()).map(|turn| (turn + round) % shops.len()) {
            figures[index].push(shops[index].1.load());
        }
    }
    table_head();
    for (column, what) in ["wall time", "CPU"].into_iter().enumerate() {
        let of =
            |index: usize| (shops[index].0, figures[index].iter().map(|it| it[column]).collect());
        for (index, (name, _)) in shops[..2].iter().enumerate() {
            let title = format!("axum on tokio, {what} a request: {name}");
            print_row(&title, "µs", vec![of(index), of(2)]);
        }
    }
}

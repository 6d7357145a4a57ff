//! Measures how often the watch is right on a machine that has six CPU hogs for each core.
//!
//! Any handler may take long there, so each is judged by its own clocks: the time for which it
//! computed or blocked.

#[path = "../../tests/diagnosis/usage.rs"]
mod usage;

use std::collections::HashMap;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use loopwatch::record::{Cause, Stall};
use parking_lot::Mutex;

use crate::accuracy::faults::Fault;
use crate::accuracy::plan;
use usage::{Usage, cpu_time, measure};

/// The variable that makes this program the hogs.
const HOGS_VARIABLE: &str = "BENCH_HOGS";
const HOGS_PER_CORE: usize = 6;
const THRESHOLD: Duration = Duration::from_millis(10);
/// One loop would get through too few stalls to tell 99% from 100%.
const LOOPS: usize = 4;
const ROW_TIME: Duration = Duration::from_secs(28);
/// The hogs end by themselves after this long, whatever has become of the benchmark.
const HOGS_TIME: Duration = Duration::from_secs(60);

/// Brief work, each piece of which follows every stall.
const INNOCENT: [fn(); 3] = [
    || compute(Duration::from_millis(1)),
    || compute(Duration::from_millis(4)),
    || std::thread::sleep(Duration::from_millis(1)),
];

/// A process of spinning threads. It ends when this is dropped, or its input closes.
struct Hogs(Child);

impl Hogs {
    fn start() -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        Self(command.env(HOGS_VARIABLE, "on").stdin(Stdio::piped()).spawn().unwrap())
    }
}

impl Drop for Hogs {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// If this process was started as the hogs, spins and never returns.
pub fn hog_if_requested() {
    if std::env::var_os(HOGS_VARIABLE).is_none() {
        return;
    }
    let start = Instant::now();
    for _ in 0..HOGS_PER_CORE * std::thread::available_parallelism().unwrap().get() {
        std::thread::spawn(move || {
            while start.elapsed() < HOGS_TIME {}
            std::process::exit(0)
        });
    }
    std::io::stdin().lines().for_each(drop);
    std::process::exit(0);
}

fn compute(time: Duration) {
    let start = cpu_time();
    while cpu_time() - start < time {
        std::hint::black_box(std::hint::black_box(&[1u32; 16_384]).iter().max());
    }
}

/// Returns the fault's line. A fault that computes goes by the wall clock, so it is repeated until
/// it has had its time on a CPU.
fn plant(fault: &Fault, length: Duration) -> u32 {
    let start = cpu_time();
    loop {
        let line = (fault.plant)(length).line;
        if fault.cause != Cause::Cpu || cpu_time() - start >= length {
            return line;
        }
    }
}

struct Handled {
    name: String,
    /// The fault and its line, unless the handler is innocent.
    planted: Option<(&'static Fault, u32)>,
    usage: Usage,
}

/// Runs one loop's share of the faults, for the row's time at most.
async fn run_handlers(share: usize) -> Vec<Handled> {
    let (start, mut handled) = (Instant::now(), Vec::new());
    let faults = plan(THRESHOLD).into_iter().skip(share).step_by(LOOPS);
    for (fault, length) in faults.take_while(|_| start.elapsed() < ROW_TIME) {
        for innocent in [None].into_iter().chain(INNOCENT.map(Some)) {
            let name = format!("{share}.{}", handled.len());
            let handler = loopwatch::spawn_named(name.clone(), async move {
                let mut planted = None;
                let usage = measure(|| match innocent {
                    Some(work) => work(),
                    None => planted = Some((fault, plant(fault, length))),
                });
                Handled { name, planted, usage }
            });
            handled.push(handler.await.unwrap());
            loopwatch::time::sleep(Duration::from_micros(200)).await;
        }
    }
    handled
}

pub fn run() {
    println!(
        "| Six times overloaded | Real stalls | Kept their cause | Laid on the machine | Right line | Innocent handlers | Held past the threshold | Given a site |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    for perf in [true, false] {
        let found = Arc::new(Mutex::new(HashMap::<String, Vec<Stall>>::new()));
        let keep = found.clone();
        let builder = loopwatch::Runtime::builder().loops(LOOPS).log(false).threshold(THRESHOLD);
        let builder = builder.perf(perf).on_stall_end(move |stall| {
            keep.lock()
                .entry(stall.handler.clone().unwrap_or_default())
                .or_default()
                .push(stall.clone());
        });
        let (runtime, hogs) = (builder.build().unwrap(), Hogs::start());
        let loops = runtime.handle().loops().iter().enumerate();
        let shares =
            loops.map(|(share, each)| each.spawn_with("plan", move || run_handlers(share)));
        let shares: Vec<_> = shares.collect();
        let handled: Vec<_> =
            shares.into_iter().flat_map(|it| runtime.block_on(it).unwrap()).collect();
        drop((hogs, runtime));
        print_row(if perf { "with perf" } else { "no perf" }, &handled, &found.lock());
    }
}

fn print_row(title: &str, handled: &[Handled], found: &HashMap<String, Vec<Stall>>) {
    let [mut real, mut kept, mut excused, mut right_line] = [0; 4];
    let [mut innocent, mut held, mut blamed] = [0; 3];
    for Handled { name, planted, usage } in handled {
        let stalls = found.get(name).map_or(&[][..], Vec::as_slice);
        let longest =
            stalls.iter().max_by(|a, b| a.duration_seconds.total_cmp(&b.duration_seconds));
        // A handler whose own time is near the threshold could fairly be called either.
        let is_wrong = match planted {
            Some((fault, line)) if usage.own_time() >= THRESHOLD.mul_f64(1.2) => {
                let cause = longest.map(|stall| stall.cause);
                real += 1;
                kept += usize::from(cause == Some(fault.cause));
                excused += usize::from(cause.is_some_and(|cause| !cause.blames_code()));
                let site = longest.and_then(|stall| stall.site.as_ref());
                right_line += usize::from(site.is_some_and(|site| site.line == Some(*line)));
                cause != Some(fault.cause)
            }
            None if usage.own_time() <= THRESHOLD.mul_f64(0.8) => {
                let has_site = stalls.iter().any(|stall| stall.site.is_some());
                innocent += 1;
                held += usize::from(usage.wall > THRESHOLD);
                blamed += usize::from(has_site);
                has_site
            }
            _ => false,
        };
        if is_wrong && std::env::var_os("BENCH_MISSES").is_some() {
            let name = planted.map_or("innocent", |(fault, _)| fault.name);
            let record = longest.map(|stall| format!("{stall} {:?}", stall.time));
            eprintln!("{name}, {usage:?}: {}", record.as_deref().unwrap_or("no record"));
        }
    }
    let share = 100.0 * kept as f64 / real as f64;
    println!(
        "| {title} | {real} | {kept} ({share:.1}%) | {excused} | {right_line} | {innocent} | {held} | {blamed} |"
    );
}

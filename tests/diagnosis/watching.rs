//! Making stalls, and asking the watch about them.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use loopwatch::record::{Cause, Report, Stall};
use loopwatch::{Builder, Runtime};

use crate::faults::{Fault, Planted};
pub use crate::shared::ms;
pub use crate::usage::{Usage, cpu_time, cpu_waits, measure, watchdog_wait};

/// Long enough to be the handler's own fault on a machine that is several times overloaded.
pub const LONG: Duration = ms(150);

/// The system call that the C library's `epoll_wait` makes.
pub const EPOLL_WAIT: &str = if cfg!(all(target_arch = "x86_64", target_env = "gnu")) {
    "epoll_wait"
} else {
    "epoll_pwait"
};

pub fn builder() -> Builder {
    Runtime::builder().loops(1).listen("127.0.0.1:0")
}

pub fn runtime() -> Runtime {
    builder().build().unwrap()
}

/// Runs `handler` as a task of that name.
pub fn run<T: 'static>(runtime: &Runtime, name: &str, handler: impl FnOnce() -> T + 'static) -> T {
    runtime.block_on(async { loopwatch::spawn_named(name, async { handler() }).await.unwrap() })
}

/// As [`run`], and gives what the handler measured of itself.
pub fn run_measured(runtime: &Runtime, name: &str, handler: impl FnOnce() + 'static) -> Usage {
    run(runtime, name, || measure(handler))
}

/// As [`run_measured`], and repeats `step` in that one handler until its stall has a site. A late
/// watchdog would miss a single short step.
pub fn run_until_sampled(runtime: &Runtime, name: &str, step: impl Fn() + 'static) -> Usage {
    let (watch, handler) = (runtime.watch().clone(), Some(name.to_owned()));
    let observer = std::thread::spawn(move || {
        let is_sampled = |it: &Arc<Stall>| it.ongoing && it.handler == handler && it.site.is_some();
        wait_for(|| watch.report().stalls.into_iter().find(is_sampled));
    });
    let (usage, observer) = run(runtime, name, move || {
        let usage = measure(|| {
            while !observer.is_finished() {
                step();
            }
        });
        (usage, observer)
    });
    observer.join().unwrap();
    usage
}

pub fn stalls_of(runtime: &Runtime, handler: &str) -> Vec<Arc<Stall>> {
    let stalls = runtime.watch().report().stalls.into_iter();
    stalls.filter(|stall| stall.handler.as_deref() == Some(handler)).collect()
}

#[track_caller]
pub fn the_stall_of(runtime: &Runtime, handler: &str) -> Arc<Stall> {
    let stalls = stalls_of(runtime, handler);
    assert_eq!(
        stalls.len(),
        1,
        "stalls of {handler}: {:#?}",
        runtime.watch().report().stalls.iter().map(ToString::to_string).collect::<Vec<_>>()
    );
    stalls[0].clone()
}

pub fn site_line(stall: &Stall) -> Option<u32> {
    stall.site.as_ref()?.line
}

/// Plants `fault`. Those that loop until a wall clock says so do little on a crowded machine, so they
/// are repeated until the thread has computed or blocked for long enough to be sampled.
fn plant(fault: &Fault) -> Planted {
    let (mut planted, mut own_time) = (Planted::default(), Duration::ZERO);
    while own_time < LONG / 2 {
        let mut once = || planted = (fault.plant)(LONG);
        own_time += if fault.cause == Cause::Cpu {
            // Unlike `measure`, this needs no descriptor, and one test has none left.
            let before = cpu_time();
            once();
            cpu_time() - before
        } else if ["fsync", "many_short_sleeps"].contains(&fault.name) {
            measure(once).own_time()
        } else {
            once();
            LONG
        };
    }
    planted
}

/// Plants `fault`, and checks all that the record says of it.
pub fn check_fault(runtime: &Runtime, fault: &'static Fault) -> (Arc<Stall>, Planted) {
    let planted = run(runtime, fault.name, || plant(fault));
    let stall = the_stall_of(runtime, fault.name);
    let context = format!("{stall}\n{:?}, planted on line {}", stall.time, planted.line);
    assert!(!planted.interrupted, "{context}");
    assert_eq!((stall.cause, site_line(&stall)), (fault.cause, Some(planted.line)), "{context}");
    assert_eq!(
        stall.site.as_ref().unwrap().file.as_deref(),
        Some("tests/diagnosis/faults.rs"),
        "{context}"
    );
    assert!(stall.resource.as_deref().unwrap_or_default().contains(&planted.resource), "{context}");
    (stall, planted)
}

/// Blocks a loop other than loop 0 until the result is dropped.
pub fn hang(runtime: &Runtime, index: usize, name: &str) -> (mpsc::Sender<()>, u32) {
    let (release, released) = mpsc::channel();
    let (wait, line) = (move || std::hint::black_box(released.recv()).unwrap_or_default(), line!());
    runtime.handle().loops()[index].spawn_with(name, || async move { wait() });
    (release, line)
}

#[track_caller]
pub fn wait_for<T>(look: impl FnMut() -> Option<T>) -> T {
    crate::shared::wait_for("what the test looks for", look)
}

/// The status and body of a route of the endpoint.
pub fn get(runtime: &Runtime, path: &str) -> (u16, String) {
    crate::shared::http_get(runtime.watch().endpoint().unwrap(), path)
}

pub fn served_report(runtime: &Runtime) -> Report {
    Report::parse(get(runtime, "/api/stalls").1.as_bytes()).unwrap()
}

/// Each series of a scrape, by its name and labels.
pub fn scrape(runtime: &Runtime) -> BTreeMap<String, f64> {
    let text = get(runtime, "/metrics").1;
    let series = text
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.rsplit_once(' ').unwrap());
    series.map(|(name, value)| (name.to_owned(), value.parse().unwrap())).collect()
}

pub fn stalls_counted(runtime: &Runtime) -> u64 {
    runtime.watch().report();
    scrape(runtime)
        .iter()
        .filter(|series| series.0.starts_with("loopwatch_stalls_total"))
        .map(|series| *series.1 as u64)
        .sum()
}

/// A runtime that keeps every finished stall, of which the store keeps only the newest.
pub fn collecting(builder: Builder) -> (Runtime, impl FnOnce(Runtime) -> Vec<Stall>) {
    let (keep, kept) = mpsc::channel();
    let runtime =
        builder.on_stall_end(move |stall| keep.send(stall.clone()).unwrap()).build().unwrap();
    (runtime, move |runtime| {
        drop(runtime);
        kept.iter().collect()
    })
}

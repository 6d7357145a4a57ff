//! One bug is one site, in tasks that nobody named.

use std::collections::{BTreeMap, BTreeSet};
use std::hint::black_box;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use loopwatch::record::{Cause, Stall};

use crate::process::with_and_without_perf;
use crate::support::*;

fn title(row: u64) -> String {
    format!("{:?}", row.to_string().repeat(2))
}

fn price(row: u64) -> String {
    format!("{:.2}", row as f64 / 7.0)
}

fn weight(row: u64) -> String {
    format!("{:.3} kg", row as f64 / 3.0)
}

/// How often the watchdog has gone to sleep, which it does after each look. The process must have
/// only ever had one.
fn watchdog_looks() -> u64 {
    static STATUS: LazyLock<PathBuf> = LazyLock::new(|| {
        wait_for("the thread named lw-watchdog", || {
            let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
            tasks.map(|task| task.path().join("status")).find(|status| {
                std::fs::read_to_string(status).is_ok_and(|it| it.contains("\tlw-watchdog\n"))
            })
        })
    });
    let status = std::fs::read_to_string(&*STATUS).unwrap();
    let count = status.split_once("\nvoluntary_ctxt_switches:").unwrap().1;
    count.split_whitespace().next().unwrap().parse().unwrap()
}

/// So many looks span more than the threshold. A watchdog that is on time makes them in 40 ms.
const LOOKS_AT_A_STALL: u64 = 12;

/// Counts up for `time` of the thread's CPU time. Reading that clock often would hide the thread
/// from the CPU timer.
///
/// Only the watchdog times an unnamed task, so this goes on until a late one has seen it too.
fn rows_for(time: Duration) -> impl Iterator<Item = u64> {
    let (end, mut next_look) = (cpu_time() + time, Instant::now());
    let enough_looks = watchdog_looks() + LOOKS_AT_A_STALL;
    (0..).take_while(move |row| {
        if row % 64 != 0 || Instant::now() < next_look {
            return true;
        }
        let until_seen = || (watchdog_looks() < enough_looks).then_some(THRESHOLD / 2);
        let left = end.checked_sub(cpu_time()).or_else(until_seen);
        left.inspect(|&left| next_look = Instant::now() + left).is_some()
    })
}

async fn render_rows(time: Duration) {
    for row in rows_for(time) {
        black_box(title(row));
        black_box(price(row));
        black_box(weight(row));
    }
}

async fn render_cart(time: Duration) {
    for row in rows_for(time) {
        black_box([title(row), price(row), weight(row)]);
    }
}

fn stall_of(fixture: &Fixture, task: impl Future<Output = ()> + Send + 'static) -> Stall {
    fixture.runtime.block_on(fixture.runtime.spawn(task)).unwrap();
    fixture.recorder.take(|stall| stall.cause.blames_code())
}

#[test]
fn two_bugs_that_share_helpers_are_two_sites_and_every_output_agrees() {
    with_and_without_perf(|| {
        let fixture = Fixture::new(Flavor::NoHooks(1));
        let mut ids = BTreeMap::<_, BTreeSet<_>>::new();
        for time in [LONG, ms(60), ms(80), ms(60)] {
            let rows = stall_of(&fixture, render_rows(time));
            let cart = stall_of(&fixture, render_cart(time));
            ids.entry("render_rows").or_default().extend(rows.site.map(|site| site.id));
            ids.entry("render_cart").or_default().extend(cart.site.map(|site| site.id));
        }
        let sites = fixture.watch.sites();
        assert_eq!(sites.len(), 2, "{sites:#?}");
        let families = prometheus::core::Collector::collect(&loopwatch::Metrics::new());
        let metric = families.iter().find(|it| it.name().contains("site")).unwrap().get_metric();
        for (function, ids) in ids {
            let summary = sites.iter().find(|it| it.site.function.ends_with(function));
            let summary = summary.unwrap_or_else(|| panic!("{function} in {sites:#?}"));
            assert_eq!(Vec::from_iter(&ids), [&summary.site.id]);
            let has = |helper| summary.lines.iter().any(|line| line.function.ends_with(helper));
            assert!(["::title", "::price", "::weight"].into_iter().all(has), "{summary:#?}");
            let rows =
                metric.iter().filter(|it| it.get_label().iter().any(|it| ids.contains(it.value())));
            let seconds: f64 = rows.map(|row| row.get_counter().get_value()).sum();
            assert!((seconds - summary.total_seconds).abs() < 1e-9, "{seconds} {summary:#?}");
        }
    });
}

#[test]
fn a_slow_destructor_is_blamed_on_its_task() {
    fn keep_index(fixture: &Fixture) -> tokio::task::JoinHandle<()> {
        let index: Vec<_> = rows_for(LONG * 2).map(|row| vec![Box::new(row)]).collect();
        fixture.runtime.spawn(async move {
            std::future::pending::<()>().await;
            black_box(index);
        })
    }
    with_and_without_perf(|| {
        let fixture = Fixture::new(Flavor::NoHooks(1));
        let task = keep_index(&fixture);
        task.abort();
        fixture.runtime.block_on(task).unwrap_err();
        let stall = fixture.recorder.take_of(Cause::Cpu);
        let function = &stall.site.as_ref().unwrap_or_else(|| panic!("{stall}")).function;
        assert!(function.starts_with("dropping the task of `"), "{stall}");
        assert!(function.ends_with("::keep_index`") && stall.fix.contains("frees"), "{stall}");
    });
}

/// A broadcast channel clones a message under a mutex of tokio's. The guilty twin waits as long
/// for a mutex of the application's.
#[test]
fn a_wait_for_tokios_own_mutex_blames_no_line() {
    struct SlowOnce(Arc<AtomicBool>);
    impl Clone for SlowOnce {
        fn clone(&self) -> Self {
            if !self.0.swap(true, Ordering::SeqCst) {
                std::thread::sleep(LONG * 2);
            }
            Self(self.0.clone())
        }
    }
    let (fixture, is_held) = (Fixture::new(Flavor::NoHooks(1)), Arc::new(AtomicBool::new(false)));
    let (sender, mut first) = tokio::sync::broadcast::channel(1);
    let mut second = sender.subscribe();
    assert!(sender.send(SlowOnce(is_held.clone())).is_ok());
    std::thread::spawn(move || first.try_recv().is_ok());
    wait_for("the mutex to be held", || is_held.load(Ordering::SeqCst).then_some(()));
    let stall = stall_of(&fixture, async move { assert!(second.recv().await.is_ok()) });
    assert_eq!((stall.cause, &stall.site), (Cause::Lock, &None), "{stall}");
    assert!(stall.note.as_ref().is_some_and(|note| note.contains("tokio's own")), "{stall}");

    static OURS: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let held = OURS.lock();
    let waiter = fixture.runtime.spawn(async { line_of!(OURS.lock().is_ok()) });
    std::thread::sleep(LONG);
    drop(held);
    let line = fixture.runtime.block_on(waiter).unwrap();
    assert_site(&fixture.recorder.take_of(Cause::Lock), file!(), line);
}

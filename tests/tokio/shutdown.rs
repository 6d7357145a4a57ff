//! Stalls while a runtime shuts down.

use std::future::pending;
use std::os::unix::process::ExitStatusExt;
use std::sync::mpsc;
use std::thread::sleep;
use std::time::Duration;

use loopwatch::record::{Cause, Stall};
use loopwatch::tokio::{Hooks, TokioWatch};
use loopwatch::{Builder, Watch};
use tokio::runtime::Runtime;

use crate::process::{self, alone, with_and_without_perf};
use crate::support::*;

const WAYS: [fn(Runtime); 3] =
    [drop, |runtime| runtime.shutdown_timeout(ms(20)), Runtime::shutdown_background];

/// Each number of workers, where 0 is a current-thread runtime, with hooks and without.
const SETUPS: [(usize, bool); 4] = [(2, true), (2, false), (0, true), (0, false)];

/// A watched runtime that alone keeps its watch alive, once the other value is dropped.
fn start((workers, has_hooks): (usize, bool), watch: Builder<Watch>) -> (Runtime, TokioWatch) {
    let flavor = if workers == 0 { Flavor::CurrentThread } else { Flavor::Workers(workers) };
    let (mut builder, watch) = (flavor.builder(), watch.build().unwrap());
    let watch = if has_hooks { Hooks::new(watch).install(&mut builder) } else { watch.into() };
    let runtime = builder.build().unwrap();
    runtime.block_on(async { watch.attach(runtime.handle()) });
    // A crowded machine may start a worker later than `attach` waits.
    wait_until("every worker", || {
        runtime.block_on(runtime.spawn(async {})).unwrap();
        watched_loops() >= workers
    });
    (runtime, watch)
}

/// Keeps the process's watchdog running, so that the symbols are read only once.
fn keep_symbols() -> Watch {
    Watch::builder().log(false).build().unwrap()
}

fn leave_task(runtime: &Runtime, destructor: impl FnOnce() + Send + 'static) {
    let guard = OnDrop::new(destructor);
    runtime.spawn(async move {
        let _guard = guard;
        pending::<()>().await;
    });
}

/// Runs `work` in a task, and returns once it has started.
fn start_task(runtime: &Runtime, work: impl FnOnce() + Send + 'static) {
    let (started, has_started) = mpsc::channel();
    runtime.spawn(async move { (started.send(()), work()) });
    has_started.recv().unwrap();
}

/// Gives work that hangs to `plant`, which must shut the runtime down. It must still be a hang then.
fn assert_hangs(setup: (usize, bool), plant: impl FnOnce(Runtime, Box<dyn FnOnce() + Send>)) {
    let recorder = Recorder::default();
    let (runtime, watch) = start(setup, recorder.watch().listen("127.0.0.1:0").hang_after(LONG));
    let (address, (release, released)) = (watch.endpoint().unwrap(), mpsc::channel::<()>());
    drop(watch);
    let (wait, line) = (move || _ = std::hint::black_box(released.recv()), line!());
    let observer = std::thread::spawn(move || {
        wait_until("503", || http_get(address, "/healthz").0 == 503);
        wait_until("an ongoing stall", || {
            let report = http_get(address, "/api/stalls").1;
            let report: loopwatch::record::Report = serde_json::from_str(&report).unwrap();
            report.stalls.iter().any(|stall| stall.ongoing && stall.duration_seconds > 0.5)
        });
        drop(release);
    });
    plant(runtime, Box::new(wait));
    observer.join().unwrap();
    let stall = recorder.take(|stall| stall.duration_seconds > 0.5 && stall.cause == Cause::Lock);
    assert_site(&stall, file!(), line);
    assert!(!stall.suspected, "{stall}");
    wait_until("the watch to stop", || std::net::TcpStream::connect(address).is_err());
}

#[test]
fn a_hung_worker_stays_hung_when_its_runtime_shuts_down() {
    with_and_without_perf(|| {
        let _symbols = keep_symbols();
        for (has_hooks, shut_down) in
            [true, false].into_iter().flat_map(|it| WAYS.map(|way| (it, way)))
        {
            assert_hangs((2, has_hooks), |runtime, hang| {
                start_task(&runtime, hang);
                shut_down(runtime);
            });
        }
    });
}

#[test]
fn a_destructor_that_blocks_is_a_hang_with_its_line() {
    with_and_without_perf(|| {
        let _symbols = keep_symbols();
        for (setup, shut_down) in SETUPS.into_iter().zip(WAYS.into_iter().cycle()) {
            assert_hangs(setup, |runtime, hang| {
                leave_task(&runtime, hang);
                shut_down(runtime);
            });
        }
    });
}

#[test]
fn a_current_thread_runtime_is_watched_on_whichever_thread_drops_it() {
    alone(|| {
        let _symbols = keep_symbols();
        // The order in which tasks are dropped depends on their ids.
        for earlier_tasks in 0..4 {
            assert_hangs((0, true), |runtime, hang| {
                (0..earlier_tasks).for_each(|_| leave_task(&runtime, || ()));
                leave_task(&runtime, hang);
                if earlier_tasks % 2 == 0 {
                    std::thread::spawn(|| drop(runtime)).join().unwrap();
                } else {
                    // The watch has by then given this thread up as busy with something else.
                    sleep(LONG);
                }
            });
        }
    });
}

#[test]
fn a_hang_during_a_shutdown_aborts() {
    let cases: Vec<_> = (SETUPS.map(|it| (it, true)).into_iter())
        .chain([((2, true), false), ((2, false), false)])
        .collect();
    for case in 0..cases.len() {
        let Some(ended) = process::run_in(process::unprivileged(&case.to_string()), || {
            let (setup, is_destructor) = cases[role().unwrap().parse::<usize>().unwrap()];
            let (runtime, _) = start(setup, Watch::builder().abort_after(LONG));
            let hang = || sleep(TEST_TIMEOUT / 2);
            if is_destructor { leave_task(&runtime, hang) } else { start_task(&runtime, hang) }
        }) else {
            return;
        };
        assert_eq!(ended.status.signal(), Some(libc::SIGABRT), "{ended:?}");
        assert!(ended.stderr.contains("sleeping"), "{ended:?}");
    }
}

#[test]
fn a_destructor_that_computes_for_good_is_suspected() {
    alone(|| {
        let (runtime, watch) = start((2, true), Watch::builder().log(false));
        let (release, released) = mpsc::channel::<()>();
        leave_task(
            &runtime,
            move || while released.try_recv() == Err(mpsc::TryRecvError::Empty) {},
        );
        runtime.shutdown_background();
        wait_until("the stall", || {
            watch.report().stalls.iter().any(|stall| stall.ongoing && stall.duration_seconds > 1.0)
        });
        drop(release);
    });
}

#[test]
fn a_healthy_shutdown_reports_nothing_and_leaves_nothing() {
    // `spin` would read its CPU clock in each, which can hide a thread from the CPU timer.
    fn brief() {
        let start = std::time::Instant::now();
        while start.elapsed() < Duration::from_micros(600) {}
    }
    let count = |of: &str| std::fs::read_dir(format!("/proc/self/{of}")).unwrap().count();
    with_and_without_perf(|| {
        // tokio keeps a pair of sockets for signals once it has had a runtime.
        drop(Flavor::CurrentThread.builder().build());
        let before = ["task", "fd"].map(count);
        for (setup, shut_down) in SETUPS.into_iter().cycle().zip(WAYS.repeat(2)) {
            let recorder = Recorder::default();
            let watch = recorder.watch().listen("127.0.0.1:0");
            // A thread that has run a current-thread runtime keeps its own `/proc` files.
            let run = move || {
                let (runtime, _) = start(setup, watch);
                (0..100).for_each(|_| leave_task(&runtime, brief));
                shut_down(runtime);
            };
            std::thread::spawn(run).join().unwrap();
            wait_until("all to be released", || ["task", "fd"].map(count) == before);
            // A crowded machine can make any shutdown slow.
            let is_false = |it: &&Stall| it.cause.blames_code() && it.duration_seconds < 1.0;
            assert_eq!(describe(recorder.all().iter().filter(is_false)), "");
        }
    });
}

#[test]
fn a_thread_is_free_as_soon_as_it_has_dropped_its_current_thread_runtime() {
    alone(|| {
        let (runtime, watch) = start((0, true), Watch::builder());
        leave_task(&runtime, || ());
        drop(runtime);
        drop(watch.register_thread().unwrap());
        wait_until("no loop to be left", || watched_loops() == 0);
    });
}

#[test]
fn dropping_the_tasks_that_a_test_leaves_does_not_fail_it() {
    let slow_to_drop = || {
        let guard = OnDrop::new(|| sleep(LONG));
        async move { (pending::<()>().await, drop(guard)) }
    };
    loopwatch::testing::run(ms(100), async { _ = loopwatch::spawn(slow_to_drop()) });
    loopwatch::testing::run_on_tokio(ms(100), async { _ = tokio::spawn(slow_to_drop()) });
}

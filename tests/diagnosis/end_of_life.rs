//! Stalls while our own runtime is dropped.

use std::future::pending;
use std::os::unix::process::ExitStatusExt;
use std::sync::mpsc;
use std::thread::sleep;

use loopwatch::Runtime;
use loopwatch::record::Cause;

use crate::process::{self, alone, with_and_without_perf};
use crate::shared::{OnDrop, http_get, wait_until};
use crate::watching::*;

/// Leaves a task named "cleanup" on a loop, whose destructor is `work`.
fn leave_task(runtime: &Runtime, index: usize, work: impl FnOnce() + Send + 'static) {
    let guard = OnDrop::new(work);
    runtime.handle().loops()[index].spawn_with("cleanup", || async move {
        let _guard = guard;
        pending::<()>().await;
    });
}

fn start_tasks(runtime: &Runtime, index: usize) {
    runtime.block_on(runtime.handle().loops()[index].spawn(async {})).unwrap();
}

#[test]
fn a_destructor_that_blocks_is_a_hang_with_its_line() {
    with_and_without_perf(|| {
        for (index, is_started) in [(0, true), (1, true), (0, false)] {
            let runtime = builder().loops(2).hang_after(ms(100)).build().unwrap();
            let (watch, (release, released)) = (runtime.watch().clone(), mpsc::channel::<()>());
            let (wait, line) = (move || _ = std::hint::black_box(released.recv()), line!());
            start_tasks(&runtime, index);
            leave_task(&runtime, index, wait);
            is_started.then(|| start_tasks(&runtime, index));
            let observer = std::thread::spawn(move || {
                let location = Some(format!("{}:{line}", file!()));
                wait_until("the stall", || {
                    watch.report().stalls.iter().any(|stall| {
                        (stall.ongoing && stall.handler.as_deref() == Some("cleanup"))
                            && stall.site.as_ref().map(|site| site.location()) == location
                    })
                });
                wait_until("503", || http_get(watch.endpoint().unwrap(), "/healthz").0 == 503);
                drop(release);
            });
            drop(runtime);
            observer.join().unwrap();
        }
    });
}

#[test]
fn a_destructor_that_hangs_aborts() {
    for index in ["0", "1"] {
        let Some(ended) = process::run_in(process::unprivileged(index), || {
            let index = process::role().unwrap().parse().unwrap();
            let runtime = builder().loops(2).abort_after(ms(300)).build().unwrap();
            leave_task(&runtime, index, || sleep(ms(60_000)));
            start_tasks(&runtime, index);
        }) else {
            return;
        };
        assert_eq!(ended.status.signal(), Some(libc::SIGABRT), "{ended:?}");
        assert!(ended.stderr.contains("in handler \"cleanup\": sleeping"), "{ended:?}");
    }
}

#[test]
fn a_loop_that_is_left_behind_is_watched_until_it_stops() {
    alone(|| {
        let runtime = builder().loops(2).hang_after(ms(100)).build().unwrap();
        let (address, (release, _)) =
            (runtime.watch().endpoint().unwrap(), hang(&runtime, 1, "stuck"));
        wait_until("the hang", || http_get(address, "/healthz").0 == 503);
        drop(runtime);
        assert_eq!(http_get(address, "/healthz").0, 503);
        drop(release);
        wait_until("the port to close", || std::net::TcpStream::connect(address).is_err());
    });
}

#[test]
fn dropping_many_tasks_is_no_stall() {
    alone(|| {
        let runtime = builder().loops(2).threshold(ms(50)).build().unwrap();
        for index in 0..2 {
            (0..2_000).for_each(|_| leave_task(&runtime, index, || crate::compute!(ms(1) / 10)));
            start_tasks(&runtime, index);
        }
        let watch = runtime.watch().clone();
        let before = watch.report().stalls.len();
        drop(runtime);
        let stalls = watch.report().stalls.split_off(before);
        let is_the_machine = |cause| matches!(cause, Cause::Starved | Cause::Paused);
        assert!(stalls.iter().all(|stall| is_the_machine(stall.cause)), "{stalls:#?}");
    });
}

#[test]
fn a_destructor_is_watched_when_its_thread_ends_before_the_runtime() {
    alone(|| {
        let runtime = runtime();
        std::thread::scope(|scope| {
            let run = || (leave_task(&runtime, 0, || sleep(ms(100))), start_tasks(&runtime, 0));
            scope.spawn(run).join().unwrap();
        });
        assert!(!stalls_of(&runtime, "cleanup").is_empty());
    });
}

//! The pool behind `spawn_blocking`. It is the process's, so each test has a process to itself.

use std::sync::mpsc;
use std::time::Duration;

use loopwatch::pool::Pool;
use loopwatch::pool::report::Report;
use loopwatch::{Runtime, spawn_blocking};

use crate::support::{Gate, is_alone_with, threads_of, wait_until};

fn report() -> Report {
    Pool::named("default").unwrap().report()
}

#[test]
fn its_threads_go_with_the_last_runtime_and_not_before() {
    if !is_alone_with(&[("LOOPWATCH_POOL_IDLE_TIMEOUT", "1h")]) {
        return;
    }
    let build = || Runtime::builder().loops(1).build().unwrap();
    for _ in 0..100 {
        let (first, second) = (build(), build());
        first.block_on(spawn_blocking(|| ())).unwrap();
        drop(first);
        assert_eq!(report().threads, 1);
        drop(second);
        wait_until("the thread went", || threads_of("default") == 0);
    }
    assert_eq!(report().totals.completed, 100);
}

#[test]
fn detached_jobs_finish_before_the_last_runtime_has_gone() {
    if !is_alone_with(&[]) {
        return;
    }
    let runtime = Runtime::builder().loops(1).pool_threads(1).build().unwrap();
    let (sender, ran) = mpsc::channel();
    for sender in [sender.clone(), sender] {
        spawn_blocking(move || {
            std::thread::sleep(Duration::from_millis(20));
            sender.send(())
        });
    }
    drop(runtime);
    assert_eq!(ran.try_iter().count(), 2);
}

#[test]
fn a_job_that_hangs_does_not_hang_the_runtimes_drop() {
    if !is_alone_with(&[]) {
        return;
    }
    let (runtime, gate) = (Runtime::new().unwrap(), Gate::default());
    let job = spawn_blocking(gate.job());
    drop(runtime);
    gate.open();
    wait_until("it ended and its thread went", || job.is_finished() && threads_of("default") == 0);
}

#[test]
fn a_variable_wins_over_the_builder_however_it_is_typed() {
    let variables = [
        ("LOOPWATCH_POOL_THREADS", " 3\r"),
        ("LOOPWATCH_POOL_WHEN_FULL", "\"FAIL\""),
        ("LOOPWATCH_POOL_FOLLOW_ADVICE", "2 - 64"),
    ];
    if !is_alone_with(&variables) {
        return;
    }
    let runtime = Runtime::builder().pool_threads(9).pool_queue_limit(1).build().unwrap();
    // A second runtime that says nothing changes nothing.
    let _second = Runtime::new().unwrap();
    let report = report();
    assert_eq!((report.max_threads, report.queue_limit), (3, 1));
    assert_eq!(report.follows_advice, Some([2, 64]));
    let gate = Gate::default();
    let [.., last] = [(); 5].map(|()| spawn_blocking(gate.job()));
    assert!(runtime.block_on(last).unwrap_err().is_refused());
    gate.open();
}

#[test]
fn a_bad_setting_names_its_variable() {
    for (variable, value, why) in [
        ("LOOPWATCH_POOL_THREADS", "0", "must be 1 to 4096"),
        ("LOOPWATCH_POOL_WHEN_FULL", "drop", "expected wait or fail"),
        ("LOOPWATCH_POOL_JOB_LIMIT", "60", "needs a unit"),
        ("LOOPWATCH_POOL_FOLLOW_ADVICE", "on", "as in 2-64"),
        ("LOOPWATCH_POOL_FOLLOW_ADVICE", "8..2", "upper bound"),
    ] {
        if is_alone_with(&[(variable, value)]) {
            let message = Runtime::new().unwrap_err().to_string();
            assert!(message.starts_with(variable) && message.contains(why), "{message}");
        }
    }
}

#[test]
fn a_bad_setting_names_its_method() {
    let message = Runtime::builder().pool_queue_limit(0).build().unwrap_err().to_string();
    assert!(message.starts_with("pool_queue_limit(0): "));
}

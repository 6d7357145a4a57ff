//! The call, its cause and its advice, in tasks that nobody named. `bench/mistakes` tries real crates.

use std::hint::black_box;
use std::os::unix::process::CommandExt;
use std::sync::Arc;
use std::time::Duration;

use loopwatch::record::{Cause, Stall};

use crate::process::with_and_without_perf;
use crate::support::*;

/// The stall that `task` makes, on a runtime with no hooks.
fn stall_of(task: impl Future<Output = ()> + Send + 'static) -> Stall {
    let fixture = Fixture::new(Flavor::NoHooks(1));
    fixture.runtime.block_on(fixture.runtime.spawn(task)).unwrap();
    fixture.recorder.take(|stall| stall.cause.blames_code())
}

#[track_caller]
fn assert_advice(stall: &Stall, cause: Cause, call: Option<&str>, advice: &str) {
    assert_eq!((stall.cause, stall.call.as_deref()), (cause, call), "{stall}\n{:#?}", stall.stacks);
    assert!(stall.fix.starts_with(advice), "{stall}");
}

/// Repeats `work` for this much of the thread's CPU time.
fn repeat(time: Duration, mut work: impl FnMut()) {
    let end = cpu_time() + time;
    while cpu_time() < end {
        work();
    }
}

#[test]
#[allow(unsafe_code)]
fn a_slow_spawn_is_a_childs_doing_whether_it_forks_or_waits_for_the_exec() {
    with_and_without_perf(|| {
        for (heap_bytes, before_exec) in [(64 << 20, ms(0)), (0, LONG)] {
            let _heap = black_box(vec![1u8; heap_bytes]);
            let stall = stall_of(async move {
                let mut command = std::process::Command::new("true");
                let wait = move || {
                    std::thread::sleep(before_exec);
                    Ok(())
                };
                // SAFETY: a sleep neither allocates nor locks.
                unsafe { command.pre_exec(wait) };
                let mut command = tokio::process::Command::from(command);
                match before_exec.is_zero() {
                    true => repeat(LONG / 3, || drop(command.spawn().unwrap())),
                    false => drop(command.spawn().unwrap()),
                }
            });
            let call = Some("tokio::process::Command::spawn");
            assert_advice(&stall, Cause::Process, call, "spawn the child");
            assert!(!stall.resource.unwrap_or_default().contains("socket"));
        }
    });
}

#[test]
fn another_executor_inside_a_task_is_told_to_await() {
    with_and_without_perf(|| {
        let stall = stall_of(async {
            let (sender, receiver) = tokio::sync::oneshot::channel::<()>();
            std::thread::spawn(|| (std::thread::sleep(LONG), drop(sender)));
            black_box(futures_executor::block_on(receiver)).unwrap_err();
        });
        assert_advice(&stall, Cause::Lock, Some("futures_executor::block_on"), "await the future");
    });
}

#[test]
fn a_loop_whose_awaits_are_always_ready_is_told_to_yield() {
    async fn step(mut state: u64) -> u64 {
        let mut left = 2_000_000;
        while left > 0 {
            (state, left) = (black_box(state ^ left), left - 1);
        }
        state
    }
    with_and_without_perf(|| {
        let stall = stall_of(async {
            let (end, bell) = (cpu_time() + LONG / 2, tokio::sync::Notify::new());
            while cpu_time() < end {
                black_box(step(7).await);
                bell.notify_one();
            }
        });
        assert_advice(&stall, Cause::Cpu, None, "yield in this loop");
    });
}

#[test]
fn a_walk_on_a_warm_cache_is_file_io_and_stays_suspected() {
    with_and_without_perf(|| {
        let directory = Arc::new(tempfile::tempdir().unwrap());
        (0..500)
            .for_each(|name| std::fs::write(directory.path().join(name.to_string()), "").unwrap());
        let walked = directory.clone();
        let stall = stall_of(async move {
            repeat(LONG / 2, || {
                for entry in std::fs::read_dir(walked.path()).unwrap() {
                    let entry = entry.unwrap();
                    (0..4).for_each(|_| drop(black_box(entry.metadata())));
                }
            })
        });
        assert_advice(&stall, Cause::File, Some("std::fs::DirEntry::metadata"), "do file I/O");
        assert!(stall.suspected, "{stall}");
    });
}

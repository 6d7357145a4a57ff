//! What is no stall, or no more than suspected.

use std::thread::sleep;
use std::time::Duration;

use loopwatch::record::{Cause, Stall};
use tokio::task::{block_in_place, spawn_blocking, yield_now};

use crate::support::*;

/// Keeps a worker from parking, with so many polls that each compute for `each`.
pub async fn saturate(polls: usize, each: Duration) {
    for _ in 0..polls {
        spin(each);
        yield_now().await;
    }
}

/// As `yield_now`, but the task stays in the run queue, so the worker's turn goes on.
async fn requeue() {
    let mut has_yielded = false;
    std::future::poll_fn(|cx| {
        cx.waker().wake_by_ref();
        if std::mem::replace(&mut has_yielded, true) {
            std::task::Poll::Ready(())
        } else {
            std::task::Poll::Pending
        }
    })
    .await;
}

#[track_caller]
fn assert_none(stalls: &[Stall]) {
    assert!(stalls.is_empty(), "{}\n{:#?}", stalls[0], stalls[0]);
}

#[test]
fn an_idle_runtime_also_after_a_panic_and_a_cancellation() {
    for flavor in FLAVORS {
        // Printing a panic's backtrace is real work, and is no part of this.
        let fixture = Fixture::new(flavor);
        fixture.runtime.block_on(async {
            let panic = || async { std::panic::resume_unwind(Box::new(())) };
            assert!(tokio::spawn(panic()).await.is_err());
            assert!(tokio::spawn(loopwatch::named("panics", panic())).await.is_err());
            let task = tokio::spawn(loopwatch::named("waits", std::future::pending::<()>()));
            tokio::time::sleep(ms(10)).await;
            task.abort();
            tokio::time::sleep(LONG).await;
        });
        assert_none(&fixture.finish().blamed());
    }
}

#[test]
fn a_job_on_a_blocking_thread() {
    for flavor in FLAVORS {
        let fixture = Fixture::new(flavor);
        fixture.runtime.block_on(async {
            let wrapped = loopwatch::named("waits", async { spawn_blocking(|| sleep(LONG)).await });
            let (slept, spun) =
                tokio::join!(tokio::spawn(wrapped), spawn_blocking(|| spin(ms(100))));
            assert!(slept.is_ok() && spun.is_ok());
        });
        assert_none(&fixture.finish().blamed());
    }
}

#[test]
fn block_in_place_on_an_idle_runtime_and_on_a_saturated_one() {
    for flavor in [Flavor::Workers(1), Flavor::Workers(2), Flavor::NoHooks(1)] {
        for busy_tasks in [0, 2] {
            println!("{flavor:?}, {busy_tasks}");
            let fixture = Fixture::new(flavor);
            for _ in 0..busy_tasks {
                fixture.runtime.spawn(saturate(usize::MAX, Duration::from_micros(10)));
            }
            for name in [Some("hands over"), None] {
                fixture.run(name, || block_in_place(|| sleep(ms(100))));
                fixture.run(name, || block_in_place(|| spin(ms(60))));
                // The thread that gave its worker away may be the one that runs this.
                fixture
                    .runtime
                    .block_on(fixture.runtime.spawn_blocking(|| sleep(ms(100))))
                    .unwrap();
            }
            assert_none(&fixture.finish().blamed());
        }
    }
}

#[test]
fn block_in_place_with_no_thread_to_take_over() {
    let (recorder, mut builder) = (Recorder::default(), Flavor::Workers(1).builder());
    let watch =
        loopwatch::tokio::Hooks::new(recorder.watch().build().unwrap()).install(&mut builder);
    let runtime = builder.max_blocking_threads(1).build().unwrap();
    watch.attach(runtime.handle());
    let fixture = Fixture { runtime, watch, recorder };
    let (release, is_released) = std::sync::mpsc::channel::<()>();
    fixture.runtime.spawn_blocking(move || is_released.recv());
    for name in [Some("hands over"), None] {
        fixture.run(name, || block_in_place(|| sleep(LONG)));
    }
    drop(release);
    assert_none(&fixture.finish().blamed());
}

#[test]
fn the_caller_of_block_on_before_and_after() {
    for flavor in FLAVORS {
        let fixture = Fixture::new(flavor);
        sleep(LONG);
        fixture.runtime.block_on(async { tokio::time::sleep(ms(5)).await });
        spin(ms(100));
        fixture.runtime.block_on(async {});
        sleep(LONG);
        assert_none(&fixture.finish().blamed());
    }
}

#[test]
fn a_saturated_worker_whose_turns_are_short() {
    for flavor in [Flavor::Workers(1), Flavor::CurrentThread, Flavor::NoHooks(1)] {
        let fixture = Fixture::new(flavor);
        let each = Duration::from_micros(20);
        let wrapped = fixture.runtime.spawn(loopwatch::named("wrapped", saturate(3_000, each)));
        fixture.runtime.block_on(wrapped).unwrap();
        fixture.runtime.block_on(fixture.runtime.spawn(saturate(3_000, each))).unwrap();
        let mut stalls = fixture.finish().all();
        stalls.retain(|stall| !matches!(stall.cause, Cause::Starved | Cause::Paused));
        assert_none(&stalls);
    }
}

#[test]
fn a_named_task_that_yields_between_pieces_of_its_work_is_no_overload() {
    for flavor in FLAVORS {
        let fixture = Fixture::new(flavor);
        let task = fixture.runtime.spawn(loopwatch::named("pieces", saturate(150, THRESHOLD / 10)));
        fixture.runtime.block_on(task).unwrap();
        let mut stalls = fixture.finish().all();
        stalls.retain(|stall| !matches!(stall.cause, Cause::Starved | Cause::Paused));
        assert_none(&stalls);
    }
}

#[test]
fn sixty_short_polls_are_never_more_than_suspected() {
    for (step, sleeps) in [(spin as fn(Duration), false), (sleep, true)] {
        for flavor in [Flavor::Workers(1), Flavor::CurrentThread, Flavor::NoHooks(1)] {
            let fixture = Fixture::new(flavor);
            let task = fixture.runtime.spawn(async move {
                let mut held_up = 0;
                for _ in 0..200 {
                    let start = std::time::Instant::now();
                    step(ms(1));
                    held_up += usize::from(sleeps && start.elapsed() > THRESHOLD * 3 / 4);
                    requeue().await;
                }
                held_up
            });
            // A sleep whose timer the machine delays is no longer short.
            let held_up = fixture.runtime.block_on(task).unwrap();
            let (suspected, proved): (Vec<_>, _) =
                fixture.finish().blamed().into_iter().partition(|stall| stall.suspected);
            assert!(proved.len() <= held_up, "{proved:#?}");
            assert_eq!(suspected.is_empty(), flavor.is_exact(), "{flavor:?}");
            assert!(suspected.iter().all(|stall| stall.to_string().contains("suspected")));
        }
    }
}

#[test]
fn short_turns_clear_short_polls_of_suspicion() {
    let fixture = Fixture::with(Flavor::Workers(1), |watch| watch, |hooks| hooks.short_turns());
    let task = fixture.runtime.spawn(async {
        for _ in 0..200 {
            spin(ms(1));
            requeue().await;
        }
    });
    fixture.runtime.block_on(task).unwrap();
    assert_none(&fixture.finish().blamed());
}

#[test]
fn expected_blocking() {
    for flavor in FLAVORS {
        let fixture = Fixture::new(flavor);
        for name in [Some("means it"), None] {
            fixture.run(name, || loopwatch::expect_blocking("on purpose", || sleep(ms(100))));
        }
        assert_none(&fixture.finish().blamed());
    }
}

#[test]
#[expect(unsafe_code, reason = "no library has a safe select")]
fn a_blocking_call_is_not_cut_short() {
    use rustix::thread::{NanosleepRelativeResult, nanosleep};
    for name in [Some("raw calls"), None] {
        let fixture =
            Fixture::with(Flavor::Workers(2), |watch| watch.threshold(ms(1)), |hooks| hooks);
        let waited = fixture.run(name, || {
            for _ in 0..300 {
                spin(Duration::from_micros(200));
                let pause = Duration::from_micros(200).try_into().unwrap();
                assert!(matches!(nanosleep(&pause), NanosleepRelativeResult::Ok));
                assert_eq!(rustix::event::poll(&mut [], Some(&pause)), Ok(0));
                let none = std::ptr::null_mut();
                let mut pause = libc::timeval { tv_sec: 0, tv_usec: 200 };
                // SAFETY: there are no sets, and `pause` is valid for the call.
                assert_eq!(unsafe { libc::select(0, none, none, none, &mut pause) }, 0);
            }
            let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
            socket.set_read_timeout(Some(LONG)).unwrap();
            let start = std::time::Instant::now();
            assert_eq!(socket.recv(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
            start.elapsed()
        });
        // The kernel counts a socket's timeout in ticks.
        assert!(waited >= LONG - ms(10), "{waited:?}");
        fixture.recorder.take(|stall| stall.stacks.iter().any(|stack| stack.cause == Cause::Cpu));
    }
}

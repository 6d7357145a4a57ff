//! What is no stall, or no more than suspected.
//!
//! A watch that did nothing would blame nobody too. So each test ends with a guilty twin on the same
//! runtime, which differs only in what makes it guilty. The twin must be blamed.

use std::thread::sleep;
use std::time::{Duration, Instant};

use loopwatch::record::{Cause, Stall};
use tokio::task::{block_in_place, spawn_blocking, yield_now};

use crate::compute;
use crate::support::*;

/// Keeps a worker from parking, with so many polls that each compute for `each`.
pub async fn saturate(polls: usize, each: Duration) {
    for _ in 0..polls {
        compute!(each);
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

async fn sleeping_twin() {
    guilty(|| sleep(LONG));
}

/// The thread that takes a worker over is not watched until it runs a hook or one of the watch's own
/// tasks, which go out ten times a second. So this twin first waits for that.
fn finish_after_a_hand_over(fixture: Fixture) -> Vec<Stall> {
    let watch = loopwatch::Watch::clone(&fixture.watch);
    let twin = async |watch: loopwatch::Watch| {
        let start = Instant::now();
        // Only a thread that is watched already is refused.
        while watch.register_thread().is_ok() {
            assert!(start.elapsed() < TEST_TIMEOUT, "the new thread is never watched");
            tokio::time::sleep(ms(50)).await;
        }
        sleeping_twin().await;
    };
    fixture.finish(|| twin(watch.clone()))
}

async fn computing_twin() {
    guilty(|| compute!(ms(100)));
}

#[track_caller]
fn assert_none_is_blamed(stalls: &[Stall]) {
    let blamed = describe(stalls.iter().filter(|stall| stall.cause.blames_code()));
    assert!(blamed.is_empty(), "{blamed}");
}

/// A crowded machine may starve any task, and that is the only stall that this allows.
#[track_caller]
fn assert_only_the_machine_stalled(stalls: &[Stall]) {
    let is_ours = |stall: &&Stall| !matches!(stall.cause, Cause::Starved | Cause::Paused);
    let ours = describe(stalls.iter().filter(is_ours));
    assert!(ours.is_empty(), "{ours}");
}

#[test]
fn an_idle_runtime_also_after_a_panic_and_a_cancellation() {
    for_each_case(FLAVORS, |flavor| {
        let fixture = Fixture::new(flavor);
        fixture.runtime.block_on(async {
            // Printing a panic's backtrace is real work, so this panic prints nothing.
            let panic = || async { std::panic::resume_unwind(Box::new(())) };
            assert!(tokio::spawn(panic()).await.is_err());
            assert!(tokio::spawn(loopwatch::named("panics", panic())).await.is_err());
            let task = tokio::spawn(loopwatch::named("waits", std::future::pending::<()>()));
            tokio::time::sleep(ms(10)).await;
            task.abort();
            tokio::time::sleep(LONG).await;
        });
        assert_none_is_blamed(&fixture.finish(sleeping_twin));
    });
}

#[test]
fn a_job_on_a_blocking_thread() {
    for_each_case(FLAVORS, |flavor| {
        let fixture = Fixture::new(flavor);
        fixture.runtime.block_on(async {
            let wrapped = loopwatch::named("waits", async { spawn_blocking(|| sleep(LONG)).await });
            let (slept, spun) =
                tokio::join!(tokio::spawn(wrapped), spawn_blocking(|| compute!(ms(100))));
            assert!(slept.is_ok() && spun.is_ok());
        });
        assert_none_is_blamed(&fixture.finish(sleeping_twin));
    });
}

#[test]
fn block_in_place_on_an_idle_runtime_and_on_a_saturated_one() {
    for busy_tasks in [0, 2] {
        for_each_case([Flavor::Workers(1), Flavor::Workers(2), Flavor::NoHooks(1)], |flavor| {
            let fixture = Fixture::new(flavor);
            for _ in 0..busy_tasks {
                fixture.runtime.spawn(saturate(usize::MAX, Duration::from_micros(10)));
            }
            for name in [Some("hands over"), None] {
                fixture.run(name, || block_in_place(|| sleep(ms(100))));
                fixture.run(name, || block_in_place(|| compute!(ms(60))));
                // The thread that gave its worker away may be the one that runs this.
                let job = fixture.runtime.spawn_blocking(|| sleep(ms(100)));
                fixture.runtime.block_on(job).unwrap();
            }
            assert_none_is_blamed(&finish_after_a_hand_over(fixture));
        });
    }
}

#[test]
fn block_in_place_with_no_thread_to_take_over() {
    let mut builder = Flavor::Workers(1).builder();
    builder.max_blocking_threads(1);
    let fixture = Fixture::build(Flavor::Workers(1), builder, |watch| watch, |hooks| hooks);
    let (release, is_released) = std::sync::mpsc::channel::<()>();
    fixture.runtime.spawn_blocking(move || is_released.recv());
    for name in [Some("hands over"), None] {
        fixture.run(name, || block_in_place(|| sleep(LONG)));
    }
    drop(release);
    assert_none_is_blamed(&finish_after_a_hand_over(fixture));
}

#[test]
fn the_caller_of_block_on_before_and_after() {
    for_each_case(FLAVORS, |flavor| {
        let fixture = Fixture::new(flavor);
        sleep(LONG);
        fixture.runtime.block_on(async { tokio::time::sleep(ms(5)).await });
        compute!(ms(100));
        fixture.runtime.block_on(async {});
        sleep(LONG);
        assert_none_is_blamed(&fixture.finish(sleeping_twin));
    });
}

#[test]
fn a_saturated_worker_whose_turns_are_short() {
    for flavor in ONE_THREAD {
        let (fixture, each) = (Fixture::new(flavor), Duration::from_micros(20));
        let wrapped = fixture.runtime.spawn(loopwatch::named("wrapped", saturate(3_000, each)));
        fixture.runtime.block_on(wrapped).unwrap();
        fixture.runtime.block_on(fixture.runtime.spawn(saturate(3_000, each))).unwrap();
        assert_only_the_machine_stalled(&fixture.finish(computing_twin));
    }
}

#[test]
fn a_named_task_that_yields_between_pieces_of_its_work_is_no_overload() {
    for flavor in FLAVORS {
        let fixture = Fixture::new(flavor);
        let task = fixture.runtime.spawn(loopwatch::named("pieces", saturate(150, THRESHOLD / 10)));
        fixture.runtime.block_on(task).unwrap();
        assert_only_the_machine_stalled(&fixture.finish(computing_twin));
    }
}

#[test]
fn sixty_short_polls_are_never_more_than_suspected() {
    for step in [(|time| compute!(time)) as fn(Duration), sleep] {
        for_each_case(ONE_THREAD, |flavor| {
            let fixture = Fixture::new(flavor);
            let task = fixture.runtime.spawn(async move {
                let mut polls = Vec::new();
                for _ in 0..200 {
                    polls.push(measure(|| step(ms(1))));
                    requeue().await;
                }
                polls
            });
            let polls = fixture.runtime.block_on(task).unwrap();
            let stalls = fixture.finish(|| async move { guilty(|| step(ms(100))) });
            let blamed = stalls.iter().filter(|stall| stall.cause.blames_code());
            let (suspected, proved): (Vec<_>, Vec<_>) = blamed.partition(|stall| stall.suspected);
            for stall in proved {
                // A sleep whose timer the machine delays is no longer short.
                let its_polls = polls.iter().filter(|poll| poll.overlaps(stall));
                let longest = its_polls.max_by_key(|poll| poll.own_time());
                let was_long = longest.is_some_and(|poll| poll.own_time() > THRESHOLD * 3 / 4);
                assert!(was_long, "{}{longest:?}", describe([stall]));
            }
            assert_eq!(suspected.is_empty(), flavor.is_exact(), "{}", describe(&stalls));
            assert!(suspected.iter().all(|stall| stall.to_string().contains("suspected")));
        });
    }
}

#[test]
fn short_turns_clear_short_polls_of_suspicion() {
    let fixture = Fixture::with(Flavor::Workers(1), |watch| watch, |hooks| hooks.short_turns());
    let task = fixture.runtime.spawn(async {
        for _ in 0..200 {
            compute!(ms(1));
            requeue().await;
        }
    });
    fixture.runtime.block_on(task).unwrap();
    assert_none_is_blamed(&fixture.finish(computing_twin));
}

#[test]
fn expected_blocking() {
    for_each_case(FLAVORS, |flavor| {
        let fixture = Fixture::new(flavor);
        for name in [Some("means it"), None] {
            fixture.run(name, || loopwatch::expect_blocking("on purpose", || sleep(ms(100))));
        }
        assert_none_is_blamed(&fixture.finish(sleeping_twin));
    });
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
                compute!(Duration::from_micros(200));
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

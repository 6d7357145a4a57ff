//! Tasks, timers and hand-offs between threads. Every runtime runs the same futures.

use std::future::poll_fn;
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::{Duration, Instant};

use crate::harness::{self, Row, nanos_each, table_head};

/// A row in which each runtime runs `$work` as a task, with its own `spawn`, `sleep` and `joined`.
macro_rules! on_each {
    ($title:expr, $count:expr, |$spawn:ident, $sleep:ident, $joined:ident| $work:expr) => {
        Row::new($title, "ns")
            .with("loopwatch", || {
                #[allow(unused_imports)]
                use {
                    loopwatch::spawn as $spawn, loopwatch::time::sleep as $sleep,
                    unwrapped as $joined,
                };
                let runtime = harness::loopwatch();
                nanos_each($count, || runtime.block_on(async { $spawn($work).await.unwrap() }))
            })
            .with("tokio", || {
                #[allow(unused_imports)]
                use {tokio::spawn as $spawn, tokio::time::sleep as $sleep, unwrapped as $joined};
                let runtime = harness::tokio();
                nanos_each($count, || runtime.block_on(async { $spawn($work).await.unwrap() }))
            })
            .with("monoio", || {
                #[allow(unused_imports)]
                use {
                    monoio::spawn as $spawn, monoio::time::sleep as $sleep,
                    std::convert::identity as $joined,
                };
                let mut runtime = harness::monoio();
                nanos_each($count, || runtime.block_on(async { $spawn($work).await }))
            })
            .run()
    };
}

fn unwrapped<T, E: std::fmt::Debug>(result: Result<T, E>) -> T {
    result.unwrap()
}

pub fn run() {
    table_head();
    wake_and_poll(100);
    spawn_and_join(1_000);
    arm_and_cancel(1);
    submit(1_000);
    pool_round_trip();
}

pub fn run_wide() {
    table_head();
    [1, 10_000, 1_000_000].into_iter().for_each(wake_and_poll);
    [1, 1_000_000].into_iter().for_each(spawn_and_join);
    [1_000, 1_000_000].into_iter().for_each(arm_and_cancel);
    submit(1);
    let cycles = 50;
    Row::new("build, run and drop a runtime", "ns")
        .with("loopwatch", || {
            nanos_each(cycles, || (0..cycles).for_each(|_| harness::loopwatch().block_on(async {})))
        })
        .with("tokio", || {
            nanos_each(cycles, || (0..cycles).for_each(|_| harness::tokio().block_on(async {})))
        })
        .run();
}

/// Wakes itself `times` times, and says how often it was polled.
pub fn waking(times: usize) -> impl Future<Output = usize> {
    let mut polls = 0;
    poll_fn(move |cx| {
        polls += 1;
        if polls > times {
            return Poll::Ready(polls);
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

fn wake_and_poll(tasks: usize) {
    let times = (2_000_000 / tasks).max(8);
    on_each!(
        format!("wake and poll, {tasks} tasks"),
        tasks * times,
        |spawn, sleep, joined| async move {
            let all: Vec<_> = (0..tasks).map(|_| spawn(waking(times))).collect();
            for task in all {
                assert!(joined(task.await) > times);
            }
        }
    );
}

fn spawn_and_join(batch: usize) {
    let total = 1_000_000;
    on_each!(
        format!("spawn and join, {batch} at a time"),
        total,
        |spawn, sleep, joined| async move {
            let mut all = Vec::with_capacity(batch);
            for _ in 0..total / batch {
                all.extend((0..batch).map(|number| spawn(async move { black_box(number) })));
                for (number, task) in all.drain(..).enumerate() {
                    assert_eq!(joined(task.await), number);
                }
            }
        }
    );
}

async fn arm(mut timer: Pin<&mut impl Future>) {
    assert!(poll_fn(|cx| Poll::Ready(timer.as_mut().poll(cx))).await.is_pending());
}

/// `alive` timers are armed at any time, and the oldest is cancelled, as timeouts are.
fn arm_and_cancel(alive: usize) {
    let (total, delay) = (alive.max(500_000) * 2, Duration::from_secs(30));
    on_each!(
        format!("arm and cancel a timer, {alive} alive"),
        total,
        |spawn, sleep, joined| async move {
            let mut ring = std::collections::VecDeque::with_capacity(alive);
            for count in 0..total {
                if alive == 1 {
                    arm(pin!(sleep(delay))).await;
                } else {
                    let full = ring.len() == alive;
                    ring.pop_front_if(|_| full);
                    ring.push_back(Box::pin(sleep(delay)));
                    arm(ring.back_mut().unwrap().as_mut()).await;
                }
                // Within tokio's budget, past which its timers would not be armed at all.
                if count % 100 == 0 {
                    waking(1).await;
                }
            }
        }
    );
}

/// Another thread submits `batch` tasks and waits until the last has run, again and again.
fn submit(batch: usize) {
    fn drive(batch: usize, submit: impl Fn(usize, Option<std::sync::mpsc::Sender<usize>>)) -> f64 {
        let (batches, (done, is_done)) = ((200_000 / batch).min(2_000), std::sync::mpsc::channel());
        nanos_each(batches * batch, || {
            for _ in 0..batches {
                (1..=batch)
                    .for_each(|number| submit(number, (number == batch).then(|| done.clone())));
                assert_eq!(is_done.recv(), Ok(batch));
            }
        })
    }
    async fn job(number: usize, done: Option<std::sync::mpsc::Sender<usize>>) {
        done.inspect(|done| done.send(number).unwrap());
    }
    Row::new(format!("submit from another thread, {batch} at a time"), "ns")
        .with("loopwatch", || {
            let runtime = loopwatch::Runtime::builder().loops(2).log(false).build().unwrap();
            drive(batch, |number, done| drop(runtime.handle().loops()[1].spawn(job(number, done))))
        })
        .with("tokio", || {
            let (runtime, (stop, stopped)) =
                (harness::tokio(), tokio::sync::oneshot::channel::<()>());
            let handle = runtime.handle().clone();
            let thread = std::thread::spawn(move || runtime.block_on(stopped));
            let figure = drive(batch, |number, done| drop(handle.spawn(job(number, done))));
            stop.send(()).unwrap();
            thread.join().unwrap().unwrap();
            figure
        })
        .run();
}

fn pool_round_trip() {
    async fn trips<F: Future<Output = Result<usize, impl std::fmt::Debug>>>(
        trip: impl Fn(usize) -> F,
    ) -> f64 {
        let (count, start) = (3_000, Instant::now());
        for number in 0..count {
            assert_eq!(trip(number).await.unwrap(), number);
        }
        start.elapsed().as_secs_f64() * 1e6 / count as f64
    }
    Row::new("worker-pool round trip", "µs")
        .rounds(15)
        .with("loopwatch", || {
            harness::loopwatch().block_on(trips(|number| loopwatch::spawn_blocking(move || number)))
        })
        .with("tokio", || {
            harness::tokio().block_on(trips(|number| tokio::task::spawn_blocking(move || number)))
        })
        .run();
}

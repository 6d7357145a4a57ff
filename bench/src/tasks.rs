//! Benchmarks of tasks, timers and hand-offs between threads. Every runtime runs the same futures.

use std::future::poll_fn;
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::{Duration, Instant};

use crate::harness::{self, Row, cpu_time, nanos_each, print_table_header};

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
    print_table_header();
    wake_and_poll(100);
    spawn_and_join(1_000);
    arm_and_cancel(1);
    submit(1_000);
    pool_row("worker-pool round trip", 1, 3_000);
}

pub fn run_wide() {
    print_table_header();
    [1, 10_000, 1_000_000].into_iter().for_each(wake_and_poll);
    [1, 1_000_000].into_iter().for_each(spawn_and_join);
    [1_000, 1_000_000].into_iter().for_each(arm_and_cancel);
    [1_000, 1_000_000].into_iter().for_each(sleep_and_wake);
    submit(1);
    pool_row("worker-pool jobs, 1000 at a time", 1_000, 20);
    start_and_stop();
}

fn start_and_stop() {
    use loopwatch::Runtime;
    use tokio::runtime::Builder;
    let each = |cycle: &dyn Fn()| nanos_each(50, || (0..50).for_each(|_| cycle())) / 1e3;
    let ours = |watch, loops| {
        Runtime::builder().watch(watch).loops(loops).build().unwrap().block_on(async {});
    };
    let two = || Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    for (title, watch) in [("with its watch", true), ("with the watch off", false)] {
        Row::new(format!("build, run and drop one loop, {title}"), "µs")
            .with("loopwatch", || each(&|| ours(watch, 1)))
            .with("tokio", || each(&|| harness::tokio().block_on(async {})))
            .run();
        Row::new(format!("build, run and drop two loops, {title}"), "µs")
            .with("loopwatch", || each(&|| ours(watch, 2)))
            .with("tokio", || each(&|| two().block_on(async {})))
            .run();
    }
}

/// Returns a future that wakes itself `times` times, and then gives how often it was polled.
pub fn self_waking(times: usize) -> impl Future<Output = usize> {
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
        format!("wake and poll, {tasks} alive"),
        tasks * times,
        |spawn, sleep, joined| async move {
            let all: Vec<_> = (0..tasks).map(|_| spawn(self_waking(times))).collect();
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

/// Keeps `alive` timers armed, and cancels the oldest for each new one, as timeouts do.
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
                // Yield within tokio's budget, because past it tokio's timers would not be armed at
                // all.
                if count % 100 == 0 {
                    self_waking(1).await;
                }
            }
        }
    );
}

/// Tasks sleep for lengths in no particular order. The figure is CPU time, because time spent
/// asleep costs nothing.
fn sleep_and_wake(alive: usize) {
    let (times, cpu) = ((20_000 / alive).max(1), || cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID));
    macro_rules! sleepers {
        ($runtime:expr, $library:ident) => {
            || {
                let work = async {
                    let before = cpu();
                    let sleeper = |number: usize| async move {
                        for time in 0..times {
                            let micros = 500 + (number + time) * 7919 % 2_000;
                            $library::time::sleep(Duration::from_micros(micros as u64)).await;
                        }
                    };
                    for task in
                        (0..alive).map(|it| $library::spawn(sleeper(it))).collect::<Vec<_>>()
                    {
                        let _ = task.await;
                    }
                    (cpu() - before).as_nanos() as f64 / (alive * times) as f64
                };
                $runtime.block_on(work)
            }
        };
    }
    Row::new(format!("sleep for a millisecond or two, {alive} tasks"), "ns")
        .rounds(5)
        .with("loopwatch", sleepers!(harness::loopwatch(), loopwatch))
        .with("tokio", sleepers!(harness::tokio(), tokio))
        .with("monoio", sleepers!(harness::monoio(), monoio))
        .run();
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

/// Measures the microseconds for each job, with `batch` of them submitted together.
fn pool_row(title: &str, batch: usize, batches: usize) {
    async fn trips<F: Future<Output = Result<usize, impl std::fmt::Debug>>>(
        [batch, batches]: [usize; 2],
        trip: impl Fn(usize) -> F,
    ) -> f64 {
        let (mut jobs, start) = (Vec::new(), Instant::now());
        for _ in 0..batches {
            jobs.extend((0..batch).map(&trip));
            for (number, job) in jobs.drain(..).enumerate() {
                assert_eq!(job.await.unwrap(), number);
            }
        }
        start.elapsed().as_secs_f64() * 1e6 / (batch * batches) as f64
    }
    let (ours, theirs) = (loopwatch::spawn_blocking, tokio::task::spawn_blocking);
    let job = |number: usize| move || number;
    Row::new(title, "µs")
        .rounds(25)
        .with("loopwatch", || {
            harness::loopwatch().block_on(trips([batch, batches], |it| ours(job(it))))
        })
        .with("tokio", || harness::tokio().block_on(trips([batch, batches], |it| theirs(job(it)))))
        .run();
}

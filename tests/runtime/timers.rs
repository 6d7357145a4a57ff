use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use loopwatch::spawn;
use loopwatch::time::{interval, interval_at, sleep, sleep_until, timeout};

use crate::support::*;

#[test]
fn no_timer_fires_early() {
    let mut random = fastrand::Rng::with_seed(2);
    let check = async |delay| {
        let start = Instant::now();
        sleep(delay).await;
        assert!(start.elapsed() >= delay, "{delay:?} took {:?}", start.elapsed());
    };
    run(async {
        let delays = (0..2_000).map(|_| Duration::from_nanos(random.u64(0..20_000_000)));
        for task in join_all(delays.map(|delay| spawn(check(delay)))).await {
            task.unwrap();
        }
    });
}

#[test]
fn a_timer_is_not_rounded_up_to_a_millisecond() {
    // Any one try may be late, so this waits for one that is not.
    run(async {
        loop {
            let start = Instant::now();
            sleep(Duration::from_micros(200)).await;
            if start.elapsed() < ms(1) {
                break;
            }
        }
    });
}

/// How often the calling thread has gone to sleep.
fn sleeps() -> u64 {
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
    let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    count.unwrap().trim().parse().unwrap()
}

#[test]
fn timers_close_together_share_their_wake_ups() {
    run(async {
        let start = Instant::now() + Duration::from_millis(50);
        let due = |number| start + Duration::from_micros(80) * number;
        let (tasks, before) =
            (Vec::from_iter((0..1000).map(|it| spawn(sleep_until(due(it))))), sleeps());
        for task in tasks {
            task.await.unwrap();
        }
        // 80 ms hold 320 gaps, and a late loop sleeps less often.
        assert!(sleeps() - before < 400, "it slept {} times", sleeps() - before);
    });
}

#[test]
fn a_timer_of_300_microseconds_does_not_spin() {
    run(async {
        let before = sleeps();
        for _ in 0..200 {
            sleep(Duration::from_micros(300)).await;
        }
        // A spinning thread never sleeps. One that is preempted past its deadline need not.
        assert!(sleeps() - before >= 50, "it slept {} times", sleeps() - before);
    });
}

#[test]
fn signals_every_10_ms_do_not_postpone_a_timer() {
    in_own_process(|| {
        let _caught = loopwatch::net::Signals::new([loopwatch::net::Signal::USER_1]).unwrap();
        let (runtime, (send, ids), fired) =
            (runtime(2), std::sync::mpsc::channel(), Count::default());
        let count = fired.clone();
        runtime.handle().loops()[1].spawn(async move {
            send.send(std::fs::read_link("/proc/thread-self").unwrap()).unwrap();
            sleep(ms(200)).await;
            count.add();
        });
        // The kernel gives a signal to the thread whose id it was sent to, if that can take it.
        let kill = format!("kill -USR1 {}", ids.recv().unwrap().file_name().unwrap().display());
        // A wait that started afresh after each signal would never end.
        block_until(|| {
            assert!(
                std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success()
            );
            std::thread::sleep(ms(8));
            fired.get() == 1
        });
    });
}

#[test]
fn the_longest_duration_neither_panics_nor_fires_nor_spins() {
    run(async {
        assert_eq!(timeout(Duration::MAX, sleep(ms(1))).await, Ok(()));
        let mut ticks = interval(Duration::MAX);
        ticks.tick().await;
        assert!(stays_pending(ticks.tick()).await);
        assert!(sleep(Duration::MAX).deadline() > Instant::now() + TEST_TIMEOUT);
    });
    let runtime = runtime(1);
    let (send, received) = tokio::sync::oneshot::channel();
    std::thread::spawn(|| (std::thread::sleep(ms(300)), send.send(())));
    assert!(runtime.block_on(cpu_time_of(timeout(Duration::MAX, received))) < ms(50));
}

#[test]
fn a_fixed_rate_stays_on_its_grid_and_catches_up() {
    run(async {
        let (start, period) = (Instant::now(), Duration::from_micros(2_500));
        let mut ticks = interval_at(start, period);
        for number in 0..20 {
            let due = ticks.tick().await;
            assert_eq!(due, start + period * number);
            assert!(Instant::now() >= due);
            if number == 3 {
                sleep(period * 5).await;
            }
        }
    });
}

#[test]
fn a_grid_may_start_before_the_first_timer_of_the_process() {
    in_own_process(|| {
        let start = Instant::now() - ms(5);
        assert_eq!(run(interval_at(start, ms(100)).tick()), start);
    });
}

#[test]
fn timers_fire_by_deadline_and_then_in_the_order_armed() {
    let log = Rc::new(RefCell::new(Vec::new()));
    run(async {
        let base = Instant::now() + ms(5);
        // All are armed in one poll, so that none can fire before another is armed.
        let timers = (0..90).map(|number| {
            let log = log.clone();
            async move {
                sleep_until(base + ms(2 - number % 3)).await;
                log.borrow_mut().push((2 - number % 3, number));
            }
        });
        join_all(timers).await;
    });
    assert!(log.borrow().len() == 90 && log.borrow().is_sorted(), "{log:?}");
}

#[test]
fn a_timeout_prefers_an_output_and_otherwise_drops_the_future() {
    let dropped = Count::default();
    run(async {
        assert_eq!(timeout(Duration::ZERO, async { 1 }).await, Ok(1));
        let held = dropped.on_drop();
        let elapsed = timeout(ms(1), async move { (pending::<()>().await, drop(held)) }).await;
        assert_eq!(std::io::Error::from(elapsed.unwrap_err()).kind(), std::io::ErrorKind::TimedOut);
        assert_eq!(dropped.get(), 1);
    });
}

#[test]
fn a_dropped_timer_wakes_nobody() {
    let mut polls = 0;
    run(async {
        let mut dropped = sleep(ms(1));
        assert!(poll_fn(|cx| Poll::Ready(Pin::new(&mut dropped).poll(cx))).await.is_pending());
        drop(dropped);
        let mut kept = sleep(ms(20));
        poll_fn(|cx| (polls += 1, Pin::new(&mut kept).poll(cx)).1).await;
    });
    assert_eq!(polls, 2);
}

#[test]
fn a_reset_moves_the_deadline_either_way_even_after_it_passed() {
    run(async {
        let mut timer = sleep(FOREVER);
        assert!(stays_pending(&mut timer).await);
        timer.reset(Instant::now());
        (&mut timer).await;
        let later = Instant::now() + ms(10);
        timer.reset(later);
        poll_fn(|cx| (timer.reset(later), Pin::new(&mut timer).poll(cx)).1).await;
        assert!(Instant::now() >= later);
    });
}

#[test]
fn a_reset_from_another_thread_reaches_the_task_that_waits() {
    let timer = Arc::new(Mutex::new(sleep(FOREVER)));
    run(async {
        let shared = timer.clone();
        let mut task = spawn(poll_fn(move |cx| Pin::new(&mut *shared.lock().unwrap()).poll(cx)));
        assert!(stays_pending(&mut task).await);
        beside(move || timer.lock().unwrap().reset(Instant::now())).await;
        task.await.unwrap();
    });
}

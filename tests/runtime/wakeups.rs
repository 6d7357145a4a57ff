use std::future::poll_fn;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Poll, Waker};
use std::thread;

use loopwatch::{LoopHandle, spawn, yield_now};

use crate::support::*;

async fn own_waker() -> Waker {
    poll_fn(|cx| Poll::Ready(cx.waker().clone())).await
}

#[test]
fn a_wake_up_that_races_with_going_to_sleep_is_never_lost() {
    let (send, wakers) = mpsc::channel::<Waker>();
    let waking = thread::spawn(move || wakers.iter().for_each(Waker::wake));
    let mut left = 20_000;
    run(poll_fn(move |cx| {
        left -= 1;
        send.send(cx.waker().clone()).unwrap();
        if left == 0 { Poll::Ready(()) } else { Poll::Pending }
    }));
    waking.join().unwrap();
}

#[test]
fn wake_ups_that_race_with_shutdown_write_to_no_reused_descriptor() {
    in_own_process(|| {
        for _ in 0..50 {
            let runtime = runtime(2);
            let waker = off_loop(runtime.handle().loops()[1].spawn(own_waker())).unwrap();
            let stop = Count::default();
            thread::scope(|scope| {
                scope.spawn(|| {
                    while stop.get() == 0 {
                        waker.wake_by_ref();
                    }
                });
                drop(runtime);
                let heirs: Vec<_> = (0..16).map(|_| tempfile::tempfile().unwrap()).collect();
                waker.wake_by_ref();
                stop.add();
                assert!(heirs.iter().all(|file| file.metadata().unwrap().len() == 0));
            });
        }
    });
}

#[test]
fn many_wake_ups_before_a_poll_make_one_poll() {
    let polls = Count::default();
    run(async {
        let (count, (send, wakers)) = (polls.clone(), mpsc::channel());
        spawn(poll_fn(move |cx| {
            count.add();
            send.send(cx.waker().clone()).unwrap();
            Poll::<()>::Pending
        }));
        yield_now().await;
        let waker: Waker = wakers.recv().unwrap();
        (0..100).for_each(|_| waker.wake_by_ref());
        loopwatch::time::sleep(ms(2)).await;
        assert_eq!(polls.get(), 2);
    });
}

#[test]
fn the_waker_of_an_ended_task_does_not_poll_its_successor() {
    let polls = Count::default();
    run(async {
        let (stale, count) = (spawn(own_waker()).await.unwrap(), polls.clone());
        spawn(poll_fn(move |_| (count.add(), Poll::<()>::Pending).1));
        yield_now().await;
        stale.wake();
        loopwatch::time::sleep(ms(2)).await;
        assert_eq!(polls.get(), 1);
    });
}

#[test]
fn tasks_from_each_thread_start_in_the_order_given() {
    let (runtime, log) = (runtime(2), Arc::new(Mutex::new(vec![Vec::new(); 4])));
    let target = &runtime.handle().loops()[1];
    thread::scope(|scope| {
        for sender in 0..4 {
            let log = &log;
            scope.spawn(move || {
                let submit = |number| {
                    let log = log.clone();
                    target.spawn(async move { log.lock().unwrap()[sender].push(number) })
                };
                off_loop((0..10_000).map(submit).reduce(|_, last| last).unwrap()).unwrap();
            });
        }
    });
    assert!(log.lock().unwrap().iter().all(|numbers| numbers.iter().copied().eq(0..10_000)));
}

#[test]
fn a_future_is_made_run_and_dropped_on_the_loop_chosen() {
    let runtime = runtime(3);
    for each in runtime.handle().loops() {
        let (send, places) = mpsc::channel();
        let task = each.spawn_with("placed", move || {
            send.send(loop_index()).unwrap();
            let local = std::rc::Rc::new(send.clone());
            let held = OnDrop(move || local.send(loop_index()).unwrap());
            async move {
                send.send(loop_index()).unwrap();
                std::future::pending::<()>().await;
                drop(held);
            }
        });
        let mut seen = Vec::new();
        run_on(&runtime, until(|| (seen.extend(places.try_iter()), seen.len() == 2).1));
        thread::scope(|scope| drop(scope.spawn(|| task.abort())));
        assert!(run_on(&runtime, task).unwrap_err().is_cancelled());
        seen.extend(places);
        assert_eq!(seen, [each.index(); 3]);
    }
}

#[test]
fn an_abort_that_races_with_the_start_is_never_lost() {
    let runtime = runtime(2);
    for _ in 0..5_000 {
        let task = runtime.handle().loops()[1].spawn(std::future::pending::<()>());
        task.abort();
        assert!(off_loop(task).unwrap_err().is_cancelled());
    }
}

#[test]
fn two_runtimes_wake_each_others_tasks() {
    let (first, second) = (runtime(2), runtime(2));
    let other = second.handle().loops()[1].clone();
    let task = first.handle().loops()[1].spawn(async move {
        assert!(!other.is_current());
        other.spawn(async { LoopHandle::current().unwrap() }).await.unwrap().is_current()
    });
    assert!(!off_loop(task).unwrap());
}

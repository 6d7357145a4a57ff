use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::rc::Rc;
use std::task::Poll;

use loopwatch::{JoinHandle, spawn, spawn_named, yield_now};

use crate::support::*;

#[test]
fn a_task_need_not_be_send_and_gives_its_output() {
    run(async {
        let shared = Rc::new(2);
        assert_eq!(*spawn_named("local", async move { shared }).await.unwrap(), 2);
    });
}

#[test]
fn tasks_start_in_the_order_spawned_and_yield_to_each_other() {
    let log = Rc::new(RefCell::new(String::new()));
    run(async {
        let tasks = ['a', 'b', 'c'].map(|letter| {
            let log = log.clone();
            spawn(async move {
                for _ in 0..3 {
                    log.borrow_mut().push(letter);
                    yield_now().await;
                }
            })
        });
        assert_eq!(*log.borrow(), "", "spawning does not run the task");
        futures_util::future::join_all(tasks).await;
    });
    assert_eq!(*log.borrow(), "abcabcabc");
}

#[test]
fn dropping_a_handle_lets_the_task_run_on_and_drops_its_output_once() {
    let dropped = Count::default();
    run(async {
        let output = dropped.on_drop();
        drop(spawn(async { (yield_now().await, output) }));
        until(|| dropped.get() > 0).await;
    });
    assert_eq!(dropped.get(), 1);
}

#[test]
fn the_future_is_dropped_when_it_ends_and_an_untaken_output_with_the_handle() {
    let (future, output) = (Count::default(), Count::default());
    run(async {
        let (held, mut given) = (future.on_drop(), Some(output.on_drop()));
        let task = spawn(poll_fn(move |_| Poll::Ready((&held, given.take()).1)));
        until(|| task.is_finished()).await;
        assert_eq!((future.get(), output.get()), (1, 0));
        drop(task);
        assert_eq!((future.get(), output.get()), (1, 1));
    });
}

#[test]
fn a_task_aborted_before_its_start_is_never_polled() {
    let (polls, dropped) = (Count::default(), Count::default());
    run(async {
        let (count, held) = (polls.clone(), dropped.on_drop());
        let task = spawn(async move { (count.add(), drop(held)) });
        task.abort();
        assert!(task.await.unwrap_err().is_cancelled());
    });
    assert_eq!((polls.get(), dropped.get()), (0, 1));
}

#[test]
fn aborting_a_waiting_task_drops_it_before_its_handle_says_so() {
    let dropped = Count::default();
    run(async {
        let held = dropped.on_drop();
        let task = spawn(async move { (pending::<()>().await, drop(held)) });
        yield_now().await;
        task.abort();
        task.abort();
        assert_eq!(task.await.unwrap_err().to_string(), "the task was cancelled");
        assert_eq!(dropped.get(), 1);
    });
}

#[test]
fn aborting_a_finished_task_keeps_its_output_and_spares_its_successor() {
    run(async {
        let finished = spawn(async { 7 });
        until(|| finished.is_finished()).await;
        let successor = spawn(async { (yield_now().await, 8).1 });
        finished.abort();
        assert_eq!((finished.await.unwrap(), successor.await.unwrap()), (7, 8));
    });
}

#[test]
fn a_task_can_abort_itself() {
    run(async {
        let own = Rc::new(RefCell::new(None::<JoinHandle<()>>));
        let inner = own.clone();
        *own.borrow_mut() = Some(spawn(async move {
            inner.borrow().as_ref().unwrap().abort();
            pending().await
        }));
        until(|| own.borrow().as_ref().unwrap().is_finished()).await;
        assert!(own.take().unwrap().await.unwrap_err().is_cancelled());
    });
}

#[test]
fn a_panic_fails_that_task_alone_on_any_loop() {
    let (runtime, dropped) = (runtime(2), Count::default());
    for each in runtime.handle().loops() {
        let held = dropped.on_drop();
        let failing = each.spawn(async move {
            let _held = held;
            panic!("out of {}", "stock")
        });
        let next = each.spawn(async { 1 });
        let error = run_on(&runtime, failing).unwrap_err();
        assert!(error.is_panic() && !error.is_cancelled());
        assert_eq!(error.to_string(), "the task panicked: out of stock");
        assert_eq!(run_on(&runtime, next).unwrap(), 1);
    }
    assert_eq!(dropped.get(), 2);
}

#[test]
fn a_panics_payload_is_handed_over() {
    let error = run(async { spawn(async { std::panic::panic_any(7_u8) }).await.unwrap_err() });
    assert_eq!(error.try_into_panic().unwrap().downcast_ref(), Some(&7_u8));
}

#[test]
fn a_panic_in_a_destructor_does_not_reach_the_loop() {
    run(async {
        let bomb = || OnDrop(|| panic!("in a destructor"));
        let held = bomb();
        let aborted = spawn(async move { (pending::<()>().await, drop(held)) });
        aborted.abort();
        assert!(aborted.await.unwrap_err().is_panic());
        drop(spawn(async move { bomb() }));
        assert_eq!(spawn(async { 1 }).await.unwrap(), 1);
    });
}

#[test]
fn a_panic_while_making_a_future_fails_that_task() {
    let runtime = runtime(2);
    let make = || -> std::future::Ready<()> { panic!("no future") };
    assert!(off_loop(runtime.handle().loops()[1].spawn_with("made", make)).unwrap_err().is_panic());
}

#[test]
fn a_handle_wakes_whoever_polled_it_last() {
    run(async {
        let (finish, finished) = tokio::sync::oneshot::channel::<()>();
        let mut task = spawn(finished);
        assert!(stays_pending(&mut task).await);
        let heir = spawn(task);
        yield_now().await;
        finish.send(()).unwrap();
        heir.await.unwrap().unwrap().unwrap();
    });
}

#[test]
fn a_hundred_thousand_tasks_are_each_dropped_once() {
    let (dropped, mut random) = (Count::default(), fastrand::Rng::with_seed(1));
    run(async {
        for _ in 0..100_000 {
            let (held, waits) = (dropped.on_drop(), random.bool());
            let task = spawn(async move {
                if waits {
                    pending::<()>().await;
                }
                held
            });
            match random.u8(0..4) {
                0 => task.abort(),
                1 => yield_now().await,
                _ => {}
            }
        }
    });
    assert_eq!(dropped.get(), 100_000);
}

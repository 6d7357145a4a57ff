//! `block_on`, and shutting down.

use std::future::pending;
use std::sync::{Arc, mpsc};
use std::thread;

use loopwatch::time::sleep;
use loopwatch::{spawn, yield_now};

use crate::handles::panic_message;
use crate::support::*;

#[test]
fn tasks_timers_and_sockets_carry_over_from_one_block_on_to_the_next() {
    let (runtime, (listener, address)) = (runtime(1), listen());
    let (sleeper, client) = run_on(&runtime, async {
        spawn(listener.serve(|stream, _| echo(stream)));
        (spawn(sleep(ms(20))), loopwatch::net::TcpStream::connect(address).await.unwrap())
    });
    for _ in 0..1_000 {
        run_on(&runtime, ping(&client));
    }
    run_on(&runtime, sleeper).unwrap();
}

#[test]
fn between_calls_loop_0_is_given_no_work_but_keeps_what_is_sent_to_it() {
    let runtime = runtime(2);
    run_on(&runtime, async {});
    let first = &runtime.handle().loops()[0];
    let waiting = first.spawn(async { loop_index() });
    for _ in 0..4 {
        assert_eq!(off_loop(runtime.handle().spawn(async { loop_index() })).unwrap(), 1);
    }
    assert!(!first.is_running() && !waiting.is_finished());
    assert_eq!(run_on(&runtime, waiting).unwrap(), 0);
}

#[test]
fn a_panic_in_block_on_reaches_its_caller_and_leaves_the_runtime_usable() {
    let runtime = runtime(1);
    let task = runtime.handle().spawn(async { (sleep(ms(1)).await, 7).1 });
    assert_eq!(panic_message(|| runtime.block_on(async { panic!("at the root") })), "at the root");
    assert_eq!(run_on(&runtime, task).unwrap(), 7);
}

#[test]
fn block_on_inside_a_loop_or_on_a_second_thread_says_what_to_do() {
    let runtime = runtime(1);
    let nested = runtime.block_on(async { panic_message(|| runtime.block_on(async {})) });
    assert!(nested.contains("await the future instead"), "{nested}");
    let elsewhere = || panic_message(|| runtime.block_on(async {}));
    let elsewhere = thread::scope(|scope| scope.spawn(elsewhere).join().unwrap());
    assert!(elsewhere.contains("Runtime::handle"), "{elsewhere}");
}

#[test]
fn at_shutdown_a_task_whose_drop_wakes_spawns_and_cancels_is_dropped_once_on_its_own_loop() {
    let (runtime, (send, drops), late) = (runtime(3), mpsc::channel(), Count::default());
    for each in runtime.handle().loops() {
        let (send, late, handle) = (send.clone(), late.clone(), runtime.handle().clone());
        let started = each.spawn_with("awkward", move || async move {
            let (sibling, home) = (spawn(sleep(FOREVER)), thread::current().id());
            spawn(async move {
                let waker = std::future::poll_fn(|cx| cx.waker().clone().into()).await;
                let _held = OnDrop(move || {
                    std::task::Waker::wake_by_ref(&waker);
                    sibling.abort();
                    let (here, anywhere) = (late.on_drop(), late.on_drop());
                    let refused = spawn(async move { drop(here) }).is_finished();
                    handle.spawn(async move { drop(anywhere) });
                    send.send((loop_index(), thread::current().id() == home, refused)).unwrap();
                });
                pending::<()>().await;
            });
            yield_now().await;
        });
        run_on(&runtime, started).unwrap();
    }
    drop((runtime, send));
    let mut drops: Vec<_> = drops.iter().collect();
    drops.sort();
    assert_eq!(drops, [(0, true, true), (1, true, true), (2, true, true)]);
    assert_eq!(late.get(), 6);
}

#[test]
fn shutdown_cancels_live_tasks_and_refuses_later_ones() {
    let runtime = runtime(2);
    let loops = runtime.handle().loops().to_vec();
    let live: Vec<_> = loops.iter().map(|each| each.spawn(pending::<()>())).collect();
    drop(runtime);
    assert!(live.into_iter().all(|task| off_loop(task).unwrap_err().is_cancelled()));
    for each in loops {
        let error = off_loop(each.spawn(async {})).unwrap_err();
        assert_eq!(error.to_string(), "the task was refused: its loop has shut down");
        assert!(error.is_refused() && !each.is_running());
    }
}

#[test]
fn a_task_can_drop_its_own_runtime() {
    let runtime = runtime(3);
    let own = runtime.handle().loops()[1].clone();
    off_loop(own.spawn(async { drop(runtime) })).unwrap();
    block_until(|| !own.is_running());
}

#[test]
fn a_loop_that_shuts_down_late_wakes_the_loop_that_took_its_number() {
    in_own_process(|| {
        let (old, (send, tasks)) = (Arc::new(runtime(1)), mpsc::channel());
        let ((exit, told_to_exit), shared) = (mpsc::channel::<()>(), old.clone());
        thread::spawn(move || {
            let task = shared.block_on(async { [spawn(pending::<()>())] });
            drop(shared);
            send.send(task).unwrap();
            // Loop 0's tasks stay with this thread until it ends.
            let _ = told_to_exit.recv();
        });
        let [mut task] = tasks.recv().unwrap();
        drop(old);
        run(async {
            assert!(stays_pending(&mut task).await);
            drop(exit);
            assert!(task.await.unwrap_err().is_cancelled());
        });
    });
}

#[test]
fn shutdown_leaves_no_thread_and_no_descriptor() {
    let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
    in_own_process(|| {
        let before = (threads(), open_descriptors());
        for _ in 0..5 {
            let (listener, address) = listen();
            run_on(&runtime(3), async {
                spawn(listener.serve(|stream, _| echo(stream)));
                for _ in 0..6 {
                    let client = loopwatch::net::TcpStream::connect(address).await.unwrap();
                    ping(&client).await;
                    spawn(echo(client));
                }
                beside(|| ()).await;
            });
        }
        block_until(|| (threads(), open_descriptors()) == before);
    });
}

//! The queue's limit, and cancelling.

use std::sync::{Arc, mpsc};

use futures_util::FutureExt;
use futures_util::future::join_all;
use loopwatch::pool::WhenFull;

use crate::support::{Gate, TEST_TIMEOUT, pool, run};

#[test]
fn a_full_queue_fails_the_caller_if_that_was_chosen() {
    let pool = pool().threads(5).queue_limit(2).when_full(WhenFull::Fail).build().unwrap();
    let gate = Gate::default();
    let taken: Vec<_> = (0..7).map(|_| pool.spawn(gate.job())).collect();
    let error = pool.spawn(|| ()).now_or_never().unwrap().unwrap_err();
    assert!(error.is_refused());
    assert_eq!(error.to_string(), "the task was refused: its pool's queue is full");
    gate.open();
    assert!(run(join_all(taken)).iter().all(Result::is_ok));
}

#[test]
fn a_full_queue_makes_the_caller_wait_and_never_blocks_the_loop() {
    let pool = pool().threads(1).queue_limit(1).build().unwrap();
    let gates = [(); 4].map(|()| Gate::default());
    run(async {
        let mut jobs = gates.each_ref().map(|gate| pool.spawn(gate.job()));
        let have_places = jobs.each_mut().map(|job| job.queued().now_or_never().is_some());
        assert_eq!(have_places, [true, true, false, false]);
        // Only another task on this loop can make room.
        let first = gates[0].clone();
        loopwatch::spawn(async move { first.open() });
        jobs[2].queued().await;
        assert!(jobs[3].queued().now_or_never().is_none());
        gates.iter().for_each(Gate::open);
        assert!(join_all(jobs).await.iter().all(Result::is_ok));
    });
}

#[test]
fn a_detached_job_that_waits_for_a_place_is_not_lost() {
    let (pool, gate) = (pool().threads(1).queue_limit(1).build().unwrap(), Gate::default());
    let (sender, ran) = mpsc::channel();
    pool.spawn(gate.job());
    for number in 0..10 {
        let sender = sender.clone();
        pool.spawn(move || sender.send(number));
    }
    gate.open();
    assert!((0..10).all(|number| ran.recv_timeout(TEST_TIMEOUT) == Ok(number)));
}

#[test]
fn a_cancelled_job_is_dropped_at_once_and_gives_up_its_place() {
    let pool = pool().threads(1).queue_limit(1).when_full(WhenFull::Fail).build().unwrap();
    let (gate, captured) = (Gate::default(), Arc::new(()));
    let running = pool.spawn(gate.job());
    gate.wait_for(1);
    let copy = captured.clone();
    let queued = pool.spawn(move || drop(copy));
    assert_eq!((running.cancel(), queued.cancel(), queued.cancel()), (false, true, false));
    assert_eq!(Arc::strong_count(&captured), 1);
    assert!(queued.now_or_never().unwrap().unwrap_err().is_cancelled());

    drop(pool.spawn(|| ()).cancel_on_drop());
    let next = pool.spawn(|| ());
    gate.open();
    assert!(run(join_all([running, next])).iter().all(Result::is_ok));
}

#[test]
fn a_task_that_retries_a_refused_job_lets_others_run() {
    let pool = pool().threads(1).queue_limit(1).when_full(WhenFull::Fail).build().unwrap();
    let gate = Gate::default();
    run(async {
        let _filling = [pool.spawn(gate.job()), pool.spawn(gate.job())];
        loopwatch::spawn(async move { gate.open() });
        while pool.spawn(|| ()).await.is_err() {}
    });
}

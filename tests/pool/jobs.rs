//! Order, isolation and results.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};
use std::thread;

use futures_util::future::join_all;
use loopwatch::pool::{Job, Pool};
use loopwatch::{LoopHandle, Runtime};
use parking_lot::Mutex;

use crate::support::{Gate, pool, run};

#[test]
fn a_thousand_jobs_with_one_key_run_in_order() {
    // The queue is short, so the order must also hold for jobs that wait for a place.
    let pool = pool().threads(5).queue_limit(10).build().unwrap();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let jobs = (0..1000).map(|number| {
        let seen = seen.clone();
        pool.spawn_ordered("key", move || {
            thread::yield_now();
            seen.lock().push(number);
        })
    });
    assert!(run(join_all(jobs.rev().collect::<Vec<_>>())).iter().all(Result::is_ok));
    assert!(seen.lock().iter().copied().eq((0..1000).rev()));
}

#[test]
fn five_unordered_jobs_that_wait_for_each_other_all_finish() {
    let pool = pool().threads(5).build().unwrap();
    // Later rounds find some threads idle, and some still finishing.
    run(async {
        for _ in 0..200 {
            let barrier = Arc::new(Barrier::new(5));
            let jobs = [(); 5].map(|()| barrier.clone()).map(|it| pool.spawn(move || it.wait()));
            let leaders = join_all(jobs).await.into_iter().map(|it| it.unwrap().is_leader());
            assert_eq!(leaders.filter(|&leads| leads).count(), 1);
        }
    });
}

#[test]
fn a_slow_key_holds_one_thread_and_delays_no_other_key() {
    let (pool, gate) = (pool().threads(2).queue_limit(4).build().unwrap(), Gate::default());
    let slow: Vec<_> = (0..10).map(|_| pool.spawn_ordered(1, gate.job())).collect();
    gate.wait_for(1);
    assert_eq!(run(pool.spawn_ordered(2, || "free")).unwrap(), "free");
    assert_eq!(gate.arrived(), 1);
    gate.open();
    assert!(run(join_all(slow)).iter().all(Result::is_ok));
}

#[test]
fn the_result_arrives_on_the_callers_loop() {
    let runtime = Runtime::builder().loops(3).build().unwrap();
    for (index, each) in runtime.handle().loops().iter().enumerate() {
        let task = each.spawn(async {
            let caller = thread::current().id();
            let worker = loopwatch::spawn_blocking(|| thread::current().id()).await.unwrap();
            assert!(worker != caller && thread::current().id() == caller);
            LoopHandle::current().unwrap().index()
        });
        assert_eq!(runtime.block_on(task).unwrap(), index);
    }
}

#[test]
fn a_panic_fails_that_job_alone() {
    let pool = pool().threads(1).build().unwrap();
    let before = pool.spawn_ordered(0, || thread::current().id());
    let failing = pool.spawn_ordered(0, || panic!("on purpose"));
    let after = pool.spawn_ordered(0, || thread::current().id());
    run(async {
        assert_eq!(failing.await.unwrap_err().to_string(), "the task panicked: on purpose");
        assert_eq!(before.await.unwrap(), after.await.unwrap());
    });
}

#[test]
fn a_flooded_slow_pool_does_not_delay_a_fast_one() {
    let slow = Pool::builder("flooded").threads(2).queue_limit(100).build().unwrap();
    let (fast, gate) = (pool().threads(1).build().unwrap(), Gate::default());
    let flood: Vec<_> = (0..1000).map(|_| slow.spawn(gate.job())).collect();
    run(async {
        for number in 0..100 {
            assert_eq!(fast.spawn(move || number).await.unwrap(), number);
        }
    });
    assert!(!flood.iter().any(Job::is_finished));
    gate.open();
}

#[test]
fn jobs_from_many_threads_each_run_once_and_in_their_keys_order() {
    let pool = pool().threads(4).queue_limit(16).build().unwrap();
    let submit = |key: usize| {
        let last = Arc::new(AtomicUsize::new(0));
        let jobs: Vec<_> = (1..=2000)
            .map(|number| {
                let last = last.clone();
                let job = pool.spawn_ordered(key, move || last.swap(number, Ordering::Relaxed));
                (number, number % 7 == 0 && job.cancel(), job)
            })
            .collect();
        run(async {
            let mut previous = 0;
            for (number, cancelled, job) in jobs {
                match job.await {
                    Ok(seen) => assert_eq!(seen, std::mem::replace(&mut previous, number)),
                    Err(error) => assert!(error.is_cancelled()),
                }
                assert_eq!(cancelled, previous != number);
            }
        });
    };
    thread::scope(|scope| (0..4).for_each(|key| drop(scope.spawn(move || submit(key)))));
}

#[test]
fn a_job_can_be_awaited_on_another_runtime() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
    let task = runtime.spawn(async {
        let mut job = loopwatch::spawn_blocking(|| 4);
        job.queued().await;
        job.await
    });
    assert_eq!(runtime.block_on(task).unwrap().unwrap(), 4);
}

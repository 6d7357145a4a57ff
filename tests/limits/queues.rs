//! Tasks, mail, pools and jobs.

use std::future::pending;
use std::sync::mpsc;

use loopwatch::pool::Pool;
use loopwatch::{JoinError, JoinHandle, Runtime, spawn};

use crate::support::*;

/// Starts `limit` pieces of work, none of which may be refused, and then more, all of which must be.
/// Gives the last refusal.
fn fills_at<T>(limit: usize, mut start: impl FnMut() -> JoinHandle<T>) -> JoinError {
    assert_eq!((0..limit).position(|_| start().is_finished()), None);
    assert!((0..100_000).all(|_| start().is_finished()));
    off_loop(start()).err().unwrap()
}

fn unwatched() -> Runtime {
    Runtime::builder().loops(1).watch(false).build().unwrap()
}

#[test]
#[ignore = "takes 1.5 GB; scripts/test-slow runs it"]
fn a_loop_holds_16_777_216_tasks_and_refuses_more() {
    in_own_process(|| {
        let runtime = unwatched();
        let error = runtime.block_on(async { fills_at(1 << 24, || spawn(pending::<()>())) });
        assert!(error.is_refused() && error.to_string().contains("16,777,216"), "{error}");
        // Dropping them would only double the time.
        std::mem::forget(runtime);
    });
}

#[test]
#[ignore = "takes 500 MB; scripts/test-slow runs it"]
fn a_loop_that_never_runs_is_sent_4_194_304_tasks_and_refuses_more() {
    let runtime = unwatched();
    let error = fills_at(1 << 22, || runtime.handle().loops()[0].spawn(async {}));
    assert!(error.is_refused() && error.to_string().contains("4,194,304"), "{error}");
}

#[test]
#[ignore = "takes 1 GB; scripts/test-slow runs it"]
fn a_stuck_pool_holds_4_194_304_jobs_and_refuses_more() {
    in_own_process(|| {
        let (pool, (_release, released)) =
            (Pool::builder("stuck").threads(1).build().unwrap(), mpsc::channel::<()>());
        pool.spawn(move || released.recv().map_err(|_| std::thread::sleep(TEST_TIMEOUT)));
        block_until(|| pool.report().busy_threads == 1);
        let taken = (0..5 << 20).take_while(|_| !pool.spawn(|| ()).is_finished()).count();
        // The job that is running may count as one.
        assert!(((1 << 22) - 1..=1 << 22).contains(&taken), "{taken}");
        assert!(off_loop(pool.spawn(|| ())).unwrap_err().is_refused());
    });
}

#[test]
fn a_process_has_1024_pools_and_a_place_that_is_freed_is_used_again() {
    in_own_process(|| {
        let build = |number: usize| Pool::builder(format!("pool {number}")).build();
        let mut pools: Vec<_> = (0..1024).map(|number| build(number).unwrap()).collect();
        for number in 1024..1100 {
            assert!(build(number).unwrap_err().to_string().contains("already has 1024 pools"));
        }
        pools.pop();
        build(1024).unwrap();
    });
}

#[test]
fn a_pools_name_and_size_are_taken_at_their_limits_and_refused_past_them() {
    let build = |name: usize, threads| Pool::builder("n".repeat(name)).threads(threads).build();
    assert!(build(129, 1).unwrap_err().to_string().contains("128"));
    assert!(build(1, 4097).unwrap_err().to_string().contains("4096"));
    assert_eq!(off_loop(build(128, 4096).unwrap().spawn(|| 7)).unwrap(), 7);
}

//! Threads coming and going, resizing, shutdown and bad settings.

use std::collections::HashSet;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use futures_util::future::join_all;
use loopwatch::pool::{Builder, Pool};

use crate::support::{Gate, TEST_TIMEOUT, pool, run, threads_of, wait_until};

#[test]
fn a_pool_of_five_never_has_a_sixth_thread() {
    let pool = Pool::builder("five").threads(5).idle_timeout(Duration::MAX).build().unwrap();
    let gate = Gate::default();
    let jobs = (0..500).map(|_| gate.job()).map(|pass| {
        pool.spawn(|| {
            pass();
            thread::current().id()
        })
    });
    let jobs: Vec<_> = jobs.collect();
    gate.wait_for(5);
    gate.open();
    let used: HashSet<_> = run(join_all(jobs)).into_iter().map(Result::unwrap).collect();
    assert_eq!((used.len(), threads_of("five")), (5, 5));
}

#[test]
fn threads_start_on_demand_and_retire_when_idle() {
    let pool = Pool::builder("brief").idle_timeout(Duration::from_millis(20)).build().unwrap();
    for _ in 0..2 {
        assert_eq!(threads_of("brief"), 0);
        let gate = Gate::default();
        (0..3).for_each(|_| drop(pool.spawn(gate.job())));
        gate.wait_for(3);
        assert_eq!(threads_of("brief"), 3);
        gate.open();
        wait_until("the threads retired", || threads_of("brief") == 0);
    }
}

#[test]
fn a_job_that_races_with_its_threads_retirement_still_runs() {
    let pool = pool().threads(1).idle_timeout(Duration::ZERO).build().unwrap();
    run(async {
        for number in 0..500 {
            assert_eq!(pool.spawn(move || number).await.unwrap(), number);
        }
    });
}

#[test]
fn a_pool_can_be_resized_while_it_runs() {
    let pool = Pool::builder("elastic").threads(2).idle_timeout(Duration::MAX).build().unwrap();
    let (early, late) = (Gate::default(), Gate::default());
    let mut jobs: Vec<_> = (0..6).map(|_| pool.spawn(early.job())).collect();
    early.wait_for(2);
    pool.resize(6).unwrap();
    early.wait_for(6);

    pool.resize(3).unwrap();
    jobs.extend((0..6).map(|_| pool.spawn(late.job())));
    early.open();
    late.wait_for(3);
    wait_until("the surplus threads went", || threads_of("elastic") == 3);
    assert_eq!(late.arrived(), 3);
    late.open();
    assert!(run(join_all(jobs)).iter().all(Result::is_ok));

    pool.resize(1).unwrap();
    wait_until("the idle surplus went", || threads_of("elastic") == 1);
}

#[test]
fn shutdown_runs_what_is_queued_and_refuses_the_rest() {
    let (pool, gate) = (pool().threads(2).build().unwrap(), Gate::default());
    let jobs: Vec<_> = (0..20).map(|_| pool.spawn(gate.job())).collect();
    run(async {
        loopwatch::spawn(async move { gate.open() });
        assert!(pool.shutdown(Duration::MAX).await.is_complete());
        assert!(jobs.iter().all(|job| job.is_finished()));
        assert!(join_all(jobs).await.iter().all(Result::is_ok));
        let error = pool.spawn(|| ()).await.unwrap_err();
        assert_eq!(error.to_string(), "the task was refused: its pool has shut down");
    });
    assert!(pool.shutdown_blocking(Duration::MAX).is_complete());
}

#[test]
fn shutdown_cancels_what_has_not_started_by_its_deadline() {
    let (pool, gate) = (pool().threads(1).queue_limit(1).build().unwrap(), Gate::default());
    let [running, rest @ ..] = [(); 4].map(|()| pool.spawn_ordered(0, gate.job()));
    gate.wait_for(1);
    let left = pool.shutdown_blocking(Duration::from_millis(10));
    assert_eq!((left.cancelled, left.still_running), (3, 1));
    assert!(run(join_all(rest)).iter().all(|it| it.as_ref().unwrap_err().is_cancelled()));
    gate.open();
    run(running).unwrap();
}

#[test]
fn a_job_can_shut_its_own_pool_down() {
    let pool = pool().build().unwrap();
    let own = pool.clone();
    let left = run(pool.spawn(move || own.shutdown_blocking(Duration::MAX))).unwrap();
    assert_eq!(left.still_running, 1);
}

#[test]
fn a_dropped_pool_finishes_its_jobs_and_frees_its_threads_and_name() {
    let build = || Pool::builder("dropped").threads(1).idle_timeout(Duration::MAX).build();
    let (pool, gate, (sender, ran)) = (build().unwrap(), Gate::default(), mpsc::channel());
    assert!(build().unwrap_err().to_string().contains("already a pool named \"dropped\""));
    pool.spawn(gate.job());
    Pool::named("dropped").unwrap().spawn(move || sender.send(()));
    drop(pool);
    assert!(Pool::named("dropped").is_none());
    gate.open();
    ran.recv_timeout(TEST_TIMEOUT).unwrap();
    wait_until("the thread went", || threads_of("dropped") == 0);
    build().unwrap();
}

#[test]
fn a_bad_setting_is_an_error_that_names_it() {
    let (low, high) = (8, 2);
    let cases: [(Builder, &str); 8] = [
        (pool().threads(0), "number of threads must be 1 to 4096, not 0"),
        (pool().queue_limit(0), "queue limit"),
        (pool().stack_size(1), "stack size"),
        (pool().downstream_limit(0), "downstream limit"),
        (pool().follow_advice(low..=high), "upper bound for following advice must be 8 to"),
        (pool().job_limit(Duration::ZERO), "job limit"),
        (Pool::builder(""), "name must be 1 to 128 bytes"),
        (Pool::builder("default"), "already a pool"),
    ];
    for (builder, expected) in cases {
        let message = builder.build().unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    assert!(pool().build().unwrap().resize(usize::MAX).is_err());
}

#[test]
fn a_name_may_hold_anything() {
    let pool =
        Pool::builder("nul\0 \"quoted\"\n ünïcödé").job_limit(Duration::MAX).build().unwrap();
    assert_eq!(run(pool.spawn(|| 4)).unwrap(), 4);
}

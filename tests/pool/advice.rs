//! What real jobs measure as, and what they are advised.

use std::sync::Arc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use loopwatch::pool::report::{Advice, Binding, Finding, Report};
use loopwatch::pool::{Job, Pool, WhenFull};
use parking_lot::Mutex;
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use crate::compute;
use crate::support::{Gate, pool, run, wait_until};

const MS: Duration = Duration::from_millis(1);

/// Threads that this one starts inherit it.
fn stay_on_this_core() {
    let mut set = CpuSet::new();
    set.set(sched_getcpu());
    sched_setaffinity(None, &set).unwrap();
}

/// Keeps the pool's queue from emptying until `enough` says so, and gives the report that it saw.
fn flood(
    pool: &Pool,
    job: impl Fn() -> Job<()>,
    mut enough: impl FnMut(&Report) -> bool,
) -> Report {
    let mut report = pool.report();
    wait_until("the pool had done enough", || {
        report = pool.report();
        (report.queue_depth..1000).for_each(|_| drop(job()));
        enough(&report)
    });
    report
}

fn has_jobs(report: &Report, jobs: u64) -> bool {
    report.advice.inputs.as_ref().is_some_and(|inputs| inputs.jobs >= jobs)
}

/// Cancels the flood as the test ends.
struct Flooded(Pool);

impl Drop for Flooded {
    fn drop(&mut self) {
        self.0.shutdown_blocking(Duration::ZERO);
    }
}

fn advice_under_flood(pool: Pool, job: impl Fn(&Pool) -> Job<()>) -> Advice {
    let Flooded(pool) = &Flooded(pool);
    flood(pool, || job(pool), |report| has_jobs(report, 100)).advice
}

fn half_computing_on_one_core(threads: usize) -> Advice {
    stay_on_this_core();
    let job = || {
        compute!(4 * MS);
        sleep(4 * MS);
    };
    let advice = advice_under_flood(pool().threads(threads).build().unwrap(), |it| it.spawn(job));
    assert_eq!((advice.threads, advice.binding), (Some(2), Some(Binding::Cpu)), "{advice:#?}");
    assert_eq!(advice.bounds.as_ref().unwrap().demand, None, "the queue never emptied");
    assert_eq!(advice.findings.contains(&Finding::MoreThreadsWillNotHelp), threads > 1);
    advice
}

#[test]
fn jobs_that_compute_half_the_time_on_one_core_are_advised_two_threads_with_one() {
    half_computing_on_one_core(1);
}

#[test]
fn jobs_that_compute_half_the_time_on_one_core_are_advised_two_threads_with_four() {
    half_computing_on_one_core(4);
}

#[test]
fn jobs_that_compute_half_the_time_on_one_core_are_advised_two_threads_with_sixteen() {
    let inputs = half_computing_on_one_core(16).inputs.unwrap();
    assert!(inputs.run_queue_seconds > 4.0 * inputs.cpu_seconds, "{inputs:#?}");
}

#[test]
fn an_unused_pool_and_one_with_a_few_jobs_have_too_little_data() {
    let pool = pool().build().unwrap();
    for _ in 0..3 {
        let advice = pool.report().advice;
        assert_eq!((advice.threads, advice.findings), (None, vec![Finding::TooLittleData]));
        run(pool.spawn(|| sleep(MS))).unwrap();
    }
}

#[test]
fn a_pool_that_keeps_up_is_advised_what_demand_needs() {
    let pool = pool().threads(64).build().unwrap();
    // Three callers keep at most three threads busy, however slow the machine.
    let caller = || async {
        while !has_jobs(&pool.report(), 30) {
            pool.spawn(|| sleep(50 * MS)).await.unwrap();
        }
    };
    run(join_all([caller(), caller(), caller()]));
    let advice = pool.report().advice;
    assert_eq!(advice.binding, Some(Binding::Demand), "{advice:#?}");
    assert!((1..=5).contains(&advice.threads.unwrap()), "{advice:#?}");
}

#[test]
fn the_advice_stops_at_a_declared_downstream_limit() {
    let pool = pool().threads(2).downstream_limit(5).build().unwrap();
    let advice = advice_under_flood(pool, |pool| pool.spawn(|| sleep(10 * MS)));
    assert_eq!((advice.threads, advice.binding), (Some(5), Some(Binding::Downstream)));
}

#[test]
fn more_threads_will_not_help_jobs_that_share_a_key() {
    let pool = pool().threads(8).build().unwrap();
    let advice = advice_under_flood(pool, |pool| pool.spawn_ordered((), || sleep(5 * MS)));
    assert!(advice.findings.contains(&Finding::MoreThreadsWillNotHelp), "{advice:#?}");
    assert!(advice.threads.unwrap() <= 2 && advice.explanation.contains("keys"), "{advice:#?}");
}

#[test]
fn quick_and_slow_jobs_that_alternate_are_told_to_split() {
    let Flooded(pool) = &Flooded(pool().threads(1).build().unwrap());
    let pair = || {
        pool.spawn(|| compute!(MS / 5));
        pool.spawn(|| sleep(30 * MS))
    };
    let splits = |report: &Report| report.advice.findings.contains(&Finding::SplitThePool);
    let advice = flood(pool, pair, splits).advice;
    assert!(advice.kinds[1].wait_seconds > 0.02 && advice.explanation.contains("split the pool"));
}

#[test]
fn a_following_pool_grows_to_its_advice_within_its_bounds() {
    let Flooded(pool) = &Flooded(pool().follow_advice(2..=6).build().unwrap());
    assert_eq!(pool.report().max_threads, 2);
    let report = flood(pool, || pool.spawn(|| sleep(20 * MS)), |report| report.busy_threads >= 6);
    assert_eq!(report.max_threads, 6);
}

#[test]
fn a_following_pool_does_not_run_away_when_its_jobs_share_a_lock() {
    let Flooded(pool) = &Flooded(pool().follow_advice(1..=512).build().unwrap());
    let lock = Arc::new(Mutex::new(()));
    let job = || {
        let lock = lock.clone();
        pool.spawn(move || {
            let _held = lock.lock();
            sleep(10 * MS);
        })
    };
    flood(pool, job, |report| {
        assert!(report.max_threads <= 32, "{report:#?}");
        report.advice.binding == Some(Binding::Contention) && report.max_threads == 1
    });
}

#[test]
fn the_counters_add_up_and_reach_the_report_once_the_pool_is_idle() {
    let pool = pool().threads(2).queue_limit(3).when_full(WhenFull::Fail).build().unwrap();
    let (gate, start) = (Gate::default(), Instant::now());
    let job = |pass: Box<dyn FnOnce() + Send>| {
        pool.spawn(|| {
            pass();
            compute!(10 * MS);
            sleep(20 * MS);
        })
    };
    let jobs: Vec<_> = (0..7).map(|_| job(Box::new(gate.job()))).collect();
    gate.wait_for(2);
    let full = pool.report();
    assert_eq!((full.threads, full.busy_threads, full.queue_depth), (2, 2, 3));
    gate.open();
    run(join_all(jobs));
    wait_until("every job was measured", || {
        let totals = pool.report().totals;
        totals.completed == 5 && totals.cpu_seconds >= 0.05
    });
    let totals = pool.report().totals;
    assert_eq!((totals.arrivals, totals.rejections), (7, 2));
    assert!(totals.wait_seconds >= 0.09 && totals.queue_wait_seconds >= 0.09, "{totals:#?}");
    assert!(totals.context_switches >= 5);
    let held = totals.cpu_seconds + totals.wait_seconds + totals.run_queue_seconds;
    assert!(held <= 2.0 * start.elapsed().as_secs_f64(), "{totals:#?}");
}

#[test]
fn idle_time_is_not_charged_to_jobs() {
    let pool = pool().threads(1).build().unwrap();
    let start = Instant::now();
    for _ in 0..10 {
        run(pool.spawn(|| sleep(MS))).unwrap();
        wait_until("the thread was idle", || pool.report().busy_threads == 0);
        thread::sleep(30 * MS);
    }
    pool.shutdown_blocking(Duration::MAX);
    let waited = pool.report().totals.wait_seconds;
    assert!(waited >= 0.009 && waited < start.elapsed().as_secs_f64() - 0.25, "{waited}");
}

#[test]
fn the_loops_are_advised_too() {
    let runtime = loopwatch::Runtime::builder().loops(3).build().unwrap();
    runtime.block_on(loopwatch::time::sleep(1100 * MS));
    let advice = loopwatch::pool::overview().loops;
    let most = advice.cores.ceil() as usize;
    assert!(advice.loops >= 3 && (1..=most).contains(&advice.advised.unwrap()), "{advice:#?}");
}

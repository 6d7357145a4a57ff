//! `loopwatch::testing`, on both runtimes.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use loopwatch::testing::{run, run_on_tokio};

use crate::compute;
use crate::support::*;

const LIMIT: Duration = ms(20);

/// Where the work runs: in the future that is under test or in a task, on either runtime.
#[derive(Clone, Copy, Debug)]
enum Context {
    Future,
    Task,
    TokioFuture,
    TokioTask,
}

const CONTEXTS: [Context; 4] =
    [Context::Future, Context::Task, Context::TokioFuture, Context::TokioTask];

/// The failure's message, if the test fails.
fn verdict(context: Context, work: fn()) -> Option<String> {
    let work = async move { work() };
    let test = || match context {
        Context::Future => run(LIMIT, work),
        Context::Task => run(LIMIT, async { loopwatch::spawn(work).await.unwrap() }),
        Context::TokioFuture => run_on_tokio(LIMIT, work),
        Context::TokioTask => run_on_tokio(LIMIT, async { tokio::spawn(work).await.unwrap() }),
    };
    catch_unwind(AssertUnwindSafe(test)).err().map(|panic| *panic.downcast().unwrap())
}

#[test]
fn blocking_fails_with_the_line_and_the_stack() {
    static LINE: AtomicU32 = AtomicU32::new(0);
    for context in CONTEXTS {
        let failure = verdict(context, || LINE.store(line_of!(sleep(LONG)), Relaxed)).unwrap();
        let location = format!("({}:{})", file!(), LINE.load(Relaxed));
        assert!(
            failure.contains("the limit is 20 ms") && failure.contains("sleeping"),
            "{failure}"
        );
        assert!(failure.matches(&location).count() >= 2, "{failure}");
    }
}

#[test]
fn computing_fails() {
    for context in CONTEXTS {
        let failure = verdict(context, || compute!(ms(100))).unwrap();
        assert!(failure.contains("computing") && !failure.contains("suspected"), "{failure}");
    }
}

#[test]
fn expected_blocking_passes() {
    for context in CONTEXTS {
        let work = || loopwatch::expect_blocking("a fixture", || sleep(ms(60)));
        assert_eq!(verdict(context, work), None);
        assert_ne!(verdict(context, || sleep(ms(60))), None);
    }
}

#[test]
fn many_short_polls_and_blocking_jobs_pass() {
    // The guilty twin has one long poll after the short ones.
    for (last, should_pass) in [(ms(1), true), (ms(60), false)] {
        let lengths = || std::iter::repeat_n(ms(1), 99).chain([last]);
        let on_loopwatch = catch_unwind(|| {
            run(LIMIT, async {
                let tasks = lengths().map(|time| loopwatch::spawn(async move { compute!(time) }));
                futures_util::future::join_all(tasks).await;
                loopwatch::spawn_blocking(|| sleep(ms(60))).await.unwrap();
            })
        });
        let on_tokio = catch_unwind(|| {
            run_on_tokio(LIMIT, async {
                let tasks = lengths().map(|time| tokio::spawn(async move { compute!(time) }));
                futures_util::future::join_all(tasks).await;
                tokio::task::spawn_blocking(|| sleep(ms(60))).await.unwrap();
            })
        });
        assert_eq!([on_loopwatch.is_ok(), on_tokio.is_ok()], [should_pass; 2]);
    }
}

#[test]
fn a_limit_that_cannot_be_kept_is_refused() {
    let panic = catch_unwind(|| run(Duration::ZERO, async {})).unwrap_err();
    assert_eq!(*panic.downcast::<String>().unwrap(), "the limit is 0ns, and the least is 1ms");
}

/// Passing and failing tests run at once, which also shows that neither sees the other's stalls.
fn beside_hogs(rounds: usize) {
    let is_over = AtomicBool::new(false);
    let wrong = std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() * 2 {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    compute!(ms(1));
                }
            });
        }
        let kinds: [(fn(), bool); 2] = [(|| compute!(ms(2)), false), (|| sleep(ms(50)), true)];
        let testers = CONTEXTS.map(|context| {
            kinds.map(|(work, should_fail)| {
                scope.spawn(move || {
                    let verdicts = (0..rounds).map(|_| verdict(context, work));
                    let wrong = verdicts.filter(|verdict| verdict.is_some() != should_fail);
                    wrong.map(|verdict| format!("{context:?}: {verdict:?}")).collect::<Vec<_>>()
                })
            })
        });
        let results: Vec<_> = testers.into_iter().flatten().map(|tester| tester.join()).collect();
        is_over.store(true, Relaxed);
        results.into_iter().flat_map(Result::unwrap).collect::<Vec<_>>()
    });
    assert!(wrong.is_empty(), "{} wrong verdicts: {wrong:#?}", wrong.len());
}

#[test]
#[ignore = "takes every core for half a minute; scripts/test-slow runs it"]
fn two_hundred_verdicts_of_each_kind_are_right_beside_cpu_hogs() {
    beside_hogs(200);
}

#[test]
#[ignore = "starts CPU hogs; scripts/test runs it"]
fn verdicts_are_right_beside_cpu_hogs() {
    beside_hogs(5);
}

//! `loopwatch::testing` times polls by the wall clock.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::sleep;
use std::time::Duration;

use loopwatch::testing::{run, run_on_tokio};
use loopwatch::{expect_blocking, named, set_handler_name};

/// A wait for a CPU counts here, so the limit is far above any that a crowded machine causes.
const LIMIT: Duration = Duration::from_secs(1);
const LONG: Duration = Duration::from_millis(1100);

/// The failure's message, if the test fails.
fn verdict(test: impl FnOnce()) -> Option<String> {
    catch_unwind(AssertUnwindSafe(test)).err().map(|panic| *panic.downcast().unwrap())
}

/// The verdicts on work in the future under `run`, and in the future, a task and a named task on
/// tokio.
fn verdicts(work: fn()) -> [Option<String>; 4] {
    let work = move || async move { work() };
    let tests: [&(dyn Fn() + Sync); 4] = [
        &|| run(LIMIT, work()),
        &|| run_on_tokio(LIMIT, work()),
        &|| run_on_tokio(LIMIT, async { tokio::spawn(work()).await.unwrap() }),
        &|| run_on_tokio(LIMIT, async { tokio::spawn(named("cart", work())).await.unwrap() }),
    ];
    std::thread::scope(|scope| {
        tests.map(|test| scope.spawn(move || verdict(test))).map(|it| it.join().unwrap())
    })
}

#[test]
fn a_slow_poll_fails_with_its_handlers_name_and_no_stack() {
    let handlers = [file!(), file!(), "(unnamed)", "cart"];
    for (failure, handler) in verdicts(|| sleep(LONG)).map(Option::unwrap).iter().zip(handlers) {
        assert!(
            failure.contains("and the limit is 1") && failure.contains("no stack"),
            "{failure}"
        );
        assert!(failure.contains(&format!("in handler \"{handler}")), "{failure}");
    }
}

#[test]
fn a_handler_that_renames_itself_fails_under_its_new_name() {
    let work = async { (set_handler_name("pay"), sleep(LONG)).1 };
    assert!(verdict(|| run(LIMIT, work)).unwrap().contains("in handler \"pay\""));
}

#[test]
fn expected_blocking_passes_and_excuses_nothing_after_it() {
    assert_eq!(verdicts(|| expect_blocking("a fixture", || sleep(LONG))), [const { None }; 4]);
    let failures = verdicts(|| (expect_blocking("a fixture", || ()), sleep(LONG)).1);
    assert!(failures.iter().all(Option::is_some), "{failures:?}");
}

#[test]
fn many_short_polls_pass() {
    run_on_tokio(LIMIT, async {
        let tasks = (0..100).map(|_| tokio::spawn(async { sleep(LONG / 100) }));
        // Only the last wakes this future.
        Vec::from_iter(tasks).pop().unwrap().await.unwrap();
    });
}

#[test]
fn a_long_wait_for_another_thread_passes() {
    let answer = || {
        let (sender, answer) = tokio::sync::oneshot::channel();
        std::thread::spawn(|| (sleep(LONG), sender.send(4)));
        answer
    };
    assert_eq!([run(LIMIT, answer()), run_on_tokio(LIMIT, answer())], [Ok(4), Ok(4)]);
}

#[test]
fn a_bad_limit_or_a_nested_test_is_refused_and_the_thread_can_go_on() {
    let failure = verdict(|| run(Duration::ZERO, async {}));
    assert_eq!(failure.unwrap(), "the limit is 0ns, and the least is 1ms");
    let nested = catch_unwind(|| run(LIMIT, async { run(LIMIT, async {}) })).unwrap_err();
    assert_eq!(nested.downcast_ref(), Some(&"this thread is watched already"));
    assert_eq!(run(LIMIT, async { 4 }), 4);
}

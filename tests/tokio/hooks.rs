//! Joining the watch to a runtime: the user's hooks, `#[tokio::main]`, and lifetimes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::sleep;

use loopwatch::record::Cause;
use loopwatch::tokio::{Hooks, TokioWatch};

use crate::support::*;

fn counter() -> (Arc<AtomicUsize>, impl Fn() + Send + Sync + 'static) {
    let count = Arc::new(AtomicUsize::new(0));
    (count.clone(), move || _ = count.fetch_add(1, Relaxed))
}

#[track_caller]
fn assert_catches_a_sleep(fixture: &Fixture) {
    let line = fixture.run(None, || line_of!(sleep(LONG)));
    assert_site(&fixture.recorder.take_of(Cause::Sleep), file!(), line);
}

#[test]
fn the_users_own_hooks_run_too_also_with_the_watch_off() {
    for is_on in [true, false] {
        let [(parks, park), (unparks, unpark)] = [counter(), counter()];
        let hooks = |hooks: Hooks| hooks.on_thread_park(park).on_thread_unpark(unpark);
        let fixture = Fixture::with(Flavor::Workers(1), |watch| watch.watch(is_on), hooks);
        fixture
            .runtime
            .block_on(fixture.runtime.spawn(async { tokio::time::sleep(ms(50)).await }))
            .unwrap();
        wait_for("both hooks", || (parks.load(Relaxed) * unparks.load(Relaxed) > 0).then_some(()));
        if is_on {
            assert_catches_a_sleep(&fixture);
        }
    }
}

#[cfg(tokio_unstable)]
#[test]
fn the_users_own_poll_hooks_run_too() {
    let [(befores, before), (afters, after)] = [counter(), counter()];
    let hooks = |hooks: Hooks| {
        hooks.on_before_task_poll(move |_| before()).on_after_task_poll(move |_| after())
    };
    assert_catches_a_sleep(&Fixture::with(Flavor::Workers(1), |watch| watch, hooks));
    assert!(befores.load(Relaxed) > 0 && afters.load(Relaxed) > 0);
}

#[test]
fn hooks_that_replace_ours_do_not_blind_the_watch_or_make_idleness_a_stall() {
    for_each_case([(true, false), (false, true), (true, true)], |(park, unpark)| {
        let (recorder, mut builder) = (Recorder::default(), Flavor::Workers(2).builder());
        let watch = Hooks::new(recorder.watch().build().unwrap()).install(&mut builder);
        if park {
            builder.on_thread_park(|| {});
        }
        if unpark {
            builder.on_thread_unpark(|| {});
        }
        let runtime = builder.build().unwrap();
        watch.attach(runtime.handle());
        let fixture = Fixture { runtime, watch, recorder };
        sleep(LONG);
        let stalls = fixture.finish(|| async { guilty(|| sleep(LONG)) });
        assert!(stalls.iter().all(|stall| !stall.cause.blames_code()), "{}", describe(&stalls));
    });
}

#[test]
fn a_runtime_can_be_watched_from_inside() {
    for flavor in [Flavor::Workers(2), Flavor::CurrentThread] {
        for is_in_a_task in [false, true] {
            let (recorder, runtime) = (Recorder::default(), flavor.builder().build().unwrap());
            let watch = TokioWatch::from(recorder.watch().build().unwrap());
            // A task that attaches waits for the workers that are parked, but not for one that has
            // yet to start.
            let metrics = runtime.metrics();
            let is_parked = |worker| metrics.worker_park_unpark_count(worker) % 2 == 1;
            wait_until("the workers to start", || {
                flavor == Flavor::CurrentThread || (0..metrics.num_workers()).all(is_parked)
            });
            let inside = watch.clone();
            let attach = async move { inside.attach(&tokio::runtime::Handle::current()) };
            if is_in_a_task {
                runtime.block_on(runtime.spawn(attach)).unwrap();
            } else {
                runtime.block_on(attach);
            }
            assert_catches_a_sleep(&Fixture { runtime, watch, recorder });
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn watch_current_under_tokios_macro() {
    let watch = loopwatch::tokio::watch_current().unwrap();
    let line = tokio::spawn(async { line_of!(sleep(LONG)) }).await.unwrap();
    let location = format!("{}:{line}", file!());
    wait_for("its site", || watch.sites().into_iter().find(|it| it.site.location() == location));
}

#[test]
fn watch_current_outside_a_runtime_says_so() {
    let error = loopwatch::tokio::watch_current().unwrap_err().to_string();
    assert!(error.starts_with("watch_current(): ") && error.contains("Tokio"), "{error}");
}

#[test]
fn the_watch_lasts_as_long_as_the_runtime_and_no_longer() {
    for_each_case(FLAVORS, |flavor| {
        let held = Arc::new(());
        let in_callback = held.clone();
        let keep = |watch: loopwatch::Builder<_>| watch.on_stall_end(move |_| _ = &in_callback);
        let Fixture { runtime, watch, recorder } = Fixture::with(flavor, keep, |hooks| hooks);
        // A second `attach` changes nothing.
        watch.attach(runtime.handle());
        drop(watch);
        runtime.block_on(runtime.spawn(async { sleep(LONG) })).unwrap();
        recorder.take_of(Cause::Sleep);
        drop(runtime);
        wait_for("the callback to be dropped", || (Arc::strong_count(&held) == 1).then_some(()));
    });
}

#[test]
fn a_stall_just_before_the_runtime_shuts_down_is_ended_and_told() {
    // The watchdog's next sample may fall before the shutdown, so one round would show little.
    for_each_case(FLAVORS.repeat(3), |flavor| {
        let fixture = Fixture::new(flavor);
        let line = fixture.run(None, || line_of!(sleep(LONG)));
        drop(fixture.runtime);
        assert_site(&fixture.recorder.take_of(Cause::Sleep), file!(), line);
    });
}

#[test]
fn a_current_thread_runtime_is_followed_to_another_thread() {
    let fixture = Fixture::new(Flavor::CurrentThread);
    for _ in 0..2 {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let line = fixture.runtime.block_on(async {
                    tokio::time::sleep(ms(50)).await;
                    line_of!(sleep(LONG))
                });
                assert_site(&fixture.recorder.take_of(Cause::Sleep), file!(), line);
            });
        });
    }
}

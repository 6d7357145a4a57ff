//! Nobody who is innocent is blamed.
//!
//! A watch that did nothing would blame nobody too. So each test also runs a guilty twin, which
//! differs only in what makes it guilty, on the same runtime. The twin must be blamed.

use std::io::BufRead;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use loopwatch::Runtime;
use loopwatch::record::{Cause, Stall};

use crate::compute;
use crate::process::{self, alone, with_and_without_perf};
use crate::quota::Quota;
use crate::watching::*;

#[test]
fn the_short_handler_after_a_stall_is_never_blamed() {
    #[inline(never)]
    fn slow(round: u64) {
        let length = Duration::from_micros(3_600 + round * 7 % 1_200);
        if round.is_multiple_of(2) {
            compute!(length)
        } else {
            sleep(length)
        }
        std::hint::black_box(());
    }
    #[inline(never)]
    fn short() {
        compute!(Duration::from_micros(100));
    }
    with_and_without_perf(|| {
        const THRESHOLD: Duration = ms(4);
        let (runtime, finish) = collecting(builder().threshold(THRESHOLD).log(false));
        let (cpu_waits, mut usages, mut waits) = (cpu_waits(), Vec::new(), Vec::new());
        runtime.block_on(async {
            for round in 0..1_000 {
                waits.push(cpu_waits());
                let name = format!("slow {round}");
                let task = loopwatch::spawn_named(name, async move { measure(|| slow(round)) });
                loopwatch::spawn_named("short", async { short() }).await.unwrap();
                loopwatch::time::sleep(Duration::from_micros(round % 3 * 100)).await;
                usages.push(task.await.unwrap());
            }
        });
        let has_perf = scrape(&runtime)[r#"loopwatch_capture_source_up{source="perf"}"#] == 1.0;
        let stalls = finish(runtime);

        // Code that runs for the first time may really have to wait for its pages.
        for stall in stalls.iter().filter(|stall| stall.cause != Cause::Memory) {
            let Some(site) = &stall.site else { continue };
            let is_slow = stall.handler.as_ref().is_some_and(|name| name.starts_with("slow "));
            assert!(is_slow && !site.function.ends_with("::short"), "{stall} {:?}", stall.time);
            assert_ne!(stall.syscall.as_deref(), Some(EPOLL_WAIT));
        }

        // The slow handlers are the guilty twins.
        let (mut with_site, mut undisturbed, mut missed) = (0, 0, Vec::new());
        for (round, usage) in usages.iter().enumerate().filter(|(_, it)| it.wall > THRESHOLD) {
            let name = Some(format!("slow {round}"));
            let its_stalls: Vec<_> = stalls.iter().filter(|stall| stall.handler == name).collect();
            let [stall] = its_stalls[..] else { panic!("{usage:?} has stalls {its_stalls:#?}") };
            let has_site = stall.site.as_ref().is_some_and(|it| it.function.ends_with("::slow"));
            with_site += usize::from(has_site);
            // The kernel reports a wait once it ends, so the rounds on either side count too.
            let waited = waits[(round + 2).min(999)] - waits[round.saturating_sub(1)];
            // Without perf, a running thread is sampled at a kernel tick, which may come too late.
            if waited < ms(1) && (has_perf || usage.blocks > 0) {
                undisturbed += 1;
                missed.extend((!has_site).then_some((stall, usage)));
            }
        }
        // The watchdog has 2 ms to take each stack. No thread's clock shows a hypervisor's delays,
        // so a few may be missed for no reason that the test can measure.
        assert!(missed.len() <= 2 + undisturbed / 20, "of {undisturbed}: {missed:#?}");
        assert!(with_site > 100, "even a crowded machine allows more than {with_site} sites");
    });
}

/// Runs a guilty twin, which must be blamed for this cause and have a site.
#[track_caller]
fn assert_twin_is_blamed(runtime: &Runtime, cause: Cause, twin: impl FnOnce() + 'static) {
    run(runtime, "guilty", twin);
    let stall = the_stall_of(runtime, "guilty");
    assert!(stall.cause == cause && stall.site.is_some(), "{stall} {:?}", stall.time);
}

/// Runs `body`, and stops its process for two seconds once it prints "ready".
fn stopped_for_a_while(body: impl FnOnce()) {
    if process::role().is_some() {
        return body();
    }
    let mut child = process::unprivileged("stopped").spawn().unwrap();
    let mut output = std::io::BufReader::new(child.stdout.take().unwrap());
    assert!((&mut output).lines().any(|line| line.unwrap().ends_with("ready")));
    sleep(ms(100));
    for (signal, pause) in [(libc::SIGSTOP, 2_000), (libc::SIGCONT, 0)] {
        assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
        sleep(ms(pause));
    }
    let stdout = std::io::read_to_string(output).unwrap();
    process::Ended { stdout, ..process::end_of(child) }.passed();
}

/// Says "ready", and runs `step` until a gap in time shows that the pause has come and gone.
async fn across_the_pause<F: Future>(step: impl Fn() -> F) {
    println!("ready");
    let mut last = std::time::Instant::now();
    while std::mem::replace(&mut last, std::time::Instant::now()).elapsed() < ms(1_900) {
        step().await;
    }
}

#[test]
fn a_stopped_process_is_paused_has_no_site_and_is_not_aborted() {
    stopped_for_a_while(|| {
        let runtime = builder().abort_after(ms(1_000)).build().unwrap();
        runtime.block_on(across_the_pause(|| async {
            (compute!(ms(1)), loopwatch::yield_now().await)
        }));
        let stalls = runtime.watch().report().stalls;
        let long: Vec<_> = stalls.iter().filter(|stall| stall.duration_seconds > 1.8).collect();
        assert_eq!(
            Vec::from_iter(long.iter().map(|stall| (stall.cause, &stall.site))),
            [(Cause::Paused, &None)]
        );
        assert!(long[0].time.paused > 1.7, "{:?}", long[0].time);
        assert_twin_is_blamed(&runtime, Cause::Cpu, || compute!(LONG));
    });
}

#[test]
fn stopping_an_idle_loop_blames_nobody() {
    stopped_for_a_while(|| {
        let runtime = builder().abort_after(ms(1_000)).build().unwrap();
        runtime.block_on(across_the_pause(|| loopwatch::time::sleep(ms(50))));
        assert_blameless(runtime.watch().report().stalls.iter().map(|stall| &**stall));
        assert_twin_is_blamed(&runtime, Cause::Sleep, || sleep(LONG));
    });
}

/// A busy machine may starve any handler, and that is the only stall that these tests allow.
#[track_caller]
fn assert_blameless<'a>(stalls: impl IntoIterator<Item = &'a Stall>) {
    for stall in stalls {
        assert!(
            matches!(stall.cause, Cause::Starved | Cause::Paused) && stall.site.is_none(),
            "{stall} {:?}",
            stall.time
        );
    }
}

/// Runs 40 handlers that each compute for 3 ms. None may be blamed, and each that the machine held
/// past the threshold must be a stall. Gives those stalls, with what their handlers measured.
fn run_short_handlers(runtime: &Runtime) -> Vec<(Arc<Stall>, Usage)> {
    let names = (0..40).map(|number| format!("short {number}"));
    let usages: Vec<_> =
        names.map(|name| (run_measured(runtime, &name, || compute!(ms(3))), name)).collect();
    assert_blameless(runtime.watch().report().stalls.iter().map(|stall| &**stall));
    let held_up = usages.into_iter().filter(|(usage, _)| usage.wall > ms(10));
    held_up.map(|(usage, name)| (the_stall_of(runtime, &name), usage)).collect()
}

#[test]
#[ignore = "starts CPU hogs; scripts/test runs it"]
fn a_short_handler_beside_cpu_hogs_is_starved() {
    with_and_without_perf(|| {
        process::stay_on_one_cpu();
        let runtime = runtime();
        // The hogs end with this process.
        for _ in 0..6 {
            std::thread::spawn(|| {
                loop {
                    std::hint::spin_loop()
                }
            });
        }
        let mut stalls = run_short_handlers(&runtime);
        stalls.retain(|(_, usage)| usage.run_queue > usage.wall / 2);
        assert!(!stalls.is_empty(), "the hogs held no handler up");
        for (stall, usage) in stalls {
            let is_starved = stall.cause == Cause::Starved && stall.time.run_queue > stall.time.cpu;
            assert!(is_starved, "{stall} {:?}\n{usage:?}", stall.time);
        }
        assert_twin_is_blamed(&runtime, Cause::Cpu, || compute!(ms(30)));
    });
}

#[test]
#[ignore = "needs root, to make a cgroup; scripts/test runs it"]
fn a_short_handler_under_a_small_quota_is_starved_by_the_quota() {
    let quota = process::role().is_none().then(Quota::new);
    let path = quota.as_ref().map(|quota| quota.0.display().to_string()).unwrap_or_default();
    let ended = process::run_in(process::this_test(&path), || {
        let (quota, runtime) = (Quota(process::role().unwrap().into()), runtime());
        quota.add(std::process::id());
        quota.set(Some(10));
        let mut stalls = run_short_handlers(&runtime);
        // The quota holds the process up for most of its period of 100 ms, and neighbours do not.
        stalls.retain(|(_, usage)| usage.wall > ms(60));
        assert!(!stalls.is_empty(), "the quota held no handler up");
        for (stall, usage) in stalls {
            let found = (stall.cause, stall.resource.as_deref());
            let expected = (Cause::Starved, Some("cgroup CPU quota"));
            assert_eq!(found, expected, "{:?}\n{usage:?}", stall.time);
        }
        run(&runtime, "guilty", || compute!(ms(30)));
        // Reading symbols would take many seconds under the quota.
        quota.set(None);
        let twin = the_stall_of(&runtime, "guilty");
        assert!(twin.cause == Cause::Cpu && twin.site.is_some(), "{twin} {:?}", twin.time);
    });
    ended.map(process::Ended::passed);
}

#[test]
fn many_small_handlers_together_are_one_overload_that_lists_them() {
    alone(|| {
        // On a busy machine a low threshold would cut the backlog into starved dispatches.
        let runtime = builder().threshold(ms(200)).abort_after(ms(500)).build().unwrap();
        runtime.block_on(async {
            let spawn = |number| {
                loopwatch::spawn_named(if number % 4 == 0 { "few" } else { "most" }, async {
                    compute!(Duration::from_micros(500))
                })
            };
            for task in (0..2_000).map(spawn).collect::<Vec<_>>() {
                task.await.unwrap();
            }
        });
        let stalls = runtime.watch().report().stalls;
        assert_eq!(stalls.len(), 1, "{stalls:#?}");
        let names: Vec<_> = stalls[0].contributors.iter().map(|it| &it.handler[..]).collect();
        assert!(
            stalls[0].cause == Cause::Overload
                && stalls[0].site.is_none()
                && names.starts_with(&["most", "few"]),
            "{:#?}",
            stalls[0]
        );
        assert!(stalls[0].duration_seconds > 0.99 && stalls_counted(&runtime) == 1);
        assert_twin_is_blamed(&runtime, Cause::Sleep, || sleep(ms(300)));
    });
}

#[test]
fn a_task_that_yields_between_chunks_lets_the_loop_poll_between_them() {
    alone(|| {
        let runtime = builder().threshold(ms(400)).build().unwrap();
        runtime.block_on(async {
            for _ in 0..4 {
                sleep(ms(210));
                loopwatch::yield_now().await;
            }
        });
        assert_blameless(runtime.watch().report().stalls.iter().map(|stall| &**stall));
        assert_twin_is_blamed(&runtime, Cause::Sleep, || (0..4).for_each(|_| sleep(ms(210))));
    });
}

#[test]
fn an_idle_loop_has_no_stall_after_a_panic_an_abort_or_block_on() {
    alone(|| {
        let runtime = builder().loops(2).threshold(ms(200)).build().unwrap();
        runtime.block_on(async {
            let task = runtime.handle().loops()[1].spawn(async { panic!("expected") });
            assert!(task.await.unwrap_err().is_panic());
            let task = loopwatch::spawn(std::future::pending::<()>());
            task.abort();
            assert!(task.await.unwrap_err().is_cancelled());
            loopwatch::time::sleep(ms(500)).await;
        });
        assert!(
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(
                || runtime.block_on(async { panic!("expected") })
            ))
            .is_err()
        );
        sleep(ms(500));
        assert_eq!(runtime.watch().report().stalls, []);
        assert_twin_is_blamed(&runtime, Cause::Sleep, || sleep(ms(500)));
    });
}

#[test]
fn a_long_job_on_a_pool_is_no_loop_stall() {
    alone(|| {
        let runtime = builder().threshold(ms(200)).build().unwrap();
        runtime.block_on(loopwatch::spawn_blocking(|| sleep(ms(10_000)))).unwrap();
        let report = runtime.watch().report();
        assert_eq!(
            (report.stalls, report.slow_jobs, stalls_counted(&runtime)),
            (vec![], vec![], 0)
        );
        assert_twin_is_blamed(&runtime, Cause::Sleep, || sleep(ms(500)));
    });
}

//! A handler can hold the watchdog up. The stall is still timed, and `abort_after` still fires.

use std::hint::black_box;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use loopwatch::record::Cause;

use crate::allocator::holding_the_lock;
use crate::process::{self, with_and_without_perf};
use crate::service::*;
use crate::shared::{TEST_TIMEOUT, ms, wait_for};

#[test]
fn a_handler_that_holds_the_allocator_has_its_whole_stall_with_its_cause_and_line() {
    with_and_without_perf(|| {
        on_each_runtime(|service| {
            service.watch().report();
            let stall =
                service.diagnose(Cause::Sleep, || holding_the_lock(|| line_of!(sleep(ms(2_000)))));
            assert!(stall.duration_seconds > 1.5 && stall.time.paused == 0.0, "{stall:#?}");
        });
    });
}

#[test]
fn a_handler_that_never_gives_the_allocator_back_is_aborted_with_a_message() {
    if let Some(role) = process::role() {
        unsafe { libc::alarm(TEST_TIMEOUT.as_secs() as u32) };
        rlimit::Resource::CORE.set(0, 0).unwrap();
        let service = if role == "tokio" { Service::tokio() } else { Service::ours() };
        service.run(|| ());
        service.watch().report();
        service.run(|| holding_the_lock(|| sleep(Duration::MAX)));
    }
    let start = |role| process::unprivileged(role).env("LOOPWATCH_ABORT_AFTER", "1s").spawn();
    for ended in ["tokio", "ours"].map(start).map(|child| process::end_of(child.unwrap())) {
        assert_eq!(ended.status.signal(), Some(libc::SIGABRT), "{ended:?}");
        let parts = ended.stderr.split_once("ERROR aborting, since a handler has hung for 1s");
        let message = parts.unwrap_or_else(|| panic!("{ended:?}")).1;
        assert!(
            message.contains("waiting in clock_nanosleep") && message.contains("allocator"),
            "{message}"
        );
    }
}

#[test]
#[ignore = "takes 3 GB of memory; scripts/test runs it"]
fn forking_a_large_process_is_a_stall_for_as_long_as_it_takes() {
    with_and_without_perf(|| {
        // With huge pages there would be few page tables to copy.
        assert_eq!(unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1, 0, 0, 0) }, 0);
        let _heap = black_box(vec![1u8; 3 << 29]);
        on_each_runtime(|service| {
            service.watch().set_threshold(ms(4)).unwrap();
            let (mut measured, known) = (0.0, service.watch().report().stalls.len());
            for _ in 0..8 {
                sleep(ms(100));
                let (mut child, took) = service.run(|| {
                    let (mut command, start) = (Command::new("true"), Instant::now());
                    (unsafe { command.pre_exec(|| Ok(())) }.spawn().unwrap(), start.elapsed())
                });
                child.wait().unwrap();
                measured += took.as_secs_f64();
            }
            // Only the watchdog times a task with no name, and a fork can hold it up from start to end.
            let least = if matches!(service, Service::Ours(_)) { 8 } else { 6 };
            let stalls = wait_for("the forks", || {
                let stalls = service.watch().report().stalls.split_off(known);
                let ended =
                    stalls.iter().filter(|it| it.cause.blames_code() && !it.ongoing).count();
                (ended >= least).then_some(stalls)
            });
            // On tokio, a wait for a CPU that the watchdog could not place is a stall of its own.
            let reported: f64 = stalls.iter().map(|stall| stall.duration_seconds).sum();
            println!("reported {reported:.3} s of {measured:.3} s");
            assert!(reported > 0.75 * measured, "{reported} of {measured}");
        });
    });
}

//! What is logged when the process ends with its watch still running.

use std::os::unix::process::ExitStatusExt;
use std::sync::mpsc;
use std::thread::sleep;

use loopwatch::Watch;
use loopwatch::tokio::TokioWatch;

use crate::process::{self, Ended};
use crate::shared::{OnDrop, TEST_TIMEOUT, wait_until};
use crate::watching::*;

const EXIT_CODE: i32 = 7;
const ENDINGS: [&str; 4] = ["exit", "abort", "double panic", "signal"];

fn end_process(ending: &str) {
    match ending {
        "exit" => std::process::exit(EXIT_CODE),
        "abort" => std::process::abort(),
        "signal" => _ = unsafe { libc::raise(libc::SIGABRT) },
        _ => {
            let _guard = OnDrop::new(|| panic!("the second"));
            panic!("the first");
        }
    }
}

/// Runs `body` in a process for each ending, with perf and without, and checks how each one ended.
/// Gives their logs, or nothing inside them.
fn for_each_ending(body: impl Fn(&str)) -> Vec<String> {
    if let Some(role) = process::role() {
        if role.ends_with("no perf") {
            process::refuse(&[libc::SYS_perf_event_open]);
        }
        // A backtrace takes seconds to print, which would be a stall of its own.
        std::panic::set_hook(Box::new(|_| eprintln!("the application's hook")));
        unsafe { libc::alarm(600) };
        body(role.split(',').next().unwrap());
        return Vec::new();
    }
    let run = |(ending, perf): (&str, &str)| {
        let child = process::unprivileged(&format!("{ending}, {perf}")).spawn().unwrap();
        let ended @ Ended { status, .. } = process::end_of(child);
        let expected =
            if ending == "exit" { (Some(EXIT_CODE), None) } else { (None, Some(libc::SIGABRT)) };
        assert_eq!((status.code(), status.signal()), expected, "{ending}: {ended:?}");
        ended.stderr
    };
    ENDINGS.into_iter().zip(["perf", "no perf"].into_iter().cycle()).map(run).collect()
}

/// Waits until the watch knows where `handler` is stuck. The symbols have then been read, which a
/// crowded machine might not manage in the time that an exit allows.
fn await_site(watch: &Watch, handler: &str) {
    wait_until("the stall's site", || {
        let stalls = watch.report().stalls;
        stalls.iter().any(|it| it.handler.as_deref() == Some(handler) && it.site.is_some())
    });
}

/// Has the symbols read, so that the next stall is known while it is still too young to log.
fn read_symbols(watch: &Watch) {
    wait_until("a site", || {
        let thread = watch.register_thread().unwrap();
        thread.begin("first");
        sleep(ms(50));
        drop(thread);
        !watch.sites().is_empty()
    });
}

#[test]
fn a_stall_that_is_going_on_is_logged_with_its_line() {
    let logs = for_each_ending(|ending| {
        let runtime = builder().loops(2).build().unwrap();
        read_symbols(runtime.watch());
        runtime.handle().loops()[1].spawn_with("stuck", || async { sleep(TEST_TIMEOUT) });
        await_site(runtime.watch(), "stuck");
        end_process(ending);
    });
    for log in logs {
        let record = log.split_once("so far in handler \"stuck\": sleeping").map(|it| it.1);
        assert!(record.is_some_and(|record| record.contains(file!())), "{log}");
    }
}

#[test]
fn a_stall_is_logged_when_its_own_handler_or_the_next_ends_the_process() {
    let logs = for_each_ending(|ending| {
        let watch = Watch::builder().build().unwrap();
        read_symbols(&watch);
        let thread = watch.register_thread().unwrap();
        thread.begin("just before");
        sleep(ms(30));
        thread.begin("the last");
        sleep(ms(100));
        end_process(ending);
    });
    for log in &logs {
        assert!(log.contains("\"just before\"") && log.contains("\"the last\""), "{log}");
    }
    assert!(logs.get(2).is_none_or(|log| log.contains("the application's hook")));
}

#[test]
fn a_task_on_loop_0_may_end_the_process() {
    let logs = for_each_ending(|ending| {
        let (runtime, ending) = (runtime(), ending.to_owned());
        read_symbols(runtime.watch());
        run(&runtime, "the last", move || (sleep(ms(100)), end_process(&ending)));
    });
    assert!(logs.iter().all(|log| log.contains("\"the last\"")), "{logs:?}");
}

#[test]
fn a_hang_that_shutdown_background_leaves_behind_is_logged() {
    let log = process::alone(|| {
        let watch = TokioWatch::from(Watch::builder().build().unwrap());
        read_symbols(&watch);
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).build().unwrap();
        runtime.block_on(runtime.spawn(async {})).unwrap();
        let inside = watch.clone();
        runtime.spawn(async move {
            inside.attach(&tokio::runtime::Handle::current());
            drop(inside);
            sleep(TEST_TIMEOUT);
        });
        await_site(&watch, "(unnamed)");
        runtime.shutdown_background();
    });
    assert!(
        log.as_deref().is_none_or(|log| log.contains("so far in handler \"(unnamed)\"")),
        "{log:?}"
    );
}

#[test]
fn a_blocked_log_and_a_blocked_callback_do_not_keep_the_process_alive() {
    for_each_ending(|ending| {
        let runtime =
            builder().loops(2).on_stall_start(|_| sleep(TEST_TIMEOUT * 10)).build().unwrap();
        std::panic::set_hook(Box::new(|_| ()));
        let _hang = hang(&runtime, 1, "stuck");
        await_site(runtime.watch(), "stuck");
        // The runtime's own message about a double panic would block.
        let _full = (ending != "double panic").then(|| process::fill(2));
        end_process(ending);
    });
}

#[test]
fn a_callback_may_end_the_process() {
    let logs = for_each_ending(|ending| {
        let (ending, (go, may_go)) = (ending.to_owned(), mpsc::channel::<()>());
        let may_go = std::sync::Mutex::new(may_go);
        let end = move |_: &_| (_ = may_go.lock().unwrap().recv(), end_process(&ending)).1;
        let runtime = builder().loops(2).on_stall_start(end).build().unwrap();
        let _hang = hang(&runtime, 1, "stuck");
        await_site(runtime.watch(), "stuck");
        drop(go);
        sleep(TEST_TIMEOUT);
    });
    assert!(logs.iter().all(|log| log.contains("so far in handler \"stuck\"")), "{logs:?}");
}

#[test]
fn the_applications_choice_for_sigabrt_stands() {
    process::alone(|| {
        extern "C" fn survive(_: libc::c_int) {}
        let theirs = survive as *const () as usize;
        let set = |handler| unsafe { libc::signal(libc::SIGABRT, handler) };
        drop(runtime());
        assert_eq!(set(theirs), libc::SIG_DFL);
        let first = runtime();
        assert_eq!(set(libc::SIG_DFL), theirs);
        drop(first);

        // A handler that is installed later may call ours, and go on.
        let _runtime = runtime();
        unsafe { signal_hook_registry::register(libc::SIGABRT, || ()) }.unwrap();
        assert_eq!(unsafe { libc::raise(libc::SIGABRT) }, 0);
    });
}

#[test]
fn a_stack_overflow_still_ends_in_an_abort() {
    #[allow(unconditional_recursion)]
    fn recurse(depth: u64) -> u64 {
        std::hint::black_box(recurse(std::hint::black_box([depth; 64])[0] + 1)) + 1
    }
    let ended = process::run_in(process::unprivileged("overflows"), || {
        let _runtime = runtime();
        let _ = std::thread::spawn(|| recurse(0)).join();
    });
    assert!(ended.as_ref().is_none_or(|it| it.status.signal() == Some(libc::SIGABRT)), "{ended:?}");
}

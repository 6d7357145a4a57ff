//! What threads and children inherit when the application's code starts them on a thread of ours.

use std::process::Command;
use std::sync::mpsc;
use std::thread::sleep;

use loopwatch::pool::Pool;
use loopwatch::record::Stall;
use loopwatch::tokio::TokioWatch;
use prometheus::core::{Collector, Desc};

use crate::process::{alone, role, this_test};
use crate::shared::{TEST_TIMEOUT, end_of, wait_until};
use crate::watching::*;

/// The signal mask, the policy and the timer slack of a child of the calling thread.
fn of_a_child() -> String {
    let files = ["status", "sched", "timerslack_ns"].map(|file| format!("/proc/self/{file}"));
    let mut grep = Command::new("grep");
    let output = grep.args(["-shE", "^(SigBlk|policy|se.slice|[0-9]+$)"]).args(files).output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

fn block(signal: i32) -> libc::sigset_t {
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigaddset(&mut set, signal);
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
        set
    }
}

#[test]
fn a_callbacks_child_and_those_of_a_pool_that_it_starts_are_like_any_other() {
    alone(|| {
        block(libc::SIGUSR2);
        let (normal, (found, finds)) = (of_a_child(), mpsc::channel());
        let pool = Pool::builder("reports").threads(1).build().unwrap();
        let (its_pool, later) = (pool.clone(), found.clone());
        let callback = move |_: &Stall| {
            let (found, _) = (found.clone(), found.send(of_a_child()));
            its_pool.spawn(move || _ = found.send(of_a_child()));
        };
        let runtime = builder().on_stall_end(callback).build().unwrap();
        run(&runtime, "nap", || sleep(LONG));
        assert_eq!([finds.recv().unwrap(), finds.recv().unwrap()], [&*normal; 2]);
        runtime.block_on(pool.spawn(move || later.send(of_a_child()).unwrap())).unwrap();
        assert!(finds.try_iter().all(|found| found == normal));
    });
}

#[test]
fn so_are_the_children_of_tokios_blocking_thread_that_a_callback_starts() {
    alone(|| {
        let (normal, (found, finds)) = (of_a_child(), mpsc::channel());
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let handle = runtime.handle().clone();
        let watch = loopwatch::Watch::builder().on_stall_start(move |_| {
            let found = found.clone();
            handle.spawn_blocking(move || found.send(of_a_child()));
        });
        TokioWatch::from(watch.build().unwrap()).attach(runtime.handle());
        runtime.spawn(async { sleep(LONG) });
        assert_eq!(finds.recv_timeout(TEST_TIMEOUT).unwrap(), normal);
    });
}

#[test]
fn so_are_the_children_of_a_subscriber_and_of_a_collector() {
    struct Forking(prometheus::IntGauge, mpsc::Sender<String>);
    impl Collector for Forking {
        fn desc(&self) -> Vec<&Desc> {
            self.0.desc()
        }

        fn collect(&self) -> Vec<prometheus::proto::MetricFamily> {
            self.1.send(of_a_child()).unwrap();
            self.0.collect()
        }
    }
    alone(|| {
        let (normal, (found, finds)) = (of_a_child(), mpsc::channel());
        let registry = prometheus::Registry::new();
        let gauge = prometheus::IntGauge::new("forks", "forks").unwrap();
        registry.register(Box::new(Forking(gauge, found))).unwrap();
        let runtime = builder().serve_registry(registry).build().unwrap();
        get(&runtime, "/metrics");
        assert_eq!(finds.recv().unwrap(), normal);
        let (found, finds) = mpsc::channel();
        let writer = move || (found.send(of_a_child()), std::io::sink()).1;
        tracing_subscriber::fmt().with_writer(writer).init();
        run(&runtime, "nap", || sleep(LONG));
        assert_eq!(finds.recv().unwrap(), normal);
    });
}

/// The harness's main thread must block the signal too, so a handler of another signal changes the
/// mask that it returns to.
fn block_sigterm_everywhere() -> libc::sigset_t {
    extern "C" fn add_sigterm(_: i32, _: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
        unsafe { libc::sigaddset(&raw mut (*context).uc_sigmask, libc::SIGTERM) };
    }
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = add_sigterm as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut());
        libc::syscall(libc::SYS_tgkill, libc::getpid(), libc::getpid(), libc::SIGUSR1);
    }
    wait_until("the main thread blocks it", || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        status.contains("SigBlk:\t0000000000004000")
    });
    block(libc::SIGTERM)
}

#[test]
fn a_signal_that_is_kept_for_sigwait_is_not_taken_during_a_callback() {
    let Some(role) = role() else {
        for role in ["before the build", "after the build"] {
            end_of(this_test(role).spawn().unwrap()).passed();
        }
        return;
    };
    let early = (role == "before the build").then(block_sigterm_everywhere);
    let (sent, was_sent) = mpsc::channel();
    let send_sigterm = move |stall: &Stall| {
        if stall.handler.as_deref() == Some("nap") {
            let this_thread = format!("/proc/self/task/{}/status", unsafe { libc::gettid() });
            let status = std::fs::read_to_string(this_thread).unwrap();
            unsafe { libc::kill(libc::getpid(), libc::SIGTERM) };
            sent.send(status).unwrap();
        }
    };
    let runtime = builder().on_stall_end(send_sigterm).build().unwrap();
    let set = early.unwrap_or_else(block_sigterm_everywhere);
    for waits_at_once in [false, true] {
        run(&runtime, "nap", || sleep(LONG));
        let status = (!waits_at_once).then(|| was_sent.recv().unwrap());
        assert_eq!(unsafe { libc::sigwaitinfo(&set, std::ptr::null_mut()) }, libc::SIGTERM);
        let status = status.unwrap_or_else(|| was_sent.recv().unwrap());
        assert!(status.contains("SigBlk:\t0000000000004000"), "{status}");
    }
}

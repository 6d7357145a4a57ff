//! The places where users deploy: sandboxes, one core, fewer privileges.

use loopwatch::Runtime;
use loopwatch::record::Cause;

use crate::compute;
use crate::faults::ALL;
use crate::process::{self, alone, with_and_without_perf};
use crate::watching::*;

fn check_faults(runtime: &Runtime, names: &[&str]) {
    for name in names {
        check_fault(runtime, ALL.iter().find(|fault| fault.name == *name).unwrap());
    }
}

fn check_some_faults(runtime: &Runtime) {
    check_faults(runtime, &["thread_sleep", "tcp_read", "busy_loop", "sorting"]);
}

fn sources(runtime: &Runtime) -> [f64; 3] {
    ["blocked", "perf", "timer"].map(|source| {
        scrape(runtime)[&format!("loopwatch_capture_source_up{{source=\"{source}\"}}")]
    })
}

#[test]
fn on_one_core() {
    with_and_without_perf(|| {
        process::stay_on_one_cpu();
        check_some_faults(&runtime());
    });
}

#[test]
#[ignore = "needs perf_event_paranoid of 2 or less; scripts/test runs it"]
fn with_perf_alone() {
    alone(|| {
        process::refuse(&[libc::SYS_timer_create]);
        let runtime = builder().perf(true).build().unwrap();
        check_some_faults(&runtime);
        assert_eq!(sources(&runtime), [1.0, 1.0, 0.0]);
    });
}

#[test]
fn under_a_filter_that_kills_as_systemds_do() {
    alone(|| {
        process::filter(
            &[libc::SYS_perf_event_open, libc::SYS_sched_setattr],
            libc::SECCOMP_RET_KILL_PROCESS,
        );
        check_some_faults(&runtime());
    });
}

#[test]
fn a_child_of_fork_is_told_that_it_has_no_watchdog() {
    alone(|| {
        let (_runtime, mut status) = (Runtime::builder().loops(1).build().unwrap(), -1);
        let child = unsafe { libc::fork() };
        if child == 0 {
            let is_told =
                Runtime::new().is_err_and(|error| error.to_string().contains("fork first"));
            unsafe { libc::_exit((!is_told).into()) };
        }
        assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
    });
}

#[test]
fn in_a_sandbox_that_refuses_perf_and_reading_memory() {
    alone(|| {
        process::refuse(&[libc::SYS_perf_event_open, libc::SYS_process_vm_readv]);
        let runtime = runtime();
        check_some_faults(&runtime);
        assert_eq!(sources(&runtime), [1.0, 0.0, 1.0]);
    });
}

#[test]
fn with_no_way_to_sample_a_running_thread_the_stall_is_counted_and_says_why() {
    alone(|| {
        process::refuse(&[libc::SYS_perf_event_open, libc::SYS_timer_create]);
        let runtime = builder().perf(true).build().unwrap();
        run(&runtime, "unseen", || compute!(LONG));
        let stall = the_stall_of(&runtime, "unseen");
        assert_eq!(
            (stall.cause, &stall.site, sources(&runtime)),
            (Cause::Cpu, &None, [1.0, 0.0, 0.0])
        );
        assert!(
            stall
                .note
                .as_ref()
                .unwrap()
                .starts_with("no stack: perf is not available (Operation not permitted"),
            "{stall}"
        );
        assert!(stalls_counted(&runtime) >= 1);
    });
}

#[test]
fn after_dropping_privileges_earlier_loops_keep_their_stacks_and_later_ones_say_why_not() {
    let ended = process::run_in(process::this_test("dropping"), || {
        let earlier = runtime();
        process::drop_privileges();
        check_some_faults(&earlier);
        let later = builder().loops(2).build().unwrap();
        later
            .block_on(
                later.handle().loops()[1]
                    .spawn_with("later", || async { std::thread::sleep(LONG) }),
            )
            .unwrap();
        let stall = wait_for(|| stalls_of(&later, "later").pop().filter(|stall| !stall.ongoing));
        assert!(
            stall.site.is_none()
                && stall.note.as_ref().unwrap().contains("before dropping privileges"),
            "{stall}"
        );
        assert!(stall.time.blocked > 0.1 && unsafe { libc::prctl(libc::PR_GET_DUMPABLE) } == 0);
    });
    ended.map(process::Ended::passed);
}

#[test]
fn out_of_descriptors_a_stall_still_has_its_line() {
    alone(|| {
        let runtime = runtime();
        assert_eq!(
            unsafe {
                libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: 3, rlim_max: 3 })
            },
            0
        );
        check_faults(&runtime, &["thread_sleep", "busy_loop"]);
    });
}

#[test]
fn a_runtime_that_moves_to_another_thread_is_watched_there() {
    alone(|| {
        let runtime = runtime();
        std::thread::spawn(move || check_some_faults(&runtime)).join().unwrap();
    });
}

#[test]
fn with_every_loop_idle_the_watchdog_parks_and_a_stall_wakes_it() {
    alone(|| {
        let runtime = builder().loops(3).build().unwrap();
        let switches = || {
            let statuses = std::fs::read_dir("/proc/self/task")
                .unwrap()
                .map(|task| task.unwrap().path().join("status"));
            let status = statuses
                .flat_map(std::fs::read_to_string)
                .find(|status| status.contains("lw-watchdog"))?;
            Some(status.split_once("voluntary_ctxt_switches")?.1.to_owned())
        };
        wait_for(|| {
            switches().filter(|before| {
                (std::thread::sleep(ms(500)), switches()).1.as_ref() == Some(before)
            })
        });
        assert_eq!(scrape(&runtime)["loopwatch_watchdog_age_seconds"], 0.0);
        check_some_faults(&runtime);
    });
}

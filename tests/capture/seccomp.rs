//! A seccomp filter may kill the process for any call that it does not list.

use std::thread::sleep;

use loopwatch::record::Cause;
use syscalls::Sysno;

use crate::compute;
use crate::process::{self, alone, with_and_without_perf};
use crate::service::*;
use crate::shared::{ms, wait_for};

const KILL: u32 = libc::SECCOMP_RET_KILL_PROCESS;

fn has_blocked_stacks(service: &Service) {
    service.diagnose(Cause::Sleep, || line_of!(sleep(ms(150))));
}

fn has_all_stacks(service: &Service) {
    has_blocked_stacks(service);
    service.diagnose(Cause::Cpu, || line_of!(compute!(ms(80))));
}

/// The calls in the rows of the manual's table that begin with `kind`.
fn listed(kind: &str) -> Vec<libc::c_long> {
    let section = include_str!("../../docs/operating.md").split("## System calls").nth(1).unwrap();
    let rows = section.lines().filter_map(|line| line.strip_prefix("| ")?.strip_prefix(kind));
    let names = rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2));
    numbers(names)
}

/// Leaves out the calls that this CPU does not have. x86-64 has them all.
fn numbers<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<libc::c_long> {
    let number = |name: &str| match name.parse::<Sysno>() {
        Err(_) if name == "newfstatat" => Some(libc::SYS_newfstatat),
        Err(_) if cfg!(not(target_arch = "x86_64")) => None,
        call => Some(call.expect(name).id().into()),
    };
    names.into_iter().filter_map(number).collect()
}

fn kill_for_all_but(allowed: &[libc::c_long]) {
    let others = Vec::from_iter((0..512).filter(|call| !allowed.contains(call)));
    process::filter(&others, KILL);
}

#[test]
fn a_filter_that_kills_for_reading_memory_costs_no_stack() {
    with_and_without_perf(|| {
        process::filter(&[libc::SYS_process_vm_readv], KILL);
        on_each_runtime(has_all_stacks);
    });
}

#[test]
fn the_calls_that_the_manual_lists_give_every_stack() {
    with_and_without_perf(|| {
        let of_the_handler = vec![libc::SYS_socketpair, libc::SYS_setsockopt, libc::SYS_recvfrom];
        kill_for_all_but(&[listed("needed"), listed("tried"), of_the_handler].concat());
        on_each_runtime(|service| {
            has_all_stacks(service);
            // A long wait for a lock takes the stacks of all threads.
            service.diagnose(Cause::Lock, || line_of!(std::thread::park_timeout(ms(300))));
            service.diagnose(Cause::Network, || {
                let (mut socket, _peer) = std::os::unix::net::UnixStream::pair().unwrap();
                socket.set_read_timeout(Some(ms(150))).unwrap();
                line_of!(std::io::Read::read(&mut socket, &mut [0]))
            });
        });
    });
}

#[test]
fn the_calls_that_the_manual_says_are_needed_give_blocked_stacks_and_the_trials_leave_no_trace() {
    static CHILD_SIGNALS: Counter = Counter::new();
    extern "C" fn count(_: i32) {
        CHILD_SIGNALS.add();
    }
    alone(|| {
        let directory = tempfile::tempdir().unwrap();
        std::env::set_current_dir(&directory).unwrap();
        let mut cores = rustix::process::getrlimit(rustix::process::Resource::Core);
        cores.current = cores.maximum;
        rustix::process::setrlimit(rustix::process::Resource::Core, cores).unwrap();
        unsafe { libc::signal(libc::SIGCHLD, count as *const () as usize) };
        kill_for_all_but(&[listed("needed"), numbers(["rmdir", "unlinkat"])].concat());
        on_each_runtime(|service| {
            has_blocked_stacks(service);
            wait_for("a stall that says why it has no stack", || {
                service.run(|| compute!(ms(80)));
                let mut notes =
                    service.watch().report().stalls.into_iter().filter_map(|it| it.note.clone());
                notes.find(|note| note.contains("seccomp"))
            });
        });
        let any_child = unsafe { libc::waitpid(-1, &mut 0, libc::WNOHANG | libc::__WALL) };
        assert_eq!(
            (any_child, CHILD_SIGNALS.get(), directory.path().read_dir().unwrap().count()),
            (-1, 0, 0)
        );
    });
}

#[test]
fn a_process_that_may_dump_no_core_is_tried_in_a_child_with_its_own_memory() {
    alone(|| {
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
        process::filter(&[libc::SYS_perf_event_open], KILL);
        on_each_runtime(has_all_stacks);
        assert_eq!(unsafe { libc::prctl(libc::PR_GET_DUMPABLE) }, 1);
    });
}

#[test]
fn perf_is_used_under_a_filter_that_allows_it() {
    alone(|| {
        let has_event = || {
            let _runtime = loopwatch::Runtime::builder().loops(1).build().unwrap();
            let mut links =
                std::fs::read_dir("/proc/self/fd").unwrap().flat_map(|it| it?.path().read_link());
            links.any(|link| link.ends_with("anon_inode:[perf_event]"))
        };
        let without_filter = has_event();
        process::filter(&[libc::SYS_timer_create], KILL);
        assert_eq!(has_event(), without_filter);
    });
}

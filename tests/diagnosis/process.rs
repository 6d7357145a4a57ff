//! Runs a test's body in a process of its own, as users deploy theirs.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::Command;

pub use crate::shared::{Ended, end_of, role, this_test};

pub const NOBODY: u32 = 65534;

pub fn is_root() -> bool {
    unsafe { libc::geteuid() == 0 }
}

/// As [`this_test`], and never as root.
pub fn unprivileged(role: &str) -> Command {
    // The link works for a user who may not enter our directory.
    let mut command = crate::shared::this_test_in("/proc/self/exe", role);
    if is_root() {
        command.uid(NOBODY).gid(NOBODY).current_dir("/");
    }
    command
}

/// Runs `body` in a process started from `command`. Gives how that ended, or None inside it.
pub fn run_in(mut command: Command, body: impl FnOnce()) -> Option<Ended> {
    if role().is_some() {
        // Only a hang takes this long.
        unsafe { libc::alarm(600) };
        body();
        return None;
    }
    Some(end_of(command.spawn().unwrap()))
}

/// Runs `body` alone and without root. Gives its standard error, or None inside it.
#[track_caller]
pub fn alone(body: impl FnOnce()) -> Option<String> {
    Some(run_in(unprivileged("alone"), body)?.passed().stderr)
}

/// Runs `body` alone twice: as the machine allows, and under a filter that refuses perf.
#[track_caller]
pub fn with_and_without_perf(body: impl FnOnce()) {
    match role().as_deref() {
        Some(role) => {
            if role == "no perf" {
                refuse(&[libc::SYS_perf_event_open]);
            }
            run_in(this_test(role), body);
        }
        None => {
            // The two run at once, since they mostly sleep.
            let children = ["perf", "no perf"].map(|role| unprivileged(role).spawn().unwrap());
            let waiters = children.map(|child| std::thread::spawn(|| end_of(child)));
            for ended in waiters.map(|waiter| waiter.join().unwrap()) {
                print!("{}", ended.passed().stdout);
            }
        }
    }
}

/// Makes these calls fail with EPERM in this thread and those that it starts, as Docker does.
pub fn refuse(calls: &[libc::c_long]) {
    filter(calls, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32);
}

pub fn filter(calls: &[libc::c_long], action: u32) {
    let instruction =
        |code: u32, jf: u8, k: u32| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut program = vec![instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &call in calls {
        program.push(instruction(libc::BPF_JMP | libc::BPF_JEQ, 1, call as u32));
        program.push(instruction(libc::BPF_RET, 0, action));
    }
    program.push(instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW));
    let filter = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter), 0);
    }
}

/// Leaves the process unable to open its own `syscall` files, as giving up root does.
pub fn drop_privileges() {
    unsafe {
        assert!(!is_root() || libc::setuid(NOBODY) == 0);
        assert_eq!(libc::prctl(libc::PR_SET_DUMPABLE, 0), 0);
    }
}

/// Keeps the calling thread, and those that it starts, on the CPU that it is on.
pub fn stay_on_one_cpu() {
    unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut set);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
    }
}

/// Replaces a standard descriptor with a full pipe. It stays full until the reader is read.
pub fn fill(fd: i32) -> impl Read {
    use std::io::Write;
    use std::os::fd::AsRawFd;
    let (reader, mut writer) = std::io::pipe().unwrap();
    let size = unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_GETPIPE_SZ) };
    writer.write_all(&vec![b'\n'; size as usize]).unwrap();
    assert_eq!(unsafe { libc::dup2(writer.as_raw_fd(), fd) }, fd);
    reader
}

/// Puts a standard descriptor back as it was, when dropped.
pub struct Restore(i32, i32);

pub fn restore_later(fd: i32) -> Restore {
    Restore(unsafe { libc::dup(fd) }, fd)
}

impl Drop for Restore {
    fn drop(&mut self) {
        unsafe { libc::dup2(self.0, self.1) };
    }
}

/// Memory that is resident and is no file's, in kilobytes.
pub fn anonymous_kilobytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse().ok())
        .unwrap()
}

//! What a blocked thread is waiting for, from its system call and that call's arguments.

use std::time::Duration;

use socket2::SockAddr;
use syscalls::Sysno;

use crate::record::Cause;
use crate::sys::procfs::{Blocked, Syscall};
use crate::sys::{arch, foreign};
use crate::target::{Descriptor, Target, Thread};

/// Longer paths are cut.
const MAX_PATH: usize = 512;
/// How many of the descriptors in one `poll` or `select` are looked at.
const MAX_POLLED: usize = 8;

/// What a blocked thread waits for.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    pub cause: Cause,
    pub syscall: Option<String>,
    pub resource: Option<String>,
    /// The longest that the call has asked to wait, if it is a sleep that says so.
    pub timeout: Option<Duration>,
}

/// The kind of a wait, and what it is for.
type Found = (Cause, Option<String>);

impl Wait {
    pub fn of(target: &dyn Target, thread: &dyn Thread, blocked: &Blocked) -> Self {
        let Some(Syscall { number, args }) = blocked.call else {
            return Self { cause: Cause::Memory, ..Self::default() };
        };
        let name = Sysno::new(number as usize)
            .map_or_else(|| format!("syscall {number}"), |call| call.name().to_owned());
        let (cause, resource) = classify(target, thread, &name, args);
        Self { cause, timeout: timeout(target, &name, args), syscall: Some(name), resource }
    }

    pub fn is_io_uring(blocked: &Blocked) -> bool {
        blocked.call.is_some_and(|call| call.number == Sysno::io_uring_enter as u32)
    }

    pub fn is_restart(blocked: &Blocked) -> bool {
        blocked.call.is_some_and(|call| call.number == Sysno::restart_syscall as u32)
    }
}

fn timeout(target: &dyn Target, call: &str, args: [u64; 6]) -> Option<Duration> {
    let address = match call {
        "nanosleep" => args[0],
        "clock_nanosleep" if args[1] as i32 & libc::TIMER_ABSTIME == 0 => args[2],
        "poll" => return u64::try_from(args[2] as i32).ok().map(Duration::from_millis),
        _ if call == arch::POLL_CALL => args[2],
        _ => return None,
    };
    target.read_timespec(address)
}

/// Calls are matched by name, since the numbers differ from one CPU to another.
fn classify(target: &dyn Target, thread: &dyn Thread, call: &str, args: [u64; 6]) -> Found {
    let fd = args[0] as i32;
    match call {
        "nanosleep" | "clock_nanosleep" | "pause" => (Cause::Sleep, None),
        "futex" | "futex_wait" | "futex_waitv" => (Cause::Lock, None),
        "wait4" => (Cause::Process, child(target, args[0] as i32)),
        "waitid" => (
            Cause::Process,
            child(target, if args[0] as u32 == libc::P_PID { args[1] as i32 } else { 0 }),
        ),
        "clone" | "clone3" | "fork" | "vfork" => (Cause::Process, None),
        "connect" => (Cause::Network, address_at(target, args[1], args[2] as usize)),
        "poll" | "ppoll" => polled(target, thread, &poll_set(target, args[0], args[1])),
        "select" | "pselect6" => polled(target, thread, &select_set(target, args)),
        "read" | "readv" | "pread64" | "preadv" | "preadv2" => {
            polled(target, thread, &[(fd, true)])
        }
        "write" | "writev" | "pwrite64" | "pwritev" | "pwritev2" | "sendfile" | "splice"
        | "tee" | "vmsplice" | "recvfrom" | "recvmsg" | "recvmmsg" | "sendto" | "sendmsg"
        | "sendmmsg" | "accept" | "accept4" | "shutdown" | "fsync" | "fdatasync" | "syncfs"
        | "sync_file_range" | "flock" | "fcntl" | "ioctl" | "fallocate" | "ftruncate" | "fstat"
        | "fstatfs" | "fchmod" | "fchown" | "getdents" | "getdents64" | "copy_file_range"
        | "lseek" | "readahead" | "fadvise64" | "fgetxattr" | "fsetxattr" => {
            descriptor(target, thread, fd, call.contains("send") || call.contains("write"))
        }
        // The descriptor's number is already free and may have been reused, so it is not looked up.
        "close" => (Cause::File, None),
        "open" | "creat" | "stat" | "lstat" | "statfs" | "access" | "mkdir" | "rmdir"
        | "unlink" | "rename" | "link" | "symlink" | "readlink" | "chmod" | "chown"
        | "truncate" | "chdir" | "getxattr" | "setxattr" => (Cause::File, path_at(target, args[0])),
        "openat" | "openat2" | "newfstatat" | "fstatat" | "statx" | "faccessat" | "faccessat2"
        | "mkdirat" | "unlinkat" | "renameat" | "renameat2" | "linkat" | "readlinkat"
        | "fchmodat" | "fchownat" | "utimensat" => (
            Cause::File,
            path_at(target, args[1]).or_else(|| Some(shortened(target.descriptor(fd)?.link))),
        ),
        "sync" | "msync" | "io_getevents" => (Cause::File, None),
        _ => (Cause::Wait, None),
    }
}

/// A wait on several descriptors is named by the first. Each comes with whether it is to be read.
fn polled(target: &dyn Target, thread: &dyn Thread, set: &[(i32, bool)]) -> Found {
    let Some(&(first, reading)) = set.first() else { return (Cause::Sleep, None) };
    match descriptor(target, thread, first, false) {
        (Cause::Pipe, Some(pipe)) if reading && pipe.starts_with("pipe:") => {
            let is_pipe = |fd| target.descriptor(fd).is_some_and(|it| it.is_pipe);
            match target.child_writing_to(thread.tid(), &pipe) {
                Ok(Some(pid)) => (Cause::Process, child(target, pid)),
                // This kernel does not list children. Two pipes at once are a child's output.
                Err(_) if set.len() == 2 && is_pipe(set[1].0) => (Cause::Process, Some(pipe)),
                _ => (Cause::Pipe, Some(pipe)),
            }
        }
        found => found,
    }
}

fn poll_set(target: &dyn Target, address: u64, count: u64) -> Vec<(i32, bool)> {
    let entries = target.read_vec(address, (count as usize).min(MAX_POLLED) * 8);
    let of_entry = |&[a, b, c, d, e, f, ..]: &[u8; 8]| {
        (i32::from_ne_bytes([a, b, c, d]), i16::from_ne_bytes([e, f]) & libc::POLLIN != 0)
    };
    entries.as_chunks().0.iter().map(of_entry).filter(|entry| entry.0 >= 0).collect()
}

fn select_set(target: &dyn Target, args: [u64; 6]) -> Vec<(i32, bool)> {
    let count = (args[0] as u32 as usize).min(libc::FD_SETSIZE);
    let members = |(address, reading)| {
        let bits = target.read_vec(address, count.div_ceil(8));
        (0..count)
            .filter(move |fd| bits.get(fd / 8).is_some_and(|byte| byte >> (fd % 8) & 1 == 1))
            .map(move |fd| (fd as i32, reading))
    };
    [(args[1], true), (args[2], false)].into_iter().flat_map(members).take(MAX_POLLED).collect()
}

fn descriptor(target: &dyn Target, thread: &dyn Thread, fd: i32, sends: bool) -> Found {
    let Some(Descriptor { link, is_pipe }) = target.descriptor(fd) else {
        return (Cause::Wait, None);
    };
    let link = shortened(link);
    let is_terminal =
        ["/dev/pts/", "/dev/tty", "/dev/console"].iter().any(|prefix| link.starts_with(prefix));
    if link.starts_with("socket:") {
        // A thread that waits for its peer has let go of the socket's lock. One that waits for a
        // page to send still holds it, and asking for the addresses would wait as long. So may
        // one that is running again, between two pages.
        let may_hold_lock =
            thread.status().is_ok_and(|it| it.is_uninterruptible || (sends && it.runnable));
        let addresses = if may_hold_lock { Vec::new() } else { target.socket_addresses(fd) };
        (Cause::Network, addresses.into_iter().find_map(address_text).or(Some(link)))
    } else if is_terminal || is_pipe {
        let standard = ["stdin", "stdout", "stderr"].get(fd as usize);
        (Cause::Pipe, Some(standard.map_or(link.clone(), |name| format!("{name} ({link})"))))
    } else if link.starts_with('/') {
        (Cause::File, Some(link))
    } else if link.contains("timerfd") {
        (Cause::Sleep, Some(link))
    } else {
        (if link.contains("pidfd") { Cause::Process } else { Cause::Wait }, Some(link))
    }
}

pub(super) fn shortened(mut path: String) -> String {
    path.truncate(path.floor_char_boundary(MAX_PATH));
    path
}

fn address_at(target: &dyn Target, address: u64, length: usize) -> Option<String> {
    let bytes = target.read_vec(address, length.min(size_of::<libc::sockaddr_storage>()));
    address_text(foreign::parse_address(&bytes)?)
}

fn path_at(target: &dyn Target, address: u64) -> Option<String> {
    let bytes = target.read_vec(address, MAX_PATH);
    let path = bytes.split(|&byte| byte == 0).next().filter(|path| !path.is_empty())?;
    Some(String::from_utf8_lossy(path).into_owned())
}

fn address_text(address: SockAddr) -> Option<String> {
    let abstract_name =
        || address.as_abstract_namespace().map(|name| format!("@{}", name.escape_ascii()));
    // The kernel stops at the first zero, whatever length it was given.
    let path = || Some(address.as_pathname()?.to_string_lossy().split('\0').next()?.to_owned());
    address.as_socket().map(|address| address.to_string()).or_else(path).or_else(abstract_name)
}

fn child(target: &dyn Target, pid: i32) -> Option<String> {
    Some(format!("{} (pid {pid})", target.program_of(pid)?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::thread::Tid;
    use crate::target::ThisProcess;

    #[test]
    fn the_path_of_a_socket_ends_where_the_kernel_ends_it() {
        let mut address = [b'?'; 128];
        address[..2].copy_from_slice(&(libc::AF_UNIX as u16).to_ne_bytes());
        address[2..10].copy_from_slice(b"/run/db\0");
        // C programs give the length of the whole structure, of the string, or of its letters.
        for length in [size_of::<libc::sockaddr_un>(), 10, 9] {
            let args = [0, address.as_ptr().expose_provenance() as u64, length as u64, 0, 0, 0];
            let target = ThisProcess::default();
            let (_, path) = classify(&target, &*target.thread(Tid::current()), "connect", args);
            assert_eq!(path.unwrap(), "/run/db", "{length}");
        }
    }
}

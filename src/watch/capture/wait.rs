//! What a blocked thread is waiting for, from its system call and that call's arguments.

use std::fs;

use socket2::SockAddr;
use syscalls::Sysno;

use crate::sys::procfs::{Blocked, Syscall};
use crate::sys::thread::Tid;
use crate::sys::{foreign, memory};
use crate::watch::record::Cause;

/// Longer paths are cut.
const LONGEST_PATH: usize = 512;
/// Descriptors of one `poll` or `select` that are looked at.
const MAX_POLLED: usize = 8;
/// A thread's children that are searched for the other end of a pipe.
const MAX_CHILDREN: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wait {
    pub cause: Cause,
    pub syscall: Option<String>,
    pub resource: Option<String>,
}

type Found = (Cause, Option<String>);

impl Wait {
    pub fn of(blocked: &Blocked, thread: Tid) -> Self {
        let Some(Syscall { number, args }) = blocked.call else {
            return Self { cause: Cause::Memory, ..Self::default() };
        };
        let name = Sysno::new(number as usize)
            .map_or_else(|| format!("syscall {number}"), |call| call.name().to_owned());
        let (cause, resource) = classify(&name, args, thread);
        Self { cause, syscall: Some(name), resource }
    }

    pub fn is_restart(blocked: &Blocked) -> bool {
        blocked.call.is_some_and(|call| call.number == Sysno::restart_syscall as u32)
    }
}

/// By name, since the numbers differ from one CPU to another.
fn classify(call: &str, args: [u64; 6], thread: Tid) -> Found {
    let fd = args[0] as i32;
    match call {
        "nanosleep" | "clock_nanosleep" | "pause" => (Cause::Sleep, None),
        "futex" | "futex_wait" | "futex_waitv" => (Cause::Lock, None),
        "wait4" => (Cause::Process, child(args[0] as i32)),
        "waitid" => {
            (Cause::Process, child(if args[0] as u32 == libc::P_PID { args[1] as i32 } else { 0 }))
        }
        "clone" | "clone3" | "fork" | "vfork" => (Cause::Process, None),
        "connect" => {
            (Cause::Network, foreign::address_at(args[1], args[2] as usize).and_then(address_text))
        }
        "poll" | "ppoll" => polled(poll_set(args[0], args[1]), thread),
        "select" | "pselect6" => polled(select_set(args), thread),
        "read" | "readv" | "pread64" | "preadv" | "preadv2" => polled(vec![(fd, true)], thread),
        "write" | "writev" | "pwrite64" | "pwritev" | "pwritev2" | "sendfile" | "splice"
        | "tee" | "vmsplice" | "recvfrom" | "recvmsg" | "recvmmsg" | "sendto" | "sendmsg"
        | "sendmmsg" | "accept" | "accept4" | "shutdown" | "fsync" | "fdatasync" | "syncfs"
        | "sync_file_range" | "flock" | "fcntl" | "ioctl" | "fallocate" | "ftruncate" | "fstat"
        | "fstatfs" | "fchmod" | "fchown" | "getdents" | "getdents64" | "copy_file_range"
        | "lseek" | "readahead" | "fadvise64" | "fgetxattr" | "fsetxattr" => descriptor(fd),
        // Its number is already free, and may be another's by now.
        "close" => (Cause::File, None),
        "open" | "creat" | "stat" | "lstat" | "statfs" | "access" | "mkdir" | "rmdir"
        | "unlink" | "rename" | "link" | "symlink" | "readlink" | "chmod" | "chown"
        | "truncate" | "chdir" | "getxattr" | "setxattr" => (Cause::File, path_at(args[0])),
        "openat" | "openat2" | "newfstatat" | "fstatat" | "statx" | "faccessat" | "faccessat2"
        | "mkdirat" | "unlinkat" | "renameat" | "renameat2" | "linkat" | "readlinkat"
        | "fchmodat" | "fchownat" | "utimensat" => {
            (Cause::File, path_at(args[1]).or_else(|| link_of("self", fd)))
        }
        "sync" | "msync" | "io_getevents" => (Cause::File, None),
        _ => (Cause::Wait, None),
    }
}

/// A wait on several descriptors is named by the first. Each comes with whether it is to be read.
fn polled(set: Vec<(i32, bool)>, thread: Tid) -> Found {
    let Some(&(first, reading)) = set.first() else { return (Cause::Sleep, None) };
    match descriptor(first) {
        (Cause::Pipe, Some(pipe)) if reading && pipe.starts_with("pipe:") => {
            match fs::read_to_string(format!("/proc/self/task/{}/children", thread.0)) {
                Ok(children) => {
                    let writes_to_it = |pid: &&str| {
                        [1, 2].iter().any(|&fd| link_of(pid, fd).as_ref() == Some(&pipe))
                    };
                    let writer =
                        children.split_whitespace().rev().take(MAX_CHILDREN).find(writes_to_it);
                    writer.map_or((Cause::Pipe, Some(pipe)), |pid| {
                        (Cause::Process, child(pid.parse().unwrap_or(0)))
                    })
                }
                // This kernel does not list children. Two pipes at once are a child's output.
                Err(_) if set.len() == 2 && foreign::is_pipe(set[1].0) => {
                    (Cause::Process, Some(pipe))
                }
                Err(_) => (Cause::Pipe, Some(pipe)),
            }
        }
        found => found,
    }
}

fn poll_set(address: u64, count: u64) -> Vec<(i32, bool)> {
    let entries = memory::read_vec(address, (count as usize).min(MAX_POLLED) * 8);
    let of_entry = |&[a, b, c, d, e, f, ..]: &[u8; 8]| {
        (i32::from_ne_bytes([a, b, c, d]), i16::from_ne_bytes([e, f]) & libc::POLLIN != 0)
    };
    entries.as_chunks().0.iter().map(of_entry).filter(|entry| entry.0 >= 0).collect()
}

fn select_set(args: [u64; 6]) -> Vec<(i32, bool)> {
    let count = (args[0] as u32 as usize).min(libc::FD_SETSIZE);
    let members = |(address, reading)| {
        let bits = memory::read_vec(address, count.div_ceil(8));
        (0..count)
            .filter(move |fd| bits.get(fd / 8).is_some_and(|byte| byte >> (fd % 8) & 1 == 1))
            .map(move |fd| (fd as i32, reading))
    };
    [(args[1], true), (args[2], false)].into_iter().flat_map(members).take(MAX_POLLED).collect()
}

fn descriptor(fd: i32) -> Found {
    let Some(link) = link_of("self", fd) else { return (Cause::Wait, None) };
    let is_terminal =
        ["/dev/pts/", "/dev/tty", "/dev/console"].iter().any(|prefix| link.starts_with(prefix));
    if link.starts_with("socket:") {
        let peer = foreign::peer_address(fd).and_then(address_text);
        (
            Cause::Network,
            peer.or_else(|| foreign::local_address(fd).and_then(address_text)).or(Some(link)),
        )
    } else if is_terminal || foreign::is_pipe(fd) {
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

/// Reading the link never waits for the file system behind it.
fn link_of(process: &str, fd: i32) -> Option<String> {
    let link =
        fs::read_link(format!("/proc/{process}/fd/{fd}")).ok()?.to_string_lossy().into_owned();
    Some(link[..link.floor_char_boundary(LONGEST_PATH)].to_owned())
}

fn path_at(address: u64) -> Option<String> {
    let bytes = memory::read_vec(address, LONGEST_PATH);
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

/// The program's name only: its arguments may hold secrets.
fn child(pid: i32) -> Option<String> {
    let name = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
    Some(format!("{} (pid {pid})", name.trim_end()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_of_a_socket_ends_where_the_kernel_ends_it() {
        let mut address = [b'?'; 128];
        address[..2].copy_from_slice(&(libc::AF_UNIX as u16).to_ne_bytes());
        address[2..10].copy_from_slice(b"/run/db\0");
        // C programs give the length of the whole structure, of the string, or of its letters.
        for length in [size_of::<libc::sockaddr_un>(), 10, 9] {
            let args = [0, address.as_ptr().expose_provenance() as u64, length as u64, 0, 0, 0];
            assert_eq!(classify("connect", args, Tid::current()).1.unwrap(), "/run/db", "{length}");
        }
    }
}

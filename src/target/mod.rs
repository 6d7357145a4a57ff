//! The process that the watch looks at.
//!
//! All that the watch reads of a process goes through a [`Target`]: its memory, mappings,
//! descriptors, files, threads and their clocks. [`ThisProcess`] is the one that runs in
//! production, and `tests/simulation` has another. [`unwind`] walks the stacks of any target.

mod profiler;
mod sources;
mod this_process;
pub mod unwind;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use socket2::SockAddr;

pub use sources::Sources;
pub use this_process::ThisProcess;

use crate::sys::procfs::{Blocked, Schedstat, Status};
use crate::sys::snapshot::Snapshot;
use crate::sys::thread::Tid;

/// A process that can be read without being stopped, signalled or changed.
pub trait Target: Send + Sync {
    /// Copies from `address` up to the first page that cannot be read. Returns how many bytes that
    /// was.
    fn read_memory(&self, address: u64, into: &mut [u8]) -> usize;

    /// The bytes of `range` with no copy, if they are ours to borrow and never change.
    fn borrow_memory(&self, _range: Range<u64>) -> Option<&'static [u8]> {
        None
    }

    /// An address inside the executable's first page.
    fn executable_headers(&self) -> u64;

    /// The mappings, in the format of `/proc/PID/maps`.
    fn maps(&self) -> io::Result<Box<dyn io::Read>>;

    /// The file that the process was started from, even if another has since taken its path.
    fn open_executable(&self) -> io::Result<File>;

    /// Opens an absolute path as the process sees it.
    fn open(&self, path: &Path) -> io::Result<File>;

    /// What an open descriptor refers to.
    fn descriptor(&self, fd: i32) -> Option<Descriptor>;

    /// A socket's peer and then its own address, as far as it has them. This takes the socket's lock.
    fn socket_addresses(&self, _fd: i32) -> Vec<SockAddr> {
        Vec::new()
    }

    /// The child of `thread` whose output goes to the pipe with this link, if there is one. It is
    /// an error if the kernel does not list children.
    fn child_writing_to(&self, thread: Tid, pipe: &str) -> io::Result<Option<i32>>;

    /// The program that a child runs. Its arguments are left out, since they may hold secrets.
    fn program_of(&self, pid: i32) -> Option<String>;

    /// How long CPU quotas have held the process's cgroups back, in all.
    fn throttled_time(&self) -> Duration;

    fn thread_ids(&self) -> io::Result<Vec<Tid>>;

    fn thread(&self, tid: Tid) -> Arc<dyn Thread>;

    /// A profiler for the thread. It costs nothing until its first request.
    fn profiler(&self, tid: Tid) -> Box<dyn Profiler>;

    /// A breakpoint on the thread's writes to `address`, if one can be had.
    fn breakpoint(&self, _tid: Tid, _address: u64) -> Option<Box<dyn Breakpoint>> {
        None
    }

    /// Which ways of taking a stack work on this process.
    fn sources(&self) -> &Sources;
}

impl dyn Target + '_ {
    pub fn read_array<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (self.read_memory(address, &mut bytes) == N).then_some(bytes)
    }

    pub fn read_timespec(&self, address: u64) -> Option<Duration> {
        let word = |offset| self.read_array(address.wrapping_add(offset)).map(u64::from_ne_bytes);
        Duration::from_secs(word(0)?).checked_add(Duration::from_nanos(word(8)?))
    }

    /// Whether the memory at `address` holds these bytes. This allocates nothing.
    pub fn holds(&self, address: u64, bytes: &[u8]) -> bool {
        let mut buffer = [0; 8192];
        bytes.chunks(buffer.len()).zip((address..).step_by(buffer.len())).all(|(expected, at)| {
            let count = self.read_memory(at, &mut buffer[..expected.len()]);
            buffer[..count] == *expected
        })
    }

    /// As much of the range as can be read.
    pub fn read_vec(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let count = self.read_memory(address, &mut bytes);
        bytes.truncate(count);
        bytes
    }
}

/// What the kernel shows of one of a target's threads. Each method fails once it has exited.
pub trait Thread: Send + Sync {
    fn tid(&self) -> Tid;

    /// The thread's totals when it was first watched.
    fn first_schedstat(&self) -> Schedstat;

    fn cpu_time(&self) -> io::Result<Duration>;

    fn schedstat(&self) -> io::Result<Schedstat>;

    fn status(&self) -> io::Result<Status>;

    /// How many of its page faults have had to read a disk.
    fn major_faults(&self) -> io::Result<u64> {
        Ok(0)
    }

    /// Its name, which is empty if the target's threads have none. Only this method allocates.
    fn name(&self) -> io::Result<String> {
        Ok(String::new())
    }

    /// Where it is blocked, or None if it is runnable.
    fn blocked(&self) -> io::Result<Option<Blocked>>;
}

/// Takes snapshots of one thread while that thread is running.
pub trait Profiler {
    /// Takes now, and keeps, what a request would otherwise need in the middle of a stall.
    fn prepare(&mut self) {}

    /// Asks for a snapshot about once in each `period` of CPU time. `cpu` is the thread's CPU time
    /// now, and `blocked_signals` is its signal mask.
    fn request(&mut self, period: Duration, cpu: Duration, blocked_signals: u64);

    /// Hands over the snapshots taken since the last call, and returns how many were lost. Each
    /// comes with the CPU time that it stands for. None means all that other snapshots missed.
    fn drain(&mut self, read: &mut dyn FnMut(Snapshot<'_>, Option<Duration>)) -> u64;

    /// Says that a stack was too deep for perf. Until the next stop, a source that copies more is
    /// preferred. It takes no snapshot until the thread has run for `rest`.
    fn note_deep_stack(&mut self, _rest: Duration) {}

    fn stop(&mut self);

    /// Gives back, after a stop, what requests have taken.
    fn release(&mut self) {}

    /// Why a running thread may have given no snapshot.
    fn why_silent(&self) -> String;
}

/// Notes whether one thread writes to one address. The thread is neither stopped nor signalled.
pub trait Breakpoint {
    fn is_hit(&mut self) -> bool;
}

/// What an open descriptor refers to.
#[derive(Clone, Debug)]
pub struct Descriptor {
    /// Its link in `/proc/PID/fd`: a path, or a kind and a number, as in `socket:[7]`.
    pub link: String,
    pub is_pipe: bool,
}

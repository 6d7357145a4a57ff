//! The target that is our own process.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use socket2::SockAddr;

use super::profiler::LocalProfiler;
use super::{Breakpoint, Descriptor, Profiler, Sources, Target, Thread};
use crate::sys::breakpoint::WriteBreakpoint;
use crate::sys::procfs::{self, Blocked, Schedstat, Status, ThreadFiles};
use crate::sys::thread::Tid;
use crate::sys::{cgroup, foreign, memory};

/// How many of a thread's children are searched for the other end of a pipe, newest first.
const MAX_CHILDREN: usize = 16;

/// The process that the watch runs in.
#[derive(Debug, Default)]
pub struct ThisProcess {
    pub sources: Arc<Sources>,
}

impl Target for ThisProcess {
    fn read_memory(&self, address: u64, into: &mut [u8]) -> usize {
        self.sources.memory().read(address, into)
    }

    fn borrow_memory(&self, range: Range<u64>) -> Option<&'static [u8]> {
        memory::executable_bytes(range)
    }

    fn executable_headers(&self) -> u64 {
        memory::executable_headers()
    }

    fn maps(&self) -> io::Result<Box<dyn io::Read>> {
        // The process's own file is empty once its main thread has exited.
        Ok(Box::new(File::open("/proc/thread-self/maps")?))
    }

    fn open_executable(&self) -> io::Result<File> {
        File::open("/proc/self/exe")
    }

    fn open(&self, path: &Path) -> io::Result<File> {
        File::open(path)
    }

    fn descriptor(&self, fd: i32) -> Option<Descriptor> {
        let link = link_of("self", fd)?;
        let is_pipe = link.starts_with("pipe:") || (link.starts_with('/') && foreign::is_pipe(fd));
        Some(Descriptor { link, is_pipe })
    }

    fn socket_addresses(&self, fd: i32) -> Vec<SockAddr> {
        [foreign::peer_address(fd), foreign::local_address(fd)].into_iter().flatten().collect()
    }

    fn child_writing_to(&self, thread: Tid, pipe: &str) -> io::Result<Option<i32>> {
        let children = fs::read_to_string(format!("/proc/self/task/{}/children", thread.0))?;
        let writes_to_it =
            |pid: &&str| [1, 2].iter().any(|&fd| link_of(pid, fd).as_deref() == Some(pipe));
        let writer = children.split_whitespace().rev().take(MAX_CHILDREN).find(writes_to_it);
        Ok(writer.and_then(|pid| pid.parse().ok()))
    }

    fn program_of(&self, pid: i32) -> Option<String> {
        Some(fs::read_to_string(format!("/proc/{pid}/comm")).ok()?.trim_end().to_owned())
    }

    fn throttled_time(&self) -> Duration {
        cgroup::throttled_time()
    }

    fn thread_ids(&self) -> io::Result<Vec<Tid>> {
        procfs::threads()
    }

    fn thread(&self, tid: Tid) -> Arc<dyn Thread> {
        Arc::new(ThreadFiles::on_demand(tid))
    }

    fn profiler(&self, tid: Tid) -> Box<dyn Profiler> {
        Box::new(LocalProfiler::new(tid, self.sources.clone()))
    }

    fn breakpoint(&self, tid: Tid, address: u64) -> Option<Box<dyn Breakpoint>> {
        (self.sources.perf.load(Relaxed) && self.sources.may_open_perf().is_ok()).then_some(())?;
        Some(Box::new(WriteBreakpoint::new(tid, address).ok()?))
    }

    fn sources(&self) -> &Sources {
        &self.sources
    }
}

impl Breakpoint for WriteBreakpoint {
    fn is_hit(&mut self) -> bool {
        WriteBreakpoint::is_hit(self)
    }
}

/// Reading the link never waits for the file system behind it.
fn link_of(process: &str, fd: i32) -> Option<String> {
    Some(fs::read_link(format!("/proc/{process}/fd/{fd}")).ok()?.to_string_lossy().into_owned())
}

impl Thread for ThreadFiles {
    fn tid(&self) -> Tid {
        self.tid
    }

    fn first_schedstat(&self) -> Schedstat {
        self.first_schedstat
    }

    fn cpu_time(&self) -> io::Result<Duration> {
        self.tid.cpu_time()
    }

    fn schedstat(&self) -> io::Result<Schedstat> {
        ThreadFiles::schedstat(self)
    }

    fn status(&self) -> io::Result<Status> {
        ThreadFiles::status(self)
    }

    fn major_faults(&self) -> io::Result<u64> {
        ThreadFiles::major_faults(self)
    }

    fn name(&self) -> io::Result<String> {
        ThreadFiles::name(self)
    }

    fn blocked(&self) -> io::Result<Option<Blocked>> {
        ThreadFiles::blocked(self)
    }
}

//! A simulated process, as the kernel would show it. This is the second [`Target`].

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::sys::arch::Registers;
use crate::sys::clock::Stamp;
use crate::sys::procfs::{Blocked, Schedstat, Status, Syscall};
use crate::sys::snapshot::Snapshot;
use crate::sys::thread::{Switches, Tid};
use crate::sys::usage::Usage;
use crate::target::{Descriptor, Profiler, Sources, Target, Thread};
use crate::watch::sampler::WatchdogClocks;

/// Where the executable is loaded. It has only headers, so each stack has one frame.
const BASE: u64 = 0x1_0000;
/// From here on, memory holds a `timespec` for each number of milliseconds.
const TIMEOUTS: u64 = 1 << 60;

#[derive(Default)]
pub struct Process {
    pub threads: Vec<Arc<KernelThread>>,
    pub throttled: Mutex<Duration>,
    pub sources: Sources,
}

pub struct KernelThread {
    pub tid: Tid,
    pub state: Mutex<ThreadState>,
}

#[derive(Default)]
pub struct ThreadState {
    pub cpu: Duration,
    pub schedstat: Schedstat,
    pub blocks: u64,
    pub is_blocked: bool,
    pub timeout_ms: Option<u64>,
    /// The thread's offset in the executable.
    pub offset: u64,
    /// While it is profiled: the period, and the CPU time at which the next snapshot is due.
    pub profile: Option<(Duration, Duration)>,
    pub snapshots: Vec<(Stamp, u64)>,
    /// The start of a stop that the thread has not asked about yet.
    pub stopped_at: Option<Stamp>,
}

impl ThreadState {
    /// Gives the thread a CPU for `time`, from `start`.
    pub fn run(&mut self, start: Stamp, time: Duration) {
        while let Some((period, due)) = self.profile.as_mut().filter(|it| it.1 <= self.cpu + time) {
            self.snapshots.push((start + due.saturating_sub(self.cpu).into(), self.offset));
            *due += *period;
        }
        self.cpu += time;
    }
}

impl KernelThread {
    /// The totals as the thread itself would read them.
    pub fn usage(&self) -> Usage {
        let state = self.state.lock();
        let switches = Switches { voluntary: state.blocks, involuntary: 0 };
        Usage { at: Stamp::now(), cpu: state.cpu, schedstat: state.schedstat, switches }
    }
}

impl WatchdogClocks for Arc<KernelThread> {
    fn usage(&mut self, _: &Usage) -> Usage {
        KernelThread::usage(self)
    }

    fn since_new_stop(&mut self) -> Option<Duration> {
        self.state.lock().stopped_at.take().map(|start| (Stamp::now() - start).duration())
    }
}

impl Thread for KernelThread {
    fn tid(&self) -> Tid {
        self.tid
    }

    fn first_schedstat(&self) -> Schedstat {
        Schedstat::default()
    }

    fn cpu_time(&self) -> io::Result<Duration> {
        Ok(self.state.lock().cpu)
    }

    fn schedstat(&self) -> io::Result<Schedstat> {
        Ok(self.state.lock().schedstat)
    }

    fn status(&self) -> io::Result<Status> {
        let state = self.state.lock();
        let (runnable, voluntary_switches) = (!state.is_blocked, state.blocks);
        Ok(Status { runnable, voluntary_switches, ..Status::default() })
    }

    fn blocked(&self) -> io::Result<Option<Blocked>> {
        let state = self.state.lock();
        let timeout = state.timeout_ms.map_or(0, |ms| TIMEOUTS + ms * 16);
        let call = Some(Syscall {
            number: libc::SYS_clock_nanosleep as u32,
            args: [0, 0, timeout, 0, 0, 0],
        });
        Ok(state.is_blocked.then_some(Blocked { call, sp: 0, pc: BASE + state.offset }))
    }
}

impl Profiler for Arc<KernelThread> {
    fn request(&mut self, period: Duration, cpu: Duration, _: u64) {
        self.state.lock().profile.get_or_insert((period, cpu + period)).0 = period;
    }

    fn drain(&mut self, read: &mut dyn FnMut(Snapshot<'_>, Option<Duration>)) -> u64 {
        let mut state = self.state.lock();
        for (at, offset) in std::mem::take(&mut state.snapshots) {
            let registers = Registers { pc: BASE + offset, ..Registers::default() };
            read(
                Snapshot { at, registers, stack: &[], kernel_entry: None, other_registers: &[] },
                state.profile.map(|it| it.0),
            );
        }
        0
    }

    fn stop(&mut self) {
        let mut state = self.state.lock();
        (state.profile, state.snapshots) = Default::default();
    }

    fn why_silent(&self) -> String {
        "it has not run".to_owned()
    }
}

impl Target for Process {
    fn read_memory(&self, address: u64, into: &mut [u8]) -> usize {
        if let Some(offset) = address.checked_sub(TIMEOUTS) {
            let ms = offset / 16;
            let field = if offset % 16 == 0 { ms / 1000 } else { ms % 1000 * 1_000_000 };
            into.copy_from_slice(&field.to_ne_bytes());
            return into.len();
        }
        // This is a 64-bit ELF header, and one program header for a loaded segment.
        let mut head = [0; 120];
        head[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
        [head[32], head[54], head[56], head[64]] = [64, 56, 1, 1];
        let length = if address == BASE { head.len().min(into.len()) } else { 0 };
        into[..length].copy_from_slice(&head[..length]);
        length
    }

    fn executable_headers(&self) -> u64 {
        BASE
    }

    fn maps(&self) -> io::Result<Box<dyn io::Read>> {
        Ok(Box::new(&b"10000-20000 r-xp 00000000 00:00 1 /shop\n"[..]))
    }

    fn open_executable(&self) -> io::Result<File> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn open(&self, _: &Path) -> io::Result<File> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn descriptor(&self, _: i32) -> Option<Descriptor> {
        None
    }

    fn child_writing_to(&self, _: Tid, _: &str) -> io::Result<Option<i32>> {
        Ok(None)
    }

    fn program_of(&self, _: i32) -> Option<String> {
        None
    }

    fn throttled_time(&self) -> Duration {
        *self.throttled.lock()
    }

    fn thread_ids(&self) -> io::Result<Vec<Tid>> {
        Ok(self.threads.iter().map(|thread| thread.tid).collect())
    }

    fn thread(&self, tid: Tid) -> Arc<dyn Thread> {
        self.threads[tid.0 as usize].clone()
    }

    fn profiler(&self, tid: Tid) -> Box<dyn Profiler> {
        Box::new(self.threads[tid.0 as usize].clone())
    }

    fn sources(&self) -> &Sources {
        &self.sources
    }
}

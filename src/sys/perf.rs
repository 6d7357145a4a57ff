//! Snapshots of a running thread from a perf event, which the kernel writes to a ring.

use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, SampleFlag, Sampler};

use super::arch::Registers;
use super::check;
use super::clock::Stamp;
use super::snapshot::{STACK_BYTES, Snapshot};
use super::thread::Tid;

/// Room for four snapshots.
const RING_BYTES: usize = 256 << 10;
/// `PERF_EVENT_IOC_PERIOD`.
const SET_PERIOD: u32 = 0x4008_2404;

/// A task-clock event on one thread. It samples user mode only, which needs no privilege.
pub struct PerfEvent(Sampler);

fn open(tid: Tid) -> io::Result<Counter> {
    Builder::new(Software::TASK_CLOCK)
        .observe_pid(tid.0)
        .sample_period(1_000_000)
        .sample(SampleFlag::TIME | SampleFlag::REGS_USER | SampleFlag::STACK_USER)
        .sample_regs_user(Registers::PERF_MASK)
        .sample_stack_user(STACK_BYTES as u32)
        .clockid(Clock::MONOTONIC)
        .build()
}

/// An event that is never enabled. The first event on a machine takes the kernel milliseconds to
/// open; while this one is held, the others take microseconds.
pub struct WarmEvent(#[expect(dead_code, reason = "only held")] Counter);

impl WarmEvent {
    pub fn on_this_thread() -> io::Result<Self> {
        open(Tid::current()).map(Self)
    }
}

impl PerfEvent {
    pub fn new(tid: Tid) -> io::Result<Self> {
        open(tid)?.sampled(RING_BYTES).map(Self)
    }

    /// Takes a snapshot for each `period` of CPU time.
    pub fn start(&mut self, period: Duration) -> io::Result<()> {
        let nanos = period.as_nanos() as u64;
        // SAFETY: the descriptor is a perf event, and the request reads one `u64`.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), SET_PERIOD as _, &raw const nanos) })?;
        self.0.enable()
    }

    pub fn stop(&mut self) {
        // It fails only if the descriptor is gone, and the event with it.
        let _ = self.0.disable();
    }

    /// Hands over the waiting snapshots, and returns how many the kernel had no room for.
    pub fn drain(&mut self, mut read: impl FnMut(Snapshot<'_>)) -> u64 {
        let mut lost = 0;
        while let Some(record) = self.0.next_record() {
            match record.parse_record() {
                Ok(Record::Sample(sample)) => {
                    let registers =
                        sample.regs_user().and_then(|user| Registers::from_perf(&user.regs));
                    if let (Some(time), Some(registers)) = (sample.time(), registers) {
                        let at = Stamp::of_monotonic(Duration::from_nanos(time));
                        read(Snapshot {
                            at,
                            registers,
                            stack: sample.stack_user().unwrap_or_default(),
                            kernel_entry: None,
                            other_registers: &[],
                        });
                    }
                }
                Ok(Record::Lost(gap)) => lost += gap.lost,
                _ => {}
            }
        }
        lost
    }
}

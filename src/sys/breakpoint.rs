//! A hardware breakpoint that notes one thread's first write to an address. It sends no signal.

use std::io;
use std::os::fd::AsRawFd;

use perf_event::events::Breakpoint;
use perf_event::{Builder, Counter};

use super::thread::Tid;
use super::{check, descriptors};

/// `PERF_EVENT_IOC_REFRESH`, which enables an event for a given number of hits.
const REFRESH: u32 = 0x2402;

pub struct WriteBreakpoint {
    counter: Counter,
    _claim: descriptors::BreakpointClaim,
}

impl WriteBreakpoint {
    /// Fails if the thread's four slots are taken, or if too many breakpoints are open.
    pub fn new(tid: Tid, address: u64) -> io::Result<Self> {
        let _claim = descriptors::BreakpointClaim::take().ok_or(io::ErrorKind::QuotaExceeded)?;
        let mut builder = Builder::new(Breakpoint::write(address, 1));
        let counter = builder.observe_pid(tid.0).sample_period(1).build()?;
        // Each hit costs the thread microseconds, so the kernel is told to stop after the first.
        // SAFETY: the descriptor is a perf event, and the request takes a number.
        check(unsafe { libc::ioctl(counter.as_raw_fd(), REFRESH as _, 1) })?;
        Ok(Self { counter, _claim })
    }

    /// This still answers after the thread has exited.
    pub fn is_hit(&mut self) -> bool {
        self.counter.read().is_ok_and(|hits| hits > 0)
    }
}

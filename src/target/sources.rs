//! The three ways of taking a stack in this process, and which of them work.
//!
//! A blocked thread is read through `/proc`. A running one is sampled by perf, and by a timer on
//! its CPU clock where perf is refused, or is silent because the thread is in the kernel.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::sys::cpu_timer::CpuTimer;
use crate::sys::perf::WarmEvent;
use crate::sys::procfs::{self, ThreadFiles};
use crate::sys::{memory, thread::Tid};

/// Whether each way of taking a stack worked when it was last tried.
#[derive(Debug, Default)]
pub struct Sources {
    pub blocked: AtomicBool,
    pub perf: AtomicBool,
    pub timer: AtomicBool,
    /// Whether the user has turned perf on or off.
    perf_setting: Mutex<Option<bool>>,
}

impl Sources {
    /// Tries each source on the calling thread. While the returned event is held, other perf events
    /// are quick to open.
    pub fn probe(&self) -> Option<WarmEvent> {
        let (readable, files) = (memory::prepare(), ThreadFiles::on_demand(Tid::current()));
        self.blocked.store(readable && files.blocked().is_ok(), Relaxed);
        self.timer.store(readable && CpuTimer::new(files.tid, 0).is_ok(), Relaxed);
        let event = self.may_use_perf().and_then(|()| WarmEvent::on_this_thread()).ok();
        self.perf.store(event.is_some(), Relaxed);
        event
    }

    /// Turns perf on or off. If it is set both ways, it stays off.
    pub fn set_perf(&self, on: bool) {
        *self.perf_setting.lock().get_or_insert(on) &= on;
        self.perf.fetch_and(on, Relaxed);
    }

    pub(super) fn may_use_perf(&self) -> io::Result<()> {
        let setting = *self.perf_setting.lock();
        match setting {
            Some(false) => Err(io::Error::other("it is turned off")),
            None if !procfs::is_unfiltered() => {
                Err(io::Error::other("a seccomp filter might kill the process for trying"))
            }
            _ => Ok(()),
        }
    }
}

//! Takes a thread's stack without disturbing it. No signal is ever sent.
//!
//! A blocked thread is read through `/proc`. A running one is sampled by perf, and by a timer on
//! its CPU clock where perf is refused, or silent because the thread is in the kernel.

mod blocked;
pub mod dump;
mod running;
mod wait;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

pub use blocked::{BlockedSample, sample_blocked};
pub use running::{RunningSample, RunningSampler};
pub use wait::Wait;

use crate::sys::cpu_timer::CpuTimer;
use crate::sys::perf::Keeper;
use crate::sys::procfs::{self, ThreadFiles};
use crate::sys::{memory, thread::Tid};

/// Which ways of taking a stack worked when they were last tried.
#[derive(Debug, Default)]
pub struct Sources {
    pub blocked: AtomicBool,
    pub perf: AtomicBool,
    pub timer: AtomicBool,
    /// Samples and records that a full ring or queue had no room for.
    pub dropped: AtomicU64,
    /// Whether the user has turned perf on or off.
    pub perf_setting: Mutex<Option<bool>>,
}

impl Sources {
    /// Tries each source on the calling thread. Holding the result keeps perf quick to open.
    pub fn probe(&self) -> Option<Keeper> {
        let (readable, files) = (memory::prepare(), ThreadFiles::on_demand(Tid::current()));
        self.blocked.store(readable && files.blocked().is_ok(), Ordering::Relaxed);
        self.timer.store(readable && CpuTimer::new(files.tid, 0).is_ok(), Ordering::Relaxed);
        let keeper = self.may_use_perf().and_then(|()| Keeper::on_this_thread()).ok();
        self.perf.store(keeper.is_some(), Ordering::Relaxed);
        keeper
    }

    fn may_use_perf(&self) -> std::io::Result<()> {
        let setting = *self.perf_setting.lock();
        match setting {
            Some(false) => Err(std::io::Error::other("it is turned off")),
            None if !procfs::is_unfiltered() => {
                Err(std::io::Error::other("a seccomp filter might kill the process for trying"))
            }
            _ => Ok(()),
        }
    }

    pub fn count_dropped(&self, count: u64) {
        self.dropped.fetch_add(count, Ordering::Relaxed);
    }
}

/// Why a blocked thread has no stack.
pub fn unreadable(error: &std::io::Error) -> String {
    let hint = match error.kind() {
        std::io::ErrorKind::PermissionDenied => {
            "; a process that drops its privileges must build the runtime first"
        }
        _ => "",
    };
    format!("the thread's `syscall` file in /proc cannot be read ({error}){hint}")
}

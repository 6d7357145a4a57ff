//! The three ways of taking a stack in this process, and which of them work.
//!
//! A blocked thread is read through `/proc`. A running one is sampled by perf, and by a timer on
//! its CPU clock where perf is refused, or is silent because the thread is in the kernel.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::sys::cpu_timer::CpuTimer;
use crate::sys::io_uring::RingSearch;
use crate::sys::memory::Memory;
use crate::sys::perf::{PerfEvent, WarmEvent};
use crate::sys::procfs::ThreadFiles;
use crate::sys::seccomp::{self, Optional};
use crate::sys::snapshot::Unavailable;
use crate::sys::thread::Tid;

/// Each perf event takes a descriptor and 260 KiB of locked memory. This many are opened ahead and
/// kept, and as many again may be opened for a while.
const MAX_RINGS_OF_A_KIND: usize = 16;
/// How many descriptors are searched for an io_uring at the start.
const FIRST_SEARCH: usize = 4096;

const FILTERED: Unavailable = Unavailable::Because("a seccomp filter may kill the process for it");
const UNREADABLE: Unavailable = Unavailable::Because(
    "the process may not read its own memory: allow /proc/self/mem or process_vm_readv",
);
const NO_RING_LEFT: Unavailable = Unavailable::Because("too many threads have a perf event");

/// Whether each way of taking a stack worked when it was last tried.
#[derive(Debug, Default)]
pub struct Sources {
    pub blocked: AtomicBool,
    pub perf: AtomicBool,
    pub timer: AtomicBool,
    /// Why each did not work at the start, if it did not.
    pub why_no_blocked: OnceLock<Unavailable>,
    pub why_no_timer: OnceLock<Unavailable>,
    pub io_uring: RingSearch,
    /// Whether the user has turned perf on or off.
    perf_setting: Mutex<Option<bool>>,
    memory: OnceLock<Arc<Memory>>,
    /// How many rings are open for a while, and how many are kept.
    rings: [AtomicUsize; 2],
}

/// A perf event that counts towards the limit.
pub(super) struct Ring {
    pub event: PerfEvent,
    claim: RingClaim,
}

struct RingClaim {
    sources: Arc<Sources>,
    is_kept: bool,
}

impl Ring {
    pub fn is_kept(&self) -> bool {
        self.claim.is_kept
    }
}

impl Drop for RingClaim {
    fn drop(&mut self) {
        self.sources.rings[usize::from(self.is_kept)].fetch_sub(1, Relaxed);
    }
}

impl Sources {
    /// Tries each source on the calling thread, and so sets up all that they share. While the
    /// returned event is held, other perf events are quick to open.
    pub fn probe(&self) -> Option<WarmEvent> {
        let (readable, files) = (self.memory().works(), ThreadFiles::on_demand(Tid::current()));
        let note = |works: &AtomicBool, why: &OnceLock<_>, error: Option<Unavailable>| {
            let error = error.or((!readable).then_some(UNREADABLE));
            works.store(error.inspect(|&error| _ = why.set(error)).is_none(), Relaxed);
        };
        note(&self.blocked, &self.why_no_blocked, files.blocked().err().map(Unavailable::from));
        self.io_uring.advance(FIRST_SEARCH);
        note(&self.timer, &self.why_no_timer, self.open_timer(files.tid, 0).err());
        let event = self.may_open_perf().ok().and_then(|()| WarmEvent::on_this_thread().ok());
        self.perf.store(event.is_some(), Relaxed);
        event
    }

    /// Turns perf on or off. If it is set both ways, it stays off.
    pub fn set_perf(&self, on: bool) {
        *self.perf_setting.lock().get_or_insert(on) &= on;
        self.perf.fetch_and(on, Relaxed);
    }

    pub(super) fn memory(&self) -> &Arc<Memory> {
        self.memory.get_or_init(|| Arc::new(Memory::open()))
    }

    pub(super) fn open_timer(
        &self,
        tid: Tid,
        blocked_signals: u64,
    ) -> Result<CpuTimer, Unavailable> {
        if self.io_uring.is_found() {
            return Err(Unavailable::Because("its signal could interrupt a wait in io_uring"));
        }
        seccomp::is_safe(Optional::CpuTimer).then_some(()).ok_or(FILTERED)?;
        CpuTimer::new(tid, blocked_signals, self.memory().clone())
    }

    pub(super) fn open_ring(self: &Arc<Self>, tid: Tid) -> Result<Ring, Unavailable> {
        self.open_ring_of_kind(tid, false)
    }

    /// A ring to keep for as long as the thread is watched, if perf works and one is left.
    pub(super) fn open_kept_ring(self: &Arc<Self>, tid: Tid) -> Option<Ring> {
        self.open_ring_of_kind(tid, true).ok()
    }

    fn open_ring_of_kind(self: &Arc<Self>, tid: Tid, is_kept: bool) -> Result<Ring, Unavailable> {
        let claim = |open| (open < MAX_RINGS_OF_A_KIND).then_some(open + 1);
        self.rings[usize::from(is_kept)]
            .fetch_update(Relaxed, Relaxed, claim)
            .or(Err(NO_RING_LEFT))?;
        let claim = RingClaim { sources: self.clone(), is_kept };
        self.may_open_perf()?;
        Ok(Ring { event: PerfEvent::new(tid)?, claim })
    }

    /// Records whether perf has just worked. Our own limit says nothing of that.
    pub(super) fn note_perf(&self, started: &Result<(), Unavailable>) {
        if *started != Err(NO_RING_LEFT) {
            self.perf.store(started.is_ok(), Relaxed);
        }
    }

    pub(super) fn check_perf_setting(&self) -> Result<(), Unavailable> {
        let is_off = *self.perf_setting.lock() == Some(false);
        if is_off { Err(Unavailable::Because("it is turned off")) } else { Ok(()) }
    }

    pub(super) fn may_open_perf(&self) -> Result<(), Unavailable> {
        self.check_perf_setting()?;
        let is_forced = self.perf_setting.lock().is_some();
        (is_forced || seccomp::is_safe(Optional::Perf)).then_some(()).ok_or(FILTERED)
    }
}

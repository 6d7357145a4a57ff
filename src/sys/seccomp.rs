//! Finds out whether a system call would get the process killed.
//!
//! The kernel does not show a seccomp filter's rules, and systemd's filters kill for a call that
//! they do not list. So a child, which inherits the filter, makes the call first. It has no exit
//! signal, which hides it from SIGCHLD and from the application's `wait`, and it dumps no core.

use std::ffi::{c_int, c_long, c_void};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{mem, ptr};

use rustix::process::{Resource, Rlimit};

use super::procfs::ThreadFiles;
use super::thread::Tid;
use super::{kernel_is_at_least, lines};

/// What the watch can do without.
#[derive(Clone, Copy, Debug)]
pub enum Optional {
    Perf,
    CpuTimer,
    ReadMemory,
    Scheduling,
    Unlink,
}

/// The calls of each [`Optional`], in its order.
const CALLS: [&[c_long]; 5] = [
    &[libc::SYS_perf_event_open],
    &[libc::SYS_timer_create, libc::SYS_timer_settime, libc::SYS_timer_delete],
    &[libc::SYS_process_vm_readv],
    &[libc::SYS_sched_getattr, libc::SYS_sched_setattr],
    &[libc::SYS_unlinkat],
];

/// The outcome of each [`Optional`]'s last trial in the lowest bit, and above it how many filters
/// were in force then. Zero means that there has been no trial.
static OUTCOMES: [AtomicU64; CALLS.len()] = [const { AtomicU64::new(0) }; CALLS.len()];

/// Whether the calling thread survives these calls, though they may fail. They are tried again only
/// when the application has added a filter. This allocates nothing and takes no lock.
pub fn is_safe(optional: Optional) -> bool {
    let outcome = &OUTCOMES[optional as usize];
    let status = ThreadFiles::on_demand(Tid::current()).status();
    let (filters, last) = (status.ok().map(|it| it.seccomp_filters), outcome.load(Relaxed));
    if filters == Some(0) {
        // This is the answer for later calls too, if `/proc` cannot be read then.
        let _ = outcome.compare_exchange(0, 1, Relaxed, Relaxed);
        return true;
    }
    if last != 0 && filters.is_none_or(|filters| u64::from(filters) == last >> 1) {
        return last & 1 == 1;
    }
    let is_safe = child_survives(CALLS[optional as usize]);
    outcome.store(u64::from(filters.unwrap_or(u32::MAX)) << 1 | u64::from(is_safe), Relaxed);
    is_safe
}

struct Trial {
    calls: &'static [c_long],
    shares_memory: bool,
}

/// Returns false too if no child can be started.
fn child_survives(calls: &'static [c_long]) -> bool {
    let mut trial = Trial { calls, shares_memory: may_share_memory() };
    let sharing = if trial.shares_memory { libc::CLONE_VM } else { 0 };
    let flags = sharing | libc::CLONE_VFORK | libc::CLONE_FILES;
    let (mut stack, mut status) = ([0u128; 1024], -1);
    // SAFETY: this thread is suspended until the child has ended, so the child alone uses `stack`,
    // `trial` and this thread's `errno`. With every signal blocked, it runs none of the
    // application's handlers. All zeroes is a valid signal set.
    unsafe {
        let (mut all, mut previous) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut previous);
        let top = stack.as_mut_ptr_range().end.cast();
        let child = libc::clone(make_calls, top, flags, (&raw mut trial).cast());
        if child > 0 {
            libc::waitpid(child, &mut status, libc::__WCLONE);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &previous, ptr::null_mut());
    }
    status == 0
}

/// Sharing memory saves copying the page tables, which stops a large process for a while. But such
/// a child cannot turn dumping off for itself alone, and has only its limit on the size of a core.
/// A socket for cores ignores that, and before Linux 5.16 a dump killed all that shared the memory.
fn may_share_memory() -> bool {
    let mut is_socket = false;
    let pattern = lines::open(c"/proc/sys/kernel/core_pattern")
        .and_then(|file| lines::for_each(&file, |line| is_socket |= line.starts_with(b"@")));
    let may_set_limit = rustix::process::getrlimit(Resource::Core).maximum != Some(0);
    pattern.is_ok() && !is_socket && may_set_limit && kernel_is_at_least(5, 16)
}

extern "C" fn make_calls(trial: *mut c_void) -> c_int {
    // SAFETY: the parent passes a `Trial`, and is suspended.
    let trial = unsafe { &*trial.cast::<Trial>() };
    let no_core = match trial.shares_memory {
        // A limit of one byte, unlike one of zero, also stops a dump to a pipe.
        true => rustix::process::setrlimit(
            Resource::Core,
            Rlimit { current: Some(1), maximum: Some(1) },
        ),
        false => {
            rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
        }
    };
    if no_core.is_err() {
        return 1;
    }
    for &call in trial.calls {
        // SAFETY: -1 is no valid pointer, clock, timer or process, so the call does nothing.
        unsafe { libc::syscall(call, -1i64, 0i64, 0i64, 0i64, 0i64, 0i64) };
    }
    0
}

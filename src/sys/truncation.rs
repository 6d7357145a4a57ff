//! Survives the truncation of a mapped file, which would otherwise raise SIGBUS.
//!
//! While a guard lives, a fault in its mapping replaces the whole mapping with zeroes. Any other
//! SIGBUS goes to whatever handled it before, which is put back when the last guard is dropped.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::{io, mem, ptr};

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};

use super::check;

/// A look-up maps at most a binary, its debug file, its `.dwp` and one `.dwo`.
const MAX_GUARDS: usize = 4;

/// One thread has guards at a time, and it sets the other statics. While it has any, this holds the
/// signal mask that it had before.
static TURN: ReentrantMutex<Cell<Option<libc::sigset_t>>> = ReentrantMutex::new(Cell::new(None));
static MAPPINGS: [Mapping; MAX_GUARDS] = [const { Mapping::unused() }; MAX_GUARDS];
// SAFETY: all zeroes is a valid `sigaction`.
static mut PREVIOUS: libc::sigaction = unsafe { mem::zeroed() };

struct Mapping {
    start: AtomicUsize,
    /// This is zero while no guard uses the entry.
    length: AtomicUsize,
    is_truncated: AtomicBool,
}

impl Mapping {
    const fn unused() -> Self {
        let (start, length) = (AtomicUsize::new(0), AtomicUsize::new(0));
        Self { start, length, is_truncated: AtomicBool::new(false) }
    }

    fn is_unused(&self) -> bool {
        self.length.load(SeqCst) == 0
    }
}

/// It guards reads by the thread that made it, and cannot be sent to another.
pub struct TruncationGuard {
    mapping: &'static Mapping,
    turn: ReentrantMutexGuard<'static, Cell<Option<libc::sigset_t>>>,
}

impl TruncationGuard {
    /// # Safety
    /// `bytes` must be the whole of a mapping that the caller owns, and must outlive the guard.
    pub unsafe fn new(bytes: &[u8]) -> io::Result<Self> {
        let turn = TURN.lock();
        let mapping = MAPPINGS.iter().find(|mapping| mapping.is_unused());
        let mapping = mapping.ok_or_else(|| io::Error::other("too many files are mapped"))?;
        if turn.get().is_none() {
            // SAFETY: all zeroes is valid for both types, the handler is safe in a signal, and
            // `PREVIOUS` is written under the lock before the handler is installed.
            unsafe {
                let mut action: libc::sigaction = mem::zeroed();
                action.sa_sigaction = our_handler();
                action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
                check(libc::sigaction(libc::SIGBUS, ptr::null(), &raw mut PREVIOUS))?;
                check(libc::sigaction(libc::SIGBUS, &action, ptr::null_mut()))?;
                // The watch's threads block every signal, and a fault that is blocked kills.
                let (mut bus, mut previous_mask) = (mem::zeroed(), mem::zeroed());
                libc::sigaddset(&mut bus, libc::SIGBUS);
                libc::pthread_sigmask(libc::SIG_UNBLOCK, &bus, &mut previous_mask);
                turn.set(Some(previous_mask));
            }
        }
        mapping.start.store(bytes.as_ptr().addr(), SeqCst);
        mapping.length.store(bytes.len(), SeqCst);
        mapping.is_truncated.store(false, SeqCst);
        Ok(Self { mapping, turn })
    }

    pub fn is_truncated(&self) -> bool {
        self.mapping.is_truncated.load(SeqCst)
    }
}

impl Drop for TruncationGuard {
    fn drop(&mut self) {
        self.mapping.length.store(0, SeqCst);
        let is_last = MAPPINGS.iter().all(Mapping::is_unused);
        let Some(previous_mask) = is_last.then(|| self.turn.take()).flatten() else { return };
        // SAFETY: the mask and the action are those that the kernel gave, and the lock is held.
        unsafe {
            libc::pthread_sigmask(libc::SIG_SETMASK, &previous_mask, ptr::null_mut());
            let mut current: libc::sigaction = mem::zeroed();
            libc::sigaction(libc::SIGBUS, ptr::null(), &mut current);
            // The application may have installed a handler meanwhile.
            if current.sa_sigaction == our_handler() {
                libc::sigaction(libc::SIGBUS, &raw const PREVIOUS, ptr::null_mut());
            }
        }
    }
}

fn our_handler() -> usize {
    on_bus_error as *const () as usize
}

/// When this returns from a fault, the instruction runs again.
extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: with SA_SIGINFO the kernel passes `info`. Only a guard's own mapping is replaced,
    // and `PREVIOUS` does not change while this handler is installed.
    unsafe {
        let is_fault = (libc::BUS_ADRALN..=libc::BUS_MCEERR_AR).contains(&(*info).si_code);
        for mapping in &MAPPINGS {
            let (start, length) = (mapping.start.load(SeqCst), mapping.length.load(SeqCst));
            if is_fault
                && (start..start + length).contains(&(*info).si_addr().addr())
                && libc::mmap(start as *mut _, length, libc::PROT_READ, flags, -1, 0)
                    != libc::MAP_FAILED
            {
                return mapping.is_truncated.store(true, SeqCst);
            }
        }
        libc::sigaction(signal, &raw const PREVIOUS, ptr::null_mut());
        if !is_fault {
            libc::raise(signal);
        }
    }
}

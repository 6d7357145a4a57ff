//! Survives the truncation of a mapped file, which would otherwise raise SIGBUS.
//!
//! While a guard lives, a fault in its mapping replaces the whole mapping with zeroes. Any other
//! SIGBUS goes to whatever handled it before, which is put back when the guard is dropped.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::{io, mem, ptr};

use parking_lot::{Mutex, MutexGuard};

use super::check;

/// One mapping is guarded at a time. The holder of this lock sets the other statics.
static TURN: Mutex<()> = Mutex::new(());
static START: AtomicUsize = AtomicUsize::new(0);
static LENGTH: AtomicUsize = AtomicUsize::new(0);
static IS_TRUNCATED: AtomicBool = AtomicBool::new(false);
// SAFETY: all zeroes is a valid `sigaction`.
static mut PREVIOUS: libc::sigaction = unsafe { mem::zeroed() };

/// It guards reads by the thread that made it, and cannot be sent to another.
pub struct TruncationGuard {
    previous_mask: libc::sigset_t,
    _turn: MutexGuard<'static, ()>,
}

impl TruncationGuard {
    /// # Safety
    /// `mapping` must be the whole of a mapping that the caller owns, and must outlive the guard.
    pub unsafe fn new(mapping: &[u8]) -> io::Result<Self> {
        let _turn = TURN.lock();
        START.store(mapping.as_ptr().addr(), SeqCst);
        LENGTH.store(mapping.len(), SeqCst);
        IS_TRUNCATED.store(false, SeqCst);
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
            Ok(Self { previous_mask, _turn })
        }
    }

    pub fn is_truncated(&self) -> bool {
        IS_TRUNCATED.load(SeqCst)
    }
}

impl Drop for TruncationGuard {
    fn drop(&mut self) {
        LENGTH.store(0, SeqCst);
        // SAFETY: the mask and the action are those that the kernel gave, and the lock is held.
        unsafe {
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.previous_mask, ptr::null_mut());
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
    let (start, length) = (START.load(SeqCst), LENGTH.load(SeqCst));
    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: with SA_SIGINFO the kernel passes `info`. Only the guard's own mapping is replaced,
    // and `PREVIOUS` does not change while this handler is installed.
    unsafe {
        let is_fault = (libc::BUS_ADRALN..=libc::BUS_MCEERR_AR).contains(&(*info).si_code);
        if is_fault
            && (start..start + length).contains(&(*info).si_addr().addr())
            && libc::mmap(start as *mut _, length, libc::PROT_READ, flags, -1, 0)
                != libc::MAP_FAILED
        {
            return IS_TRUNCATED.store(true, SeqCst);
        }
        libc::sigaction(signal, &raw const PREVIOUS, ptr::null_mut());
        if !is_fault {
            libc::raise(signal);
        }
    }
}

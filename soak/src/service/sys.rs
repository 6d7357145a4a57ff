//! Wraps the libc calls that the service needs in safe functions.

#![allow(unsafe_code)]

use std::io;

/// Blocks SIGCHLD in this thread and in those that it starts.
///
/// `posix_spawn` blocks its caller's signals for a moment. If a child exits just then, SIGCHLD goes
/// to another thread and fails its call with EINTR, which the soak would blame on the watch.
pub fn block_sigchld() {
    // SAFETY: all zeroes is the empty set, and only the calling thread's mask is changed.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigaddset(&mut signals, libc::SIGCHLD);
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
    }
}

/// Returns the bytes that are allocated and not yet freed, which is exact where resident memory is
/// not. It first gives free pages back to the kernel, so that what stays resident is in use.
pub fn heap_bytes() -> usize {
    // SAFETY: neither call touches a block that is in use.
    let info = unsafe {
        libc::malloc_trim(0);
        libc::mallinfo2()
    };
    info.uordblks + info.hblkhd
}

pub fn load_and_unload_a_library() -> io::Result<()> {
    // SAFETY: the library is libc's own, and nothing of it is kept.
    let has_worked = unsafe {
        let library = libc::dlopen(c"libresolv.so.2".as_ptr(), libc::RTLD_NOW);
        !library.is_null() && libc::dlclose(library) == 0
    };
    has_worked.then_some(()).ok_or_else(|| io::Error::other("dlopen or dlclose failed"))
}

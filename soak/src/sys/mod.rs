//! What the service needs of libc, behind safe functions.

#![allow(unsafe_code)]

use std::io;

/// A child that exits while `posix_spawn` has its parent's signals blocked sends SIGCHLD to another
/// thread, whose call then fails with an EINTR that is not the watch's doing.
pub fn block_sigchld() {
    // SAFETY: all zeroes is the empty set, and only the calling thread's mask is changed.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigaddset(&mut signals, libc::SIGCHLD);
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
    }
}

/// What is allocated and not yet freed, which unlike resident memory is exact. The free pages are
/// given back first, so that what stays resident is in use.
pub fn heap_bytes() -> usize {
    // SAFETY: neither call touches a block that is in use.
    let books = unsafe {
        libc::malloc_trim(0);
        libc::mallinfo2()
    };
    books.uordblks + books.hblkhd
}

pub fn load_and_unload_a_library() -> io::Result<()> {
    // SAFETY: the library is libc's own, and nothing of it is kept.
    let has_worked = unsafe {
        let library = libc::dlopen(c"libresolv.so.2".as_ptr(), libc::RTLD_NOW);
        !library.is_null() && libc::dlclose(library) == 0
    };
    has_worked.then_some(()).ok_or_else(|| io::Error::other("dlopen or dlclose failed"))
}

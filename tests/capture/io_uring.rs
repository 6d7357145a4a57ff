//! `io_uring_enter` is the one call that the CPU timer's signal can interrupt.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Instant;

use loopwatch::record::Cause;

use crate::compute;
use crate::process::with_and_without_perf;
use crate::service::*;
use crate::shared::ms;

fn new_ring() -> Option<OwnedFd> {
    let fd = unsafe { libc::syscall(libc::SYS_io_uring_setup, 4, [0u64; 15].as_mut_ptr()) };
    (fd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// Waits a nanosecond for a completion that never comes.
fn wait_on(ring: &OwnedFd) -> std::io::Error {
    const GET_EVENTS_WITH_TIMEOUT: u64 = 1 | 8;
    let timeout = libc::timespec { tv_sec: 0, tv_nsec: 1 };
    let (fd, argument) = (ring.as_raw_fd(), [0, 0, (&raw const timeout).expose_provenance()]);
    let (call, size) = (libc::SYS_io_uring_enter, size_of_val(&argument));
    unsafe { libc::syscall(call, fd, 0, 1, GET_EVENTS_WITH_TIMEOUT, argument.as_ptr(), size) };
    std::io::Error::last_os_error()
}

#[test]
fn a_wait_on_a_ring_that_is_made_after_the_watch_sees_no_eintr() {
    with_and_without_perf(|| {
        on_each_runtime(|service| {
            service.diagnose(Cause::Cpu, || line_of!(compute!(ms(60))));
            // Docker's filter and some kernels refuse io_uring.
            let Some(ring) = new_ring() else { return };
            std::thread::sleep(ms(50));
            service.run(move || {
                // With no slack the timeout has passed at once, and the thread stays in the kernel.
                unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1) };
                let start = Instant::now();
                while start.elapsed() < ms(1_000) {
                    for _ in 0..1_000 {
                        assert_ne!(wait_on(&ring).raw_os_error(), Some(libc::EINTR));
                    }
                    // An interruption is rare, but the timer that causes it is not.
                    assert_eq!(
                        std::fs::read_to_string("/proc/self/timers").unwrap_or_default(),
                        ""
                    );
                }
            });
        });
    });
}

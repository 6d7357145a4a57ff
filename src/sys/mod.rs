//! System calls behind safe functions, and the few structures that need `unsafe`.

#![allow(unsafe_code)]

pub mod arch;
pub mod breakpoint;
pub mod build_id;
#[cfg(feature = "runtime")]
pub mod catch;
pub mod cgroup;
pub mod clock;
pub mod cpu_timer;
#[cfg(feature = "runtime")]
pub mod cpus;
#[cfg(feature = "runtime")]
pub mod descriptor_table;
pub mod descriptors;
pub mod epoll;
pub mod exit;
pub mod foreign;
pub mod fork;
#[cfg(feature = "runtime")]
pub mod future_cell;
pub mod io_uring;
mod lines;
pub mod mapped_file;
pub mod memory;
pub mod perf;
pub mod procfs;
#[cfg(feature = "runtime")]
pub mod read_buffers;
#[cfg(feature = "runtime")]
mod recycle;
pub mod scratch_file;
pub mod seccomp;
#[cfg(feature = "channel")]
pub mod send_queue;
mod signal_mask;
pub mod signal_stack;
mod slot;
pub mod snapshot;
#[cfg(feature = "runtime")]
pub mod socket;
pub mod stops;
pub mod sync;
pub mod thread;
mod truncation;
pub mod usage;

use std::io;
use std::time::Duration;

/// Turns a call's negative result into the error in `errno`.
fn check<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn kernel_is_at_least(major: u32, minor: u32) -> bool {
    let name = rustix::system::uname();
    let parts = name.release().to_str().unwrap_or("").split(|c: char| !c.is_ascii_digit());
    let mut parts = parts.map(|part| part.parse().unwrap_or(0));
    (parts.next(), parts.next()) >= (Some(major), Some(minor))
}

/// A timer setting that fires once, after `delay`. Zero disarms the timer.
fn once_after(delay: Duration) -> libc::itimerspec {
    let tv_sec = delay.as_secs().try_into().unwrap_or(i64::MAX);
    libc::itimerspec {
        it_interval: libc::timespec { tv_sec: 0, tv_nsec: 0 },
        it_value: libc::timespec { tv_sec, tv_nsec: delay.subsec_nanos().into() },
    }
}

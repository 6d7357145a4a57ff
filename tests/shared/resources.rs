//! Using and counting what a process has.

pub fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Reads a clock with almost no stack, since one test has almost none.
#[macro_export]
#[collapse_debuginfo(yes)]
macro_rules! nanos_on {
    ($clock:ident) => {{
        let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        #[allow(unsafe_code)]
        // SAFETY: `now` is valid for the write.
        let _ = unsafe { libc::clock_gettime(libc::$clock, &mut now) };
        now.tv_sec * 1_000_000_000 + now.tv_nsec
    }};
}

/// Computes for this much CPU time, however busy the machine is. A macro has its caller's line.
///
/// It seldom reads its CPU clock. Each reading can end its turn between two of the kernel's ticks,
/// which would hide it from the CPU timer.
#[macro_export]
#[collapse_debuginfo(yes)]
macro_rules! compute {
    ($time:expr) => {{
        let nanos = std::time::Duration::as_nanos(&$time) as i64;
        let end = $crate::nanos_on!(CLOCK_THREAD_CPUTIME_ID) + nanos;
        while let left @ 1.. = end - $crate::nanos_on!(CLOCK_THREAD_CPUTIME_ID) {
            let until = $crate::nanos_on!(CLOCK_MONOTONIC) + left;
            while $crate::nanos_on!(CLOCK_MONOTONIC) < until {
                std::hint::black_box(std::hint::black_box(&[3u8; 2048][..]).iter().max());
            }
        }
    }};
}

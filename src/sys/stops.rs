//! Tells when this process was last stopped or frozen, at no cost until that happens.
//!
//! Every thread has to leave its system call before the process can stop. On the way out, `ppoll`
//! writes the rest of its timeout to memory. So a thread that only waits in `ppoll` leaves a record
//! of the moment, which is there before any thread runs again.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::epoll::EventFd;
use super::thread::{self, Priority};

/// This is about thirty years.
const TIMEOUT: Duration = Duration::from_secs(1 << 30);

pub struct StopClock {
    wait: Arc<EndlessWait>,
    thread: Option<JoinHandle<()>>,
    /// The rest of the timeout after the last stop that was noticed, and when that was.
    resumed: Option<(Duration, Instant)>,
}

struct EndlessWait {
    /// This is a `timespec`, which the kernel writes.
    remaining: [AtomicI64; 2],
    began: OnceLock<Instant>,
    end: EventFd,
}

impl StopClock {
    pub fn start() -> io::Result<Self> {
        let remaining = [TIMEOUT.as_secs() as i64, 0].map(AtomicI64::new);
        let wait =
            Arc::new(EndlessWait { remaining, began: OnceLock::new(), end: EventFd::new()? });
        let for_thread = wait.clone();
        let thread = thread::spawn("stops", Priority::Interactive, move || for_thread.run())?;
        Ok(Self { wait, thread: Some(thread), resumed: None })
    }

    /// How long ago a stop began, if there has been one since the last call. The caller must be
    /// prompt, since the next stop is dated from this call.
    pub fn since_new_stop(&mut self) -> Option<Duration> {
        let (before, resumed) =
            self.resumed.or_else(|| Some((TIMEOUT, *self.wait.began.get()?)))?;
        let [seconds, nanos] = self.wait.remaining.each_ref().map(|it| it.load(Relaxed) as u64);
        let remaining = Duration::from_secs(seconds) + Duration::from_nanos(nanos);
        (remaining != before).then(|| {
            let now = self.resumed.insert((remaining, Instant::now())).1;
            (now - resumed).saturating_sub(before.saturating_sub(remaining))
        })
    }
}

impl Drop for StopClock {
    fn drop(&mut self) {
        self.wait.end.notify();
        self.thread.take().map(JoinHandle::join);
    }
}

impl EndlessWait {
    fn run(&self) {
        let mut end =
            libc::pollfd { fd: self.end.as_fd().as_raw_fd(), events: libc::POLLIN, revents: 0 };
        self.began.get_or_init(Instant::now);
        // The libc function would give the kernel a copy of the timeout.
        // SAFETY: both pointers are valid for the call, and two `AtomicI64` are a `timespec`.
        let mut wait = || unsafe {
            libc::syscall(libc::SYS_ppoll, &raw mut end, 1usize, &self.remaining, 0usize, 0usize)
        };
        while super::check(wait()).is_err_and(|it| it.kind() == io::ErrorKind::Interrupted) {}
    }
}

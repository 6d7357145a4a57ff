//! Threads as the kernel knows them.

use std::io;
use std::thread::JoinHandle;
use std::time::Duration;

use super::clock;

/// The kernel's id of a thread in this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tid(pub i32);

impl Tid {
    /// This is safe in a signal handler.
    pub fn current() -> Self {
        Self(rustix::thread::gettid().as_raw_nonzero().get())
    }

    /// The id of the thread's CPU clock, as the kernel's `MAKE_THREAD_CPUCLOCK` forms it.
    pub(super) fn cpu_clock(self) -> libc::clockid_t {
        const PER_THREAD_SCHEDULER_CLOCK: i32 = 6;
        (!self.0 << 3) | PER_THREAD_SCHEDULER_CLOCK
    }

    /// The CPU time that the thread has used. Fails once it has exited.
    pub fn cpu_time(self) -> io::Result<Duration> {
        clock::read(self.cpu_clock())
    }
}

/// How a thread of ours shares a CPU with the application's. None of it needs a privilege.
#[derive(Clone, Copy, Debug)]
pub enum Priority {
    /// It wakes on time and runs briefly. From Linux 6.12, a short slice preempts a spinning thread.
    Interactive,
    /// It never preempts another thread on waking.
    Background,
}

/// The start of the name of each thread that the watch runs.
pub const OUR_PREFIX: &str = "lw-";

/// Starts a thread of the watch. It blocks every signal, so that it neither takes one meant for the
/// application nor dies of SIGPIPE on a closed standard error.
pub fn spawn<T: Send + 'static>(
    job: &str,
    priority: Priority,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    // SAFETY: all zeroes is a valid signal set, and only the calling thread's mask is changed.
    let previous = unsafe {
        let (mut all, mut previous) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut previous);
        previous
    };
    // The thread inherits the mask, so no signal slips in before it could set its own.
    let thread = std::thread::Builder::new().name(format!("{OUR_PREFIX}{job}")).spawn(move || {
        set_priority(priority);
        body()
    });
    // SAFETY: `previous` is the mask that the kernel gave.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &previous, std::ptr::null_mut()) };
    thread
}

/// Applies `priority` to the calling thread. It is a hint, so a refusal is ignored.
fn set_priority(priority: Priority) {
    // SAFETY: all zeroes is a valid `sched_attr`.
    let mut attr: libc::sched_attr = unsafe { std::mem::zeroed() };
    let size = size_of_val(&attr);
    // SAFETY: the kernel writes at most `size` bytes.
    let known = unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, size, 0) } == 0;
    match priority {
        Priority::Interactive => {
            let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1_000));
            attr.sched_runtime = 100_000;
        }
        Priority::Background => {
            (attr.sched_policy, attr.sched_runtime) = (libc::SCHED_BATCH as u32, 0)
        }
    }
    // A process that was given a real-time policy keeps it.
    if known && attr.sched_priority == 0 && super::procfs::is_unfiltered() {
        // SAFETY: `attr` is valid, and states its own size.
        unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0) };
    }
}

/// An address in the caller's stack frame. The frames that it calls lie below.
#[inline(always)]
pub fn stack_position() -> u64 {
    let marker = 0u8;
    std::hint::black_box(&raw const marker).addr() as u64
}

/// How often a thread has left its CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Switches {
    /// How often it blocked.
    pub voluntary: u64,
    pub involuntary: u64,
}

/// The calling thread's context switches, at a fraction of the cost of reading `/proc`.
pub fn own_switches() -> Switches {
    // SAFETY: all zeroes is a valid `rusage`.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: `usage` is valid for the write, and with these arguments the call cannot fail.
    unsafe { libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage) };
    Switches { voluntary: usage.ru_nvcsw as u64, involuntary: usage.ru_nivcsw as u64 }
}

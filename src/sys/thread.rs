//! Threads as the kernel knows them.

use std::cell::Cell;
use std::io;
use std::num::NonZeroU64;
use std::sync::{Arc, Barrier};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::clock;
use super::seccomp::{self, Optional};
use super::signal_mask::SignalMask;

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
    /// It is scheduled as the application's threads are. A thread that runs the application's code
    /// needs this, since the threads and children that the code starts inherit it.
    Inherited,
}

/// What a thread of ours would have inherited from the application.
#[derive(Clone, Copy)]
struct Inheritance {
    mask: SignalMask,
    policy: u32,
    timer_slack: Option<NonZeroU64>,
}

thread_local! {
    /// It is None on the application's threads. Each thread of ours passes it on to those it starts.
    static INHERITANCE: Cell<Option<Inheritance>> = const { Cell::new(None) };
}

/// The start of the name of each thread that the watch runs.
pub const OUR_PREFIX: &str = "lw-";

/// Starts a thread of the watch. Outside [`as_application`] it blocks every signal, so that it
/// neither takes one meant for the application nor dies of SIGPIPE on a closed standard error.
pub fn spawn<T: Send + 'static>(
    job: &str,
    priority: Priority,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    // The thread inherits the mask, so no signal slips in before it could set its own.
    let (mask, passed_on) = (SignalMask::ALL.apply(), INHERITANCE.get());
    let thread = std::thread::Builder::new().name(format!("{OUR_PREFIX}{job}")).spawn(move || {
        let scheduling = seccomp::is_safe(Optional::Scheduling).then(own_scheduling).flatten();
        let inheritance = passed_on.unwrap_or_else(|| Inheritance {
            mask,
            policy: scheduling.map_or(0, |attr| attr.sched_policy),
            timer_slack: rustix::thread::current_timer_slack().ok().and_then(NonZeroU64::new),
        });
        INHERITANCE.set(Some(inheritance));
        set_priority(priority, scheduling, inheritance);
        body()
    });
    mask.apply();
    thread
}

/// Starts a thread that must work while a handler holds the allocator. A thread allocates as it
/// starts, so this returns only once it has done so.
pub fn spawn_started(
    job: &str,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let started = Arc::new(Barrier::new(2));
    let has_started = started.clone();
    let thread = spawn(job, Priority::Interactive, move || {
        // A thread's first wait for one of parking_lot's locks may allocate too.
        Condvar::new().wait_for(&mut Mutex::new(()).lock(), Duration::from_nanos(1));
        started.wait();
        body();
    })?;
    has_started.wait();
    Ok(thread)
}

/// Runs the application's code on a thread of ours, with the application's signal mask, which the
/// threads and children that it starts will inherit. A panic is caught, after the hook has run.
pub fn as_application<T>(code: impl FnOnce() -> T) -> std::thread::Result<T> {
    let ours = INHERITANCE.get().map(|inheritance| inheritance.mask.with_reserved().apply());
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(code));
    ours.map(SignalMask::apply);
    result
}

fn own_scheduling() -> Option<libc::sched_attr> {
    // SAFETY: all zeroes is a valid `sched_attr`.
    let mut attr: libc::sched_attr = unsafe { std::mem::zeroed() };
    let size = size_of_val(&attr);
    // SAFETY: the kernel writes at most `size` bytes.
    let result = unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, size, 0) };
    (result == 0).then_some(attr)
}

/// Applies `priority` to the calling thread. It is a hint, so a refusal is ignored.
fn set_priority(priority: Priority, current: Option<libc::sched_attr>, inherited: Inheritance) {
    // A slice of 0 asks for the kernel's default.
    let (policy, slice, timer_slack) = match priority {
        Priority::Interactive => (inherited.policy, 100_000, NonZeroU64::new(1_000)),
        Priority::Background => (libc::SCHED_BATCH as u32, 0, inherited.timer_slack),
        Priority::Inherited => (inherited.policy, 0, inherited.timer_slack),
    };
    let _ = rustix::thread::set_current_timer_slack(timer_slack);
    // A process that was given a real-time policy keeps it.
    if let Some(mut attr) = current.filter(|attr| attr.sched_priority == 0) {
        (attr.sched_policy, attr.sched_runtime) = (policy, slice);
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

//! Snapshots of a running thread from a timer on its own CPU clock.
//!
//! Such a timer expires only while its thread runs. A kernel with `POSIX_CPU_TIMERS_TASK_WORK` raises
//! the signal on the way back to user mode. So it interrupts no system call, except for the one that
//! [`io_uring`](super::io_uring) describes. On any other kernel the timer is not used.

mod trial;

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;
use std::{mem, ptr};

use memmap2::MmapOptions;
use parking_lot::Mutex;

use super::arch::{self, KernelEntry, Registers};
use super::clock::Stamp;
use super::memory::Memory;
use super::slot::Slot;
use super::snapshot::{MAX_STACK_BYTES, STACK_BYTES, Snapshot, Unavailable};
use super::thread::Tid;
use super::{check, kernel_is_at_least, once_after};

/// How many threads may be sampled at once.
const SLOT_COUNT: usize = 64;

/// How much of a stack a slot holds. A timer takes the first that is free, so a few large ones do.
fn slot_bytes(index: usize) -> usize {
    match index {
        0..2 => MAX_STACK_BYTES,
        2..8 => 2 << 20,
        _ => 512 << 10,
    }
}

/// What the signal handler copies out of its thread.
#[derive(Default)]
struct Copied {
    at: Stamp,
    registers: Registers,
    kernel_entry: Option<KernelEntry>,
    other_registers: arch::GeneralRegisters,
    stack: &'static mut [u8],
    length: usize,
    /// The greatest length since the slot's pages were last given back.
    written: usize,
    /// How to read the stack. Only the slot's timer changes this, so the handler frees nothing.
    memory: Option<Arc<Memory>>,
}

/// These are all made with the first timer, since a stalled handler may hold the locks that it takes
/// to get memory. They are never freed, so that a signal that arrives late finds its slot.
static SLOTS: OnceLock<Vec<Slot<Copied>>> = OnceLock::new();
static SLOTS_IN_USE: Mutex<u64> = Mutex::new(0);
static SIGNAL: AtomicI32 = AtomicI32::new(0);

static KERNEL_DEFERS_EXPIRY: LazyLock<bool> = LazyLock::new(|| {
    arch::ALWAYS_DEFERS_TIMERS_FROM.is_some_and(|(major, minor)| kernel_is_at_least(major, minor))
        || trial::kernel_defers_expiry()
});

/// A timer on one thread, with the slot that its signal fills.
pub struct CpuTimer {
    id: c_int,
    tid: Tid,
    index: usize,
    signal: c_int,
    memory: Arc<Memory>,
    /// The thread's CPU time when the timer was armed.
    armed_at_cpu: Duration,
    /// A moment at which a tick must have expired the timer, and yet no signal had come.
    overdue_at: Option<Stamp>,
}

impl CpuTimer {
    /// `blocked_signals` is the thread's mask. A blocked signal would stay pending, and could then
    /// interrupt a call such as `ppoll` that lifts the mask.
    pub fn new(tid: Tid, blocked_signals: u64, memory: Arc<Memory>) -> Result<Self, Unavailable> {
        if !*KERNEL_DEFERS_EXPIRY {
            return Err(Unavailable::Because(
                "on this kernel its signal could interrupt a system call",
            ));
        }
        Self::on_clock(tid.cpu_clock(), tid, blocked_signals, memory)
    }

    fn on_clock(
        clock: libc::clockid_t,
        tid: Tid,
        blocked_signals: u64,
        memory: Arc<Memory>,
    ) -> Result<Self, Unavailable> {
        let signal = claim_signal()?;
        if blocked_signals >> (signal - 1) & 1 != 0 {
            return Err(Unavailable::Because("the thread blocks its real-time signal"));
        }
        let (slots, mut in_use) = (SLOTS.get_or_init(make_slots), SLOTS_IN_USE.lock());
        let index = in_use.trailing_ones() as usize;
        if index >= slots.len() {
            return Err(Unavailable::Because("too many threads are being sampled"));
        }
        // SAFETY: all zeroes is a valid `sigevent`.
        let mut event: libc::sigevent = unsafe { mem::zeroed() };
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_notify_thread_id = tid.0;
        event.sigev_signo = signal;
        event.sigev_value.sival_ptr = ptr::without_provenance_mut(index);
        let mut id: c_int = 0;
        // SAFETY: both pointers are valid for the call.
        check(unsafe {
            libc::syscall(libc::SYS_timer_create, clock, &raw const event, &raw mut id)
        })?;
        *in_use |= 1 << index;
        Ok(Self { id, tid, index, signal, memory, armed_at_cpu: Duration::MAX, overdue_at: None })
    }

    fn slot(&self) -> &'static Slot<Copied> {
        &SLOTS.get().expect("they were made with the first timer")[self.index]
    }

    /// Asks for one snapshot, at the first kernel tick that finds the thread running.
    pub fn arm(&mut self) -> bool {
        self.arm_after(Duration::from_micros(1))
    }

    fn arm_after(&mut self, delay: Duration) -> bool {
        (self.armed_at_cpu, self.overdue_at) = (self.tid.cpu_time().unwrap_or(Duration::MAX), None);
        let (setting, old) = (once_after(delay), ptr::null_mut::<c_void>());
        handler_of(self.signal) == our_handler()
            && self.slot().reset(|copied| copied.memory = Some(self.memory.clone()))
            && self.slot().open_for(self.tid.0 as u32)
            // SAFETY: the timer is ours, and `setting` is valid for the call.
            && unsafe { libc::syscall(libc::SYS_timer_settime, self.id, 0, &raw const setting, old) } == 0
    }

    /// Hands over the snapshot, if there is one yet.
    ///
    /// A long system call holds the signal back until it returns, which may be as its dispatch
    /// ends. The stack was the same all along, so it is dated to when the call was seen going on.
    pub fn take<R>(&mut self, read: impl FnOnce(Snapshot<'_>) -> R) -> Option<R> {
        let (cpu, now) = (self.tid.cpu_time().unwrap_or_default(), Stamp::now());
        let taken = self.slot().read(|copied| {
            let in_call_at = self
                .overdue_at
                .filter(|_| matches!(copied.kernel_entry, Some(KernelEntry::Syscall { .. })));
            read(Snapshot {
                at: in_call_at.unwrap_or(copied.at).min(copied.at),
                registers: copied.registers,
                stack: &copied.stack[..copied.length],
                kernel_entry: copied.kernel_entry,
                other_registers: &copied.other_registers,
            })
        });
        if taken.is_none() && cpu.saturating_sub(self.armed_at_cpu) > kernel_tick() {
            self.overdue_at.get_or_insert(now);
        }
        taken
    }
}

fn kernel_tick() -> Duration {
    let resolution = rustix::time::clock_getres(rustix::time::ClockId::MonotonicCoarse);
    resolution.try_into().unwrap_or(Duration::MAX)
}

impl Drop for CpuTimer {
    fn drop(&mut self) {
        // SAFETY: the timer is ours, and is not used again.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.id) };
        self.slot().reset(|copied| {
            copied.memory = None;
            if mem::take(&mut copied.written) > STACK_BYTES {
                let (start, length) = (copied.stack.as_mut_ptr().cast(), copied.stack.len());
                // SAFETY: these are whole pages of ours, and the advice only turns them to zeroes.
                unsafe { libc::madvise(start, length, libc::MADV_DONTNEED) };
            }
        });
        *SLOTS_IN_USE.lock() &= !(1 << self.index);
    }
}

/// The stacks share one mapping, whose pages cost nothing until they are written.
fn make_slots() -> Vec<Slot<Copied>> {
    let sizes = (0..SLOT_COUNT).map(slot_bytes);
    let pages = MmapOptions::new().len(sizes.clone().sum()).no_reserve_swap().map_anon();
    let Ok(pages) = pages else { return Vec::new() };
    // A huge page would make many slots resident at once.
    let _ = pages.advise(memmap2::Advice::NoHugePage);
    // The clock's first reading sets it up, which the handler must not be the one to do.
    let at = Stamp::now();
    let mut pages = mem::ManuallyDrop::new(pages);
    // SAFETY: the mapping is never unmapped, and nothing else refers to it.
    let mut bytes = unsafe { std::slice::from_raw_parts_mut(pages.as_mut_ptr(), pages.len()) };
    let stacks = sizes.filter_map(|size| bytes.split_off_mut(..size));
    stacks.map(|stack| Slot::new(Copied { at, stack, ..Copied::default() })).collect()
}

fn our_handler() -> usize {
    on_signal as *const () as usize
}

fn handler_of(signal: c_int) -> usize {
    // SAFETY: all zeroes is a valid `sigaction`, and the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        if libc::sigaction(signal, ptr::null(), &mut action) == 0 {
            action.sa_sigaction
        } else {
            libc::SIG_ERR
        }
    }
}

/// A real-time signal with our handler on it. If the application takes it over, we move to another.
fn claim_signal() -> Result<c_int, Unavailable> {
    let claimed = SIGNAL.load(Ordering::Relaxed);
    if claimed != 0 && handler_of(claimed) == our_handler() {
        return Ok(claimed);
    }
    // Programs count up from the lowest, and tools such as valgrind take the highest few.
    let mut candidates = (libc::SIGRTMIN()..libc::SIGRTMAX() - 4).rev();
    let free =
        candidates.find(|&signal| [libc::SIG_DFL, our_handler()].contains(&handler_of(signal)));
    let signal = free.ok_or(Unavailable::Because("every real-time signal is in use"))?;
    // SAFETY: all zeroes is a valid `sigaction`, and the handler is safe in a signal.
    check(unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = our_handler();
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        libc::sigfillset(&mut action.sa_mask);
        libc::sigaction(signal, &action, ptr::null_mut())
    })?;
    SIGNAL.store(signal, Ordering::Relaxed);
    Ok(signal)
}

/// How many bytes of the calling thread's stack lie above `sp`. What comes after them may be any
/// mapping, and reading it could wait for a disk. For a switched stack this is a guess.
fn stack_in_use(sp: u64) -> usize {
    // SAFETY: both calls only read a word that never changes, and so are safe in a signal handler.
    let (descriptor, first_bytes) =
        unsafe { (libc::pthread_self() as usize as u64, libc::getauxval(libc::AT_RANDOM)) };
    // A thread's descriptor is at the top of its stack. The kernel puts those bytes atop the first.
    let lengths = [descriptor, first_bytes].map(|top| top.wrapping_sub(sp) as usize);
    lengths.into_iter().filter(|&length| length <= MAX_STACK_BYTES).min().unwrap_or(STACK_BYTES)
}

/// Takes no lock, allocates nothing, and reads the stack through the kernel, so it cannot fault.
extern "C" fn on_signal(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: with SA_SIGINFO the kernel passes both structures, and a timer's signal has a value.
    let (index, context) = unsafe {
        if (*info).si_code != libc::SI_TIMER {
            return;
        }
        ((*info).si_value().sival_ptr.addr(), &*context.cast::<libc::ucontext_t>())
    };
    let Some(slot) = SLOTS.get().and_then(|slots| slots.get(index)) else { return };
    // SAFETY: `errno` is the calling thread's own.
    let errno = unsafe { *libc::__errno_location() };
    slot.write(Tid::current().0 as u32, |copied| {
        (copied.at, copied.registers) = (Stamp::now(), Registers::from_signal(context));
        let memory = copied.memory.as_deref().unwrap_or(&Memory::Unreadable);
        copied.kernel_entry = arch::kernel_entry(context, |address| {
            let mut code = [0; 8];
            (memory.read(address, &mut code) == code.len()).then_some(code)
        });
        copied.other_registers = arch::general_registers(context);
        let length = stack_in_use(copied.registers.sp).min(copied.stack.len());
        copied.length = memory.read(copied.registers.sp, &mut copied.stack[..length]);
        copied.written = copied.written.max(copied.length);
    });
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own_timer() -> CpuTimer {
        CpuTimer::new(Tid::current(), 0, Memory::open().into()).unwrap()
    }

    /// Computes until the timer has a snapshot for `read`.
    fn sample<R>(timer: &mut CpuTimer, mut read: impl FnMut(Snapshot<'_>) -> R) -> R {
        assert!(timer.arm());
        std::iter::repeat_with(|| timer.take(&mut read)).flatten().next().unwrap()
    }

    #[test]
    fn a_snapshot_holds_the_stack_of_its_moment() {
        let (mut timer, before) = (own_timer(), Stamp::now());
        let marker = std::hint::black_box(*b"on the stack");
        sample(&mut timer, |snapshot| {
            assert!((before..=Stamp::now()).contains(&snapshot.at));
            let offset = marker.as_ptr().addr() - snapshot.registers.sp as usize;
            assert!(snapshot.stack[offset..].starts_with(&marker));
        });
    }

    #[test]
    fn a_snapshot_reaches_past_a_large_frame_and_its_pages_are_given_back() {
        let mut timer = own_timer();
        let large = [7_u8; 300 << 10];
        let end = std::hint::black_box(&large).as_ptr_range().end.addr();
        let middle = sample(&mut timer, |snapshot| {
            assert!(snapshot.stack[..end - snapshot.registers.sp as usize].ends_with(&large));
            assert!(snapshot.stack.len() < 400 << 10, "it went past the top of the stack");
            snapshot.stack[200 << 10..].as_ptr().addr() as u64
        });
        let memory = timer.memory.clone();
        drop(timer);
        let mut byte = [7];
        assert_eq!((memory.read(middle, &mut byte), byte), (1, [0]));
    }

    #[test]
    fn a_reader_that_panics_leaves_the_slot_usable() {
        let mut timer = own_timer();
        let fail = || sample(&mut timer, |_| panic!("as planned"));
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(fail)).is_err());
        assert!(sample(&mut timer, |snapshot| !snapshot.stack.is_empty()));
    }
}

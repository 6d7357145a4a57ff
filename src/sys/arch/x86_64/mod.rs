//! x86-64: its counter and its registers.

mod code;
mod decode;
mod unwinder;

pub use code::*;
pub use decode::{MAX_INSTRUCTION_LENGTH, decode};
#[cfg(feature = "channel")]
pub(super) use memchr::arch::x86_64::sse2::memchr::One as ByteSearch;
pub use unwinder::Unwinder;

use super::{KernelEntry, Registers};

/// The kernel's name for the clock source that [`ticks`] reads.
pub const COUNTER_NAME: &str = "tsc";
/// A call pushes its return address.
pub const HAS_LINK_REGISTER: bool = false;
/// The system call that the C library's `poll` makes.
pub const POLL_CALL: &str = "poll";
/// From this version on, no kernel can be built without `POSIX_CPU_TIMERS_TASK_WORK`.
pub const ALWAYS_DEFERS_TIMERS_FROM: Option<(u32, u32)> = Some((5, 10));

/// The counter, in ticks of 256 counts.
#[inline]
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
    (unsafe { std::arch::x86_64::_rdtsc() }) >> 8
}

/// The address in a word that may be a return address. This CPU signs none.
#[inline]
pub fn without_signature(word: u64) -> u64 {
    word
}

impl Registers {
    /// perf's numbers for `rbp`, `rsp`, `rip` and `r11`.
    pub const PERF_MASK: u64 = 0b111 << 6 | 1 << 19;

    pub fn from_perf(values: &[u64]) -> Option<Self> {
        let &[fp, sp, pc, probe_end] = values else { return None };
        Some(Self { pc, sp, fp, lr: 0, probe_end })
    }

    pub fn from_signal(context: &libc::ucontext_t) -> Self {
        let get = |register: i32| context.uc_mcontext.gregs[register as usize] as u64;
        let [pc, sp, fp, probe_end] =
            [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP, libc::REG_R11].map(get);
        Self { pc, sp, fp, lr: 0, probe_end }
    }
}

/// The values of the registers that a program may keep a pointer in.
pub type GeneralRegisters = [u64; 16];

pub fn general_registers(context: &libc::ucontext_t) -> GeneralRegisters {
    std::array::from_fn(|register| context.uc_mcontext.gregs[register] as u64)
}

/// What the thread was in the kernel for, if a signal came on its way back from a call or a fault.
pub fn kernel_entry(
    context: &libc::ucontext_t,
    _read_code: impl FnOnce(u64) -> Option<[u8; 8]>,
) -> Option<KernelEntry> {
    /// The CPU sets this flag on an instruction that has faulted and will run again.
    const RESUME: u64 = 1 << 16;
    let get = |register: i32| context.uc_mcontext.gregs[register as usize] as u64;
    // A system call leaves its return address in `rcx`.
    if get(libc::REG_RCX) == get(libc::REG_RIP) {
        return Some(KernelEntry::Syscall {
            buffer: get(libc::REG_RSI),
            length: get(libc::REG_RDX),
        });
    }
    let registers = general_registers(context);
    (get(libc::REG_EFL) & RESUME != 0).then_some(KernelEntry::Fault { registers })
}

//! aarch64: its counter and its registers.

mod code;
mod unwinder;

use std::arch::asm;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub use code::*;
#[cfg(feature = "channel")]
pub(super) use memchr::arch::aarch64::neon::memchr::One as ByteSearch;
pub use unwinder::Unwinder;

use super::{KernelEntry, Registers};

/// The kernel's name for the clock source that [`ticks`] reads.
pub const COUNTER_NAME: &str = "arch_sys_counter";
/// A call leaves its return address in `x30`.
pub const HAS_LINK_REGISTER: bool = true;
/// The system call that the C library's `poll` makes.
pub const POLL_CALL: &str = "ppoll";
/// This CPU gained `POSIX_CPU_TIMERS_TASK_WORK` late, so no version is taken to prove it.
pub const ALWAYS_DEFERS_TIMERS_FROM: Option<(u32, u32)> = None;

/// The counter, in ticks of 120 to 240 ns. It runs at 25 MHz on some machines and 1 GHz on others.
#[inline]
pub fn ticks() -> u64 {
    /// Every thread finds the same value, so no order is needed.
    static SHIFT: AtomicU32 = AtomicU32::new(u32::MAX);
    let (mut shift, count) = (SHIFT.load(Relaxed), read_counter());
    if shift == u32::MAX {
        shift = shift_for(read_frequency());
        SHIFT.store(shift, Relaxed);
    }
    count >> shift
}

fn shift_for(hertz: u64) -> u32 {
    (hertz >> 22).checked_ilog2().unwrap_or(0)
}

#[inline]
fn read_counter() -> u64 {
    let count;
    // SAFETY: Linux lets a program read this register, and no memory is touched.
    unsafe { asm!("mrs {}, cntvct_el0", out(reg) count, options(nostack, preserves_flags)) };
    count
}

#[cold]
fn read_frequency() -> u64 {
    let hertz;
    // SAFETY: as for the counter.
    unsafe { asm!("mrs {}, cntfrq_el0", out(reg) hertz, options(nomem, nostack, preserves_flags)) };
    hertz
}

/// The address in a word that may be a return address. Pointer authentication signs those in their
/// upper bits, and how many bits it takes depends on the kernel.
#[inline]
pub fn without_signature(mut word: u64) -> u64 {
    // SAFETY: `xpaclri` changes only this register, and does nothing on a CPU that lacks it.
    unsafe { asm!("hint #7", inout("lr") word, options(pure, nomem, nostack, preserves_flags)) };
    word
}

impl Registers {
    /// perf's numbers for `x9`, `x29`, `x30`, `sp` and `pc`.
    pub const PERF_MASK: u64 = 1 << 9 | 0b1111 << 29;

    pub fn from_perf(values: &[u64]) -> Option<Self> {
        let &[probe_end, fp, lr, sp, pc] = values else { return None };
        Some(Self { pc, sp, fp, lr, probe_end })
    }

    pub fn from_signal(context: &libc::ucontext_t) -> Self {
        let saved = &context.uc_mcontext;
        let [probe_end, fp, lr] = [9, 29, 30].map(|register| saved.regs[register]);
        Self { pc: saved.pc, sp: saved.sp, fp, lr, probe_end }
    }

    /// This CPU's unwinder follows a loop of stack probes itself.
    pub fn before_stack_probes(self, _read_code: impl FnOnce(u64) -> Option<[u8; 0]>) -> Self {
        self
    }
}

/// The values of the registers that a program may keep a pointer in.
pub type GeneralRegisters = [u64; 31];

pub fn general_registers(context: &libc::ucontext_t) -> GeneralRegisters {
    context.uc_mcontext.regs
}

/// What the thread was in the kernel for, if a signal came on its way back from a call or a fault.
/// No register tells a fault from an interrupt, so any load or store may have been one.
pub fn kernel_entry(
    context: &libc::ucontext_t,
    read_code: impl FnOnce(u64) -> Option<[u8; 8]>,
) -> Option<KernelEntry> {
    const SVC: u32 = 0xd400_0001;
    let both = u64::from_le_bytes(read_code(context.uc_mcontext.pc.checked_sub(4)?)?);
    let (last, next, registers) = (both as u32, (both >> 32) as u32, general_registers(context));
    if last == SVC {
        return Some(KernelEntry::Syscall { buffer: registers[1], length: registers[2] });
    }
    touches_memory(next).then_some(KernelEntry::Fault { registers })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tick_is_short_at_any_frequency_and_48_bits_of_them_span_months() {
        for hertz in [19_200_000, 25_000_000, 62_500_000, 121_875_000, 1_050_000_000] {
            let nanos = (1_000_000_000 << shift_for(hertz)) / hertz;
            assert!((119..240).contains(&nanos), "{nanos} ns at {hertz} Hz");
        }
        assert_eq!([0, 1_000_000].map(shift_for), [0, 0]);
    }
}

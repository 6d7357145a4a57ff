//! x86-64: its counter, its registers and the instructions that open and call a function.

/// The kernel's name for the clock source that [`counter`] reads.
pub const COUNTER_NAME: &str = "tsc";

#[inline]
pub fn counter() -> u64 {
    // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

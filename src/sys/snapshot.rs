//! A running thread's registers and stack, as perf and the CPU timer both deliver them.

use super::arch::Registers;
use super::clock::Stamp;

/// Bytes of stack in a snapshot. A perf record cannot pass 64 KiB.
pub const STACK_BYTES: usize = 60 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Snapshot<'a> {
    /// When it was taken, which says which dispatch it belongs to.
    pub at: Stamp,
    pub registers: Registers,
    /// From the stack pointer up.
    pub stack: &'a [u8],
}

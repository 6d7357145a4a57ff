//! A running thread's registers and stack, as perf and the CPU timer both deliver them.

use std::{fmt, io};

use super::arch::{KernelEntry, Registers};
use super::clock::Stamp;

/// Bytes of stack in a snapshot of perf's, whose records cannot pass 64 KiB.
pub const STACK_BYTES: usize = 60 << 10;
/// The longest copy of a stack. It is the usual size of a main thread's.
pub const MAX_STACK_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Snapshot<'a> {
    /// When it was taken, which says which dispatch it belongs to.
    pub at: Stamp,
    pub registers: Registers,
    /// From the stack pointer up.
    pub stack: &'a [u8],
    /// This is set if the thread was on its way out of the kernel.
    pub kernel_entry: Option<KernelEntry>,
    /// The values of its other registers, in no order. Only the CPU timer gives them.
    pub other_registers: &'a [u64],
}

/// Why a source gives no snapshots. Unlike an `io::Error` with a message, this is not allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unavailable {
    Because(&'static str),
    Errno(i32),
}

impl From<io::Error> for Unavailable {
    fn from(error: io::Error) -> Self {
        Self::Errno(error.raw_os_error().unwrap_or(libc::EINVAL))
    }
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Because(reason) => f.write_str(reason),
            Self::Errno(number) => io::Error::from_raw_os_error(number).fmt(f),
        }
    }
}

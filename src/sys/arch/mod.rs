//! All that is particular to one kind of CPU. Each kind is a directory with the same public names.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod tables;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
pub use tables::Tables;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

/// The registers that a walk of the stack starts from. Zero stands for one that is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    /// The frame pointer.
    pub fp: u64,
    /// The link register, on a CPU whose calls leave their return address in one.
    pub lr: u64,
    /// Where a loop of stack probes would stop.
    pub probe_end: u64,
}

/// What one step up the stack found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The caller's registers. Its `pc` is zero if that is in a link register which is not known.
    Caller(Registers),
    /// The frame has no caller.
    Root,
    /// The frame is found through the frame pointer, which is not known.
    NeedsFramePointer,
    Lost,
}

/// Why a thread entered the kernel, with what may point to the memory that it touched there.
#[derive(Clone, Copy, Debug)]
#[allow(clippy::large_enum_variant, reason = "a signal handler makes it, and cannot allocate")]
pub enum KernelEntry {
    /// The second and third arguments, which are these in most calls that move data.
    Syscall {
        buffer: u64,
        length: u64,
    },
    Fault {
        registers: GeneralRegisters,
    },
}

/// Where a frame's return address lies, from its frame pointer.
pub const RETURN_ADDRESS_OFFSET: u64 = 8;

/// Where a call or a jump goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(dead_code, reason = "not every CPU has them all")]
pub enum Call {
    To(u64),
    /// Through the pointer at this fixed address.
    Through(u64),
    Computed,
}

/// What an instruction does that bears on how its function returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(dead_code, reason = "each CPU has only some of these")]
pub enum Effect {
    None,
    /// Adds to the stack pointer.
    MoveSp(i64),
    /// Sets one pointer to the other plus an offset.
    SpFromFp(i64),
    FpFromSp(i64),
    /// Stores or loads those two registers at these offsets from the stack pointer, and then moves it.
    Save(Transfer),
    Restore(Transfer),
    /// Sets the stack pointer to the frame pointer, and pops the latter.
    Leave,
    Call(Call),
    Jump(Call),
    /// Goes either to this address or to the next instruction.
    Branch(u64),
    Return,
    /// Traps, so nothing follows it.
    Stop,
    /// Sets the stack pointer in a way that cannot be followed.
    LoseSp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transfer {
    pub fp_at: Option<i64>,
    pub lr_at: Option<i64>,
    pub move_sp: i64,
}

/// Finds the first LF with the vector instructions that every such CPU has, so that the search can
/// be inlined. The general one costs two calls.
#[cfg(feature = "channel")]
#[inline(always)]
pub fn find_line_feed(bytes: &[u8]) -> Option<usize> {
    ByteSearch::new(b'\n')?.find(bytes)
}

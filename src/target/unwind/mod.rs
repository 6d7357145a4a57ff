//! Finds the instructions on a stack, from registers and a copy of it. No frame pointers are needed.

mod code_map;
mod frame_pointer;
mod mappings;
mod module;
mod recursion;
mod stack_copy;

use std::hash::{Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use framehop::{FrameAddress, Unwinder as _};

pub use mappings::data_files_at;
pub use module::{Module, Tables};
pub use stack_copy::StackCopy;

use crate::sys::arch::{self, Registers};
use crate::target::Target;
use code_map::CodeMap;
use recursion::Folder;

/// A deeper stack has its recursion folded. If it is still too deep, it is cut and marked so.
const MAX_FRAMES: usize = 256;
/// A walk folds its frames each time that it has this many.
const FOLD_AT: usize = 4 * MAX_FRAMES;
/// How many frames are walked for one stack, which bounds the time that it takes.
const MAX_STEPS: usize = 1 << 18;
/// This stands for a frame pointer that is not known. No memory has this address.
const UNKNOWN: u64 = 0xa << 60;

/// An instruction, by its address in its module's file.
#[derive(Clone, Debug)]
pub struct CodeAddress {
    pub module: Arc<Module>,
    pub offset: u64,
}

impl CodeAddress {
    fn key(&self) -> (u64, u64) {
        (self.module.serial, self.offset)
    }
}

impl PartialEq for CodeAddress {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for CodeAddress {}

impl Hash for CodeAddress {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

/// A stack before it has names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RawStack {
    /// The innermost comes first.
    pub addresses: Vec<CodeAddress>,
    /// How many of them are the handler's. The rest called the loop.
    pub handler_depth: usize,
    pub truncated: bool,
}

/// Why a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum End {
    /// The tables say that this frame has no caller.
    Root,
    TooDeep,
    /// This frame is found through the frame pointer, which is not known.
    NeedsFramePointer {
        at: Position,
        function: u64,
    },
    Lost,
}

/// Where a walk stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Position {
    registers: Registers,
    /// Whether `pc` is a return address, which lies after the instruction meant.
    returning: bool,
}

/// Each frame, with its stack pointer.
type Frames = Vec<(CodeAddress, u64)>;

pub struct Unwinder {
    code: CodeMap,
    cache: arch::UnwindCache,
    /// Each walk reuses this, since a stalled handler may be contending for the allocator.
    frames: Frames,
    folder: Folder,
    steps_left: usize,
}

impl Unwinder {
    pub fn new(target: Arc<dyn Target>) -> Self {
        Self {
            code: CodeMap::new(target),
            cache: arch::UnwindCache::new(),
            frames: Frames::with_capacity(FOLD_AT),
            folder: Folder::default(),
            steps_left: 0,
        }
    }

    pub fn target(&self) -> &Arc<dyn Target> {
        &self.code.target
    }

    pub fn executable(&self) -> Option<Arc<Module>> {
        self.code.executable()
    }

    /// Frames whose stack pointer is above `floor` are not the handler's.
    pub fn unwind(
        &mut self,
        registers: Registers,
        stack: &mut StackCopy<'_>,
        floor: u64,
    ) -> RawStack {
        let mut frames = std::mem::take(&mut self.frames);
        let registers = registers.before_stack_probes(|at| self.code.target.read_array(at));
        self.steps_left = MAX_STEPS;
        let mut end = self.walk_all(registers, stack, &mut frames);
        if end == End::Lost && self.code.rescan() {
            end = self.walk_all(registers, stack, &mut frames);
        }
        if frames.len() > MAX_FRAMES {
            self.folder.fold(&mut frames, 0, MAX_FRAMES);
        }
        let truncated = end != End::Root || frames.len() > MAX_FRAMES;
        frames.truncate(MAX_FRAMES);
        // A switched stack may lie at any address, so being above the floor proves nothing. The
        // handler's frames end only where the walk crosses the floor.
        let crossing = frames.windows(2).position(|pair| pair[0].1 <= floor && floor < pair[1].1);
        let handler_depth = crossing.unwrap_or(frames.len());
        let addresses = frames.drain(..).map(|frame| frame.0).collect();
        self.frames = frames;
        RawStack { addresses, handler_depth, truncated }
    }

    fn walk_all(
        &mut self,
        registers: Registers,
        stack: &mut StackCopy<'_>,
        frames: &mut Frames,
    ) -> End {
        self.code.begin_walk();
        frames.clear();
        match self.walk(Position { registers, returning: false }, stack, frames) {
            End::NeedsFramePointer { at, function } => self.recover(at, function, stack, frames),
            end => end,
        }
    }

    fn walk(&mut self, mut at: Position, stack: &mut StackCopy<'_>, frames: &mut Frames) -> End {
        // The frames before this walk are left as they are, since the caller may go back to them.
        let (start, mut guessed, mut is_folded) = (frames.len(), false, false);
        let end = loop {
            if frames.len() - start == FOLD_AT {
                self.folder.fold(frames, start, MAX_FRAMES);
                is_folded = true;
                if frames.len() - start > MAX_FRAMES {
                    break End::TooDeep;
                }
            }
            let Some(steps_left) = self.steps_left.checked_sub(1) else { break End::TooDeep };
            self.steps_left = steps_left;
            let Registers { pc, sp, .. } = at.registers;
            let address = pc.wrapping_sub(at.returning.into());
            let located = self.code.locate(address);
            // Only the innermost frame may be in code that no module holds, such as a JIT's.
            if (located.is_none() && at.returning) || (guessed && self.call_before(pc).is_none()) {
                break End::Lost;
            }
            let function = located.as_ref().and_then(|located| located.function);
            let is_known = located.is_some();
            frames.extend(located.map(|it| {
                (CodeAddress { offset: address - it.module.bias, module: it.module }, sp)
            }));
            if !is_known && self.code.rescan() {
                continue;
            }
            if function.is_none() && at.returning {
                break End::Lost;
            }
            // framehop guesses the caller of an innermost frame that has no tables. The next step
            // checks that the guessed return address follows a call.
            guessed = function.is_none();
            match (self.step(at, stack), function) {
                (Step::Caller(caller), _) => at = Position { registers: caller, returning: true },
                (Step::Root, Some(_)) => break End::Root,
                (Step::NeedsFramePointer, Some(function)) => {
                    break End::NeedsFramePointer { at, function };
                }
                _ => break End::Lost,
            }
        };
        if is_folded {
            self.folder.fold(frames, start, MAX_FRAMES);
        }
        end
    }

    /// The call that `address` would be the return address of, if it follows one.
    fn call_before(&self, address: u64) -> Option<arch::Call> {
        let code = self.code.target.read_array(address.checked_sub(arch::CALL_LENGTH as u64)?)?;
        arch::call_before(code, address)
    }

    fn step(&mut self, at: Position, stack: &mut StackCopy<'_>) -> Step {
        let fp = if at.registers.fp == 0 { UNKNOWN } else { at.registers.fp };
        let mut registers = Registers { fp, ..at.registers }.for_unwinder();
        let address = match FrameAddress::from_return_address(at.registers.pc) {
            Some(address) if at.returning => address,
            _ => FrameAddress::from_instruction_pointer(at.registers.pc),
        };
        let mut last_read = None;
        let mut read = |address| stack.word(*last_read.insert(address)).ok_or(());
        // framehop does arithmetic on the stack's words, which may be garbage and make it panic.
        let step =
            || self.code.unwinder.unwind_frame(address, &mut registers, &mut self.cache, &mut read);
        match (catch_unwind(AssertUnwindSafe(step)), last_read) {
            (Ok(Ok(Some(_))), _) => Step::Caller(Registers::from_unwinder(&registers)),
            (Ok(Ok(None)), None) => Step::Root,
            (Ok(Err(_)), Some(UNKNOWN)) => Step::NeedsFramePointer,
            _ => Step::Lost,
        }
    }
}

enum Step {
    Caller(Registers),
    Root,
    NeedsFramePointer,
    Lost,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::ThisProcess;

    #[test]
    fn a_stack_of_noise_is_cut_short_and_marked() {
        let (mut unwinder, mut random) =
            (Unwinder::new(Arc::new(ThisProcess::default())), fastrand::Rng::with_seed(7));
        let code = [
            std::thread::sleep as *const (),
            Unwinder::new as *const (),
            libc::getpid as *const (),
        ];
        let start = 0x7000_0000;
        for _ in 0..300 {
            let mut word = || match random.u8(..4) {
                0 => code[random.usize(..code.len())].addr() as u64 + random.u64(..64),
                1 => start + random.u64(..256) * 8,
                2 => 0,
                _ => random.u64(..),
            };
            let bytes: Vec<u8> = (0..256).flat_map(|_| word().to_ne_bytes()).collect();
            let registers = Registers { pc: word(), sp: start, fp: word(), probe_end: word() };
            let stack = unwinder.unwind(registers, &mut StackCopy::fixed(start, &bytes), u64::MAX);
            assert!(stack.truncated && stack.addresses.len() <= MAX_FRAMES, "{stack:?}");
        }
    }
}

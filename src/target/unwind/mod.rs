//! Finds the instructions on a stack, from registers and a copy of it. No frame pointers are needed.

mod code_map;
mod epilogue;
mod frame_pointer;
mod link_register;
mod mappings;
mod module;
mod recursion;
mod stack_copy;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub use mappings::data_files_at;
pub use module::{Module, Tables};
pub use stack_copy::StackCopy;

use crate::sys::arch::{self, Call, Registers, Step};
use crate::target::Target;
use code_map::CodeMap;
use recursion::Folder;

/// A deeper stack has its recursion folded. If it is still too deep, it is cut and marked so.
const MAX_FRAMES: usize = 256;
/// A walk folds its frames each time that it has this many.
const FOLD_AT: usize = 4 * MAX_FRAMES;
/// How many frames are walked for one stack, which bounds the time that it takes.
const MAX_STEPS: usize = 1 << 18;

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
    NeedsFramePointer(Position),
    /// The return address of the innermost frame, at `leaf`, is in a register that is not known.
    NeedsLink {
        leaf: u64,
        caller: Registers,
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
    search: epilogue::Search,
    /// Each walk reuses this, since a stalled handler may be contending for the allocator.
    frames: Frames,
    folder: Folder,
    steps_left: usize,
}

impl Unwinder {
    pub fn new(target: Arc<dyn Target>) -> Self {
        Self {
            code: CodeMap::new(target),
            search: epilogue::Search::default(),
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
        self.walk_on(Position { registers, returning: false }, stack, frames)
    }

    /// Walks, and recovers a register that the walk needs and does not have.
    fn walk_on(&mut self, at: Position, stack: &mut StackCopy<'_>, frames: &mut Frames) -> End {
        match self.walk(at, stack, frames) {
            End::NeedsFramePointer(at) => self.recover_frame_pointer(at, stack, frames),
            End::NeedsLink { leaf, caller } => self.recover_link(leaf, caller, stack, frames),
            end => end,
        }
    }

    fn walk(&mut self, mut at: Position, stack: &mut StackCopy<'_>, frames: &mut Frames) -> End {
        // The frames before this walk are left as they are, since the caller may go back to them.
        let (start, mut is_folded, mut had_tables) = (frames.len(), false, at.returning);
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
            if located.is_none() && at.returning {
                break End::Lost;
            }
            let has_tables = located.as_ref().is_some_and(|located| located.function.is_some());
            let is_known = located.is_some();
            frames.extend(located.map(|it| {
                (CodeAddress { offset: address - it.module.bias, module: it.module }, sp)
            }));
            if !is_known && self.code.rescan() {
                continue;
            }
            had_tables |= has_tables;
            match self.step_from(at, has_tables, stack) {
                Step::Caller(caller) if caller.pc == 0 => {
                    break End::NeedsLink { leaf: pc, caller };
                }
                Step::Caller(caller) => at = Position { registers: caller, returning: true },
                // Every thread's stack has some code with tables, so this cannot be its root yet.
                Step::Root if had_tables => break End::Root,
                Step::NeedsFramePointer if is_known => break End::NeedsFramePointer(at),
                _ => break End::Lost,
            }
        };
        if is_folded {
            self.folder.fold(frames, start, MAX_FRAMES);
        }
        end
    }

    /// The call that `address` would be the return address of, if it follows one in a module.
    fn call_before(&mut self, address: u64) -> Option<Call> {
        let (mut code, start) =
            ([0; arch::CALL_LENGTH], address.checked_sub(arch::CALL_LENGTH as u64)?);
        self.code.locate(address - 1)?;
        (self.code.read(start, &mut code) == code.len())
            .then(|| arch::call_before(code, address))?
    }

    /// The function that a call or a jump leads to, past any stub of the linker's.
    fn callee(&self, call: Call) -> Option<u64> {
        let pointer = match call {
            Call::To(address) => {
                let mut code = [0; 12];
                self.code.read(address, &mut code);
                let Some(pointer) = arch::stub_pointer(&code, address) else {
                    return Some(address);
                };
                pointer
            }
            Call::Through(pointer) => pointer,
            Call::Computed => return None,
        };
        self.code.target.read_array(pointer).map(u64::from_ne_bytes)
    }

    fn step(&mut self, at: Position, stack: &mut StackCopy<'_>) -> Step {
        let located = self.code.locate(at.registers.pc.wrapping_sub(at.returning.into()));
        self.step_from(at, located.is_some_and(|located| located.function.is_some()), stack)
    }

    fn step_from(&mut self, at: Position, has_tables: bool, stack: &mut StackCopy<'_>) -> Step {
        let by_tables = |this: &mut Self, stack: &mut StackCopy<'_>| {
            this.code.unwinder.step(at.registers, at.returning, |address| stack.word(address))
        };
        if has_tables {
            return by_tables(self, stack);
        }
        // The kernel returns from a signal handler to code that made no call.
        if at.returning && self.call_before(at.registers.pc).is_none() {
            return Step::Lost;
        }
        match self.step_by_epilogue(at, stack) {
            // The caller of an innermost frame can still be guessed, and must then have made a call.
            Step::Lost | Step::Root if !at.returning => match by_tables(self, stack) {
                guess @ Step::Caller(it) if self.call_before(it.pc).is_some() => guess,
                _ => Step::Lost,
            },
            step => step,
        }
    }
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
            let registers =
                Registers { pc: word(), sp: start, fp: word(), lr: word(), probe_end: word() };
            let stack = unwinder.unwind(registers, &mut StackCopy::fixed(start, &bytes), u64::MAX);
            assert!(stack.truncated && stack.addresses.len() <= MAX_FRAMES, "{stack:?}");
        }
    }
}

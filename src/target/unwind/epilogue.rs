//! Finds the caller of code that has no unwind tables, such as all of musl.
//!
//! A search of the stack for a return address could find one that an earlier call left, and so give
//! a wrong line. This follows the function's instructions instead, from where it stands to where it
//! returns, and keeps track of the stack pointer on the way. Any path to a return will do.

use super::{Position, StackCopy, Unwinder};
use crate::sys::arch::{self, Call, Effect, Registers, Step, Transfer};

/// How many instructions are followed for one frame.
const MAX_INSTRUCTIONS: usize = 4096;
/// How much code is read at a time.
const WINDOW: usize = 512;
/// This stands for a link register that a call has overwritten.
const OVERWRITTEN: u64 = 1;
/// This stands for a stack pointer that could not be followed. It is below any real one.
const LOST_SP: u64 = 1 << 20;

/// One way through a function.
#[derive(Clone, Copy)]
struct Path {
    registers: Registers,
    /// Where it has stored the frame pointer and the link register, and their values. The stack
    /// itself does not have these yet.
    saved: [Option<(u64, u64)>; 2],
    /// The highest stack pointer at which it has made a call.
    called_at: Option<u64>,
}

/// The room that a search needs. It is kept only to save allocations.
#[derive(Default)]
pub struct Search {
    paths: Vec<Path>,
    /// The targets of the jumps that have been taken.
    visited: foldhash::HashSet<u64>,
}

impl Unwinder {
    /// Steps from a frame that has no tables. A function that cannot return is the root.
    pub(super) fn step_by_epilogue(&mut self, at: Position, stack: &mut StackCopy<'_>) -> Step {
        let mut search = std::mem::take(&mut self.search);
        let mut first = Path { registers: at.registers, saved: [None; 2], called_at: None };
        if at.returning {
            first.note_call();
        }
        search.paths.push(first);
        let (mut outcome, mut budget) = (Step::Root, MAX_INSTRUCTIONS);
        while let Some(path) = search.paths.pop() {
            match self.follow(path, &mut search, &mut budget, stack) {
                Step::Caller(caller) if caller.sp >= at.registers.sp => {
                    outcome = Step::Caller(caller);
                    break;
                }
                Step::Caller(_) | Step::Root => {}
                _ if outcome == Step::NeedsFramePointer => {}
                other => outcome = other,
            }
        }
        search.paths.clear();
        search.visited.clear();
        self.search = search;
        // This keeps the time of a whole walk bounded, whatever its frames are.
        self.steps_left = self.steps_left.saturating_sub((MAX_INSTRUCTIONS - budget) / 16);
        outcome
    }

    /// Follows one path, and leaves its branches in `search`. `Root` means that it does not return.
    fn follow(
        &mut self,
        mut path: Path,
        search: &mut Search,
        budget: &mut usize,
        stack: &mut StackCopy<'_>,
    ) -> Step {
        let (mut window, mut start, mut length) = ([0; WINDOW], 0, 0);
        while let Some(left) = budget.checked_sub(1) {
            *budget = left;
            let Registers { pc, sp, fp, .. } = path.registers;
            if pc < start || (pc - start) as usize + arch::MAX_INSTRUCTION_LENGTH > length {
                (start, length) = (pc, self.code.read(pc, &mut window));
            }
            let code = &window[(pc - start) as usize..length];
            let Some((size, effect)) = arch::decode(code, pc) else { break };
            path.registers.pc += size as u64;
            match effect {
                Effect::None => {}
                Effect::MoveSp(by) => path.registers.sp = sp.wrapping_add_signed(by),
                Effect::FpFromSp(offset) => path.registers.fp = sp.wrapping_add_signed(offset),
                Effect::SpFromFp(_) | Effect::Leave if fp == 0 => return Step::NeedsFramePointer,
                Effect::SpFromFp(offset) => path.registers.sp = fp.wrapping_add_signed(offset),
                Effect::Leave => {
                    path.registers.sp = fp;
                    path.restore(Transfer { fp_at: Some(0), lr_at: None, move_sp: 8 }, stack);
                }
                // Such a function restores its stack pointer from the frame pointer before it returns.
                Effect::LoseSp => path.registers.sp = LOST_SP,
                Effect::Save(transfer) => path.save(transfer),
                Effect::Restore(transfer) => path.restore(transfer, stack),
                Effect::Call(_) => path.note_call(),
                Effect::Branch(pc) if search.visited.insert(pc) => search
                    .paths
                    .push(Path { registers: Registers { pc, ..path.registers }, ..path }),
                Effect::Branch(_) => {}
                Effect::Jump(Call::To(pc)) if search.visited.insert(pc) => path.registers.pc = pc,
                Effect::Jump(Call::To(_)) | Effect::Stop => return Step::Root,
                // It may be a tail call, or a `switch`, whose frame is still there.
                Effect::Jump(_) => {
                    let step = self.leave(path, stack);
                    return if step == Step::Root { Step::Lost } else { step };
                }
                Effect::Return => return self.leave(path, stack),
            }
        }
        Step::Lost
    }

    /// The caller that a path returns to.
    fn leave(&mut self, path: Path, stack: &mut StackCopy<'_>) -> Step {
        let Registers { sp, fp, lr, .. } = path.registers;
        if sp < 2 * LOST_SP {
            return Step::Lost;
        }
        // A function has a frame while it makes a call, and takes it down before it returns. If not,
        // the call was one that never returns, and the path has run on into the next function.
        if path.called_at.is_some_and(|called_at| sp <= called_at) || lr == OVERWRITTEN {
            return Step::Root;
        }
        let (pc, sp) = match arch::HAS_LINK_REGISTER {
            true => (arch::without_signature(lr), sp),
            false => (stack.word(sp).unwrap_or(0), sp.wrapping_add(8)),
        };
        let is_unknown_link = arch::HAS_LINK_REGISTER && pc == 0 && path.called_at.is_none();
        match is_unknown_link || self.call_before(pc).is_some() {
            true => Step::Caller(Registers { pc, sp, fp, ..Registers::default() }),
            false => Step::Lost,
        }
    }
}

impl Path {
    fn note_call(&mut self) {
        self.called_at = self.called_at.max(Some(self.registers.sp));
        self.registers.lr = if arch::HAS_LINK_REGISTER { OVERWRITTEN } else { 0 };
    }

    fn save(&mut self, Transfer { fp_at, lr_at, move_sp }: Transfer) {
        let Registers { sp, fp, lr, .. } = self.registers;
        for (saved, (at, value)) in self.saved.iter_mut().zip([(fp_at, fp), (lr_at, lr)]) {
            *saved = saved.or(at.map(|at| (sp.wrapping_add_signed(at), value)));
        }
        self.registers.sp = sp.wrapping_add_signed(move_sp);
    }

    fn restore(&mut self, Transfer { fp_at, lr_at, move_sp }: Transfer, stack: &mut StackCopy<'_>) {
        let Registers { sp, fp, lr, .. } = &mut self.registers;
        for (saved, (at, register)) in self.saved.iter_mut().zip([(fp_at, fp), (lr_at, lr)]) {
            let Some(address) = at.map(|at| sp.wrapping_add_signed(at)) else { continue };
            let own = saved.take_if(|saved| saved.0 == address).map(|saved| saved.1);
            *register = own.or_else(|| stack.word(address)).unwrap_or(0);
        }
        *sp = sp.wrapping_add_signed(move_sp);
    }
}

//! Recovers the frame pointer of a blocked thread.
//!
//! `/proc` gives only the stack pointer and the program counter, and Rust's standard library finds
//! its frames through the frame pointer. The function's prologue says how far above the stack
//! pointer that lies, at least. Realigned and growing frames put it higher, so each candidate from
//! there up is accepted only with three things: a return address beside it, a call that could have led to this
//! function, and a walk that reaches the thread's root.

use super::{End, Frames, Position, StackCopy, Step, Unwinder};
use crate::sys::arch::{self, Call, Registers};

/// How far past the prologue's figure to look.
const SEARCH_BYTES: u64 = 128 << 10;
/// How many candidates are walked before giving up.
const MAX_TRIALS: usize = 64;

impl Unwinder {
    /// Continues a walk whose last frame, in `function`, needs the frame pointer.
    pub(super) fn recover(
        &mut self,
        at: Position,
        function: u64,
        stack: &mut StackCopy<'_>,
        frames: &mut Frames,
    ) -> End {
        let prologue = self.code.target.read_vec(function, arch::PROLOGUE_LENGTH);
        let least = at.registers.sp.saturating_add(arch::least_frame_size(&prologue));
        let (known, mut fallback) = (frames.len(), None);
        // Earlier, deeper calls leave chains that can reach the root too, so a call that is known
        // to lead here comes before one that merely might.
        for certain in [true, false] {
            let mut trials = 0;
            for fp in (least..least.saturating_add(SEARCH_BYTES)).step_by(8) {
                let Some(return_address) = stack.word(fp + arch::RETURN_ADDRESS_OFFSET) else {
                    break;
                };
                let call =
                    self.code.locate(return_address).and_then(|_| self.call_before(return_address));
                // A tail call or a linker's stub hides the callee, which only the prologue's own
                // figure outweighs.
                let is_likely = |call| match certain {
                    true => fp == least || self.callee(call) == Some(function),
                    false => fp != least && call == Call::Computed,
                };
                let candidate = Position { registers: Registers { fp, ..at.registers }, ..at };
                let Some(Step::Caller(registers)) =
                    call.filter(|&call| is_likely(call)).map(|_| self.step(candidate, stack))
                else {
                    continue;
                };
                match self.walk(Position { registers, returning: true }, stack, frames) {
                    end @ (End::Root | End::TooDeep) => return end,
                    // On a switched stack no walk reaches a root.
                    _ if fp == least => fallback = Some(frames.split_off(known)),
                    _ => frames.truncate(known),
                }
                trials += 1;
                if trials == MAX_TRIALS {
                    break;
                }
            }
        }
        frames.extend(fallback.into_iter().flatten());
        End::Lost
    }

    fn callee(&self, call: Call) -> Option<u64> {
        match call {
            Call::To(function) => Some(function),
            Call::Through(pointer) => self.code.target.read_array(pointer).map(u64::from_ne_bytes),
            Call::Computed => None,
        }
    }
}

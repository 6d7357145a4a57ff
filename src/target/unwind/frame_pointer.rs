//! Recovers the frame pointer of a blocked thread.
//!
//! `/proc` gives only the stack pointer and the program counter, but Rust's standard library finds
//! its frames through the frame pointer. The function's prologue gives the least distance between
//! the two pointers. Realigned and growing frames add to it, so the search goes up from there. A
//! candidate is accepted if it has a return address beside it, that address follows a call that
//! could have led to this function, and the walk from it reaches the thread's root.

use super::{End, Frames, Position, StackCopy, Step, Unwinder};
use crate::sys::arch::{self, Call, Registers};

/// How far the search goes beyond the frame size that the prologue gives.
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
        let mut prologue = [0; arch::PROLOGUE_LENGTH];
        let length = self.code.target.read_memory(function, &mut prologue);
        let least = at.registers.sp.saturating_add(arch::least_frame_size(&prologue[..length]));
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
                // A tail call or a linker's stub hides the callee. So the candidate that the
                // prologue points to is tried whatever its call's target is.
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
                    // No walk reaches a root on a switched stack, so this one is a fallback.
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

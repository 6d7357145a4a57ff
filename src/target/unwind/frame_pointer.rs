//! Recovers the frame pointer of a blocked thread.
//!
//! `/proc` gives only the stack pointer and the program counter, but Rust's standard library finds
//! its frames through the frame pointer. The function's prologue gives the least distance between
//! the two pointers. Realigned and growing frames add to it, so the search goes up from there. A
//! candidate is accepted if it has a return address beside it, that address follows a call that
//! could have led to this function, and the walk from it reaches the thread's root.

use super::{End, Frames, Position, StackCopy, Unwinder};
use crate::sys::arch::{self, Call, Registers, Step};

/// How far the search goes beyond the frame size that the prologue gives.
const SEARCH_BYTES: u64 = 128 << 10;
/// How many candidates are walked before giving up.
const MAX_TRIALS: usize = 64;
/// A function with no tables is taken to start at most this far before any of its instructions.
const MAX_FUNCTION_BYTES: u64 = 8 << 10;

impl Unwinder {
    /// Continues a walk whose last frame needs the frame pointer.
    pub(super) fn recover_frame_pointer(
        &mut self,
        at: Position,
        stack: &mut StackCopy<'_>,
        frames: &mut Frames,
    ) -> End {
        let Registers { pc, sp, .. } = at.registers;
        let function = self.code.locate(pc - u64::from(at.returning)).and_then(|it| it.function);
        let least = function.as_ref().map(|it| sp.saturating_add(self.least_frame_size(it.start)));
        let starts =
            function.map_or(pc.saturating_sub(MAX_FUNCTION_BYTES)..=pc, |it| it.start..=it.start);
        let lowest = least.unwrap_or(sp);
        let (known, mut fallback) = (frames.len(), None);
        // Earlier, deeper calls leave chains that can reach the root too, so a call that is known
        // to lead here comes before one that merely might.
        for certain in [true, false] {
            let mut trials = 0;
            for fp in (lowest..lowest.saturating_add(SEARCH_BYTES)).step_by(8) {
                let Some(return_address) = stack.word(fp + arch::RETURN_ADDRESS_OFFSET) else {
                    break;
                };
                let call = self.call_before(arch::without_signature(return_address));
                // A tail call or a linker's stub hides the callee. So the candidate that the
                // prologue points to is tried whatever its call's target is.
                let is_likely = |call| match certain {
                    true => {
                        Some(fp) == least
                            || self.callee(call).is_some_and(|it| starts.contains(&it))
                    }
                    false => Some(fp) != least && call == Call::Computed,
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
                    _ if Some(fp) == least => fallback = Some(frames.split_off(known)),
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

    /// The least distance from the stack pointer up to the frame pointer, in the function's body.
    pub(super) fn least_frame_size(&self, function: u64) -> u64 {
        let mut prologue = [0; arch::PROLOGUE_LENGTH];
        let length = self.code.read(function, &mut prologue);
        arch::least_frame_size(&prologue[..length])
    }
}

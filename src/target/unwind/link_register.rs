//! Recovers the link register of a blocked thread, on a CPU that has one.
//!
//! `/proc` does not give it, and a function that calls nothing, such as `syscall`, has its return
//! address nowhere else. So the caller is guessed, and each guess is put to the test. The function
//! must call this one, its frame must end exactly where the stack has a return address, and the walk
//! from there must reach the thread's root.
//!
//! Guesses come from two places. A return address above the stack pointer follows a call of the
//! function. One below it was left by an earlier call that the function made.

use std::ops::Range;

use super::{End, Frames, Position, StackCopy, Unwinder};
use crate::sys::arch::{self, Call, Effect, Registers, Step};

/// How far above the stack pointer, and how far below it, return addresses are looked for.
const BYTES_ABOVE: u64 = 256 << 10;
const BYTES_BELOW: usize = 1024;
/// How many return addresses above the stack pointer are tried.
const MAX_TRIALS: usize = 96;
/// How much of a function is searched for its calls.
const MAX_CODE: u64 = 256 << 10;
/// A function with no tables is taken to be this long, and one that ends in a jump at most this long.
const SHORT_FUNCTION: u64 = 512;

/// What a guess must have to be believed. A function that ran earlier may have left a frame that fits.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Proof {
    /// It calls the innermost function, and its frame has the size that its prologue gives.
    Full,
    /// It makes that call, and its frame is larger, as a realigned one is.
    Call { fp: u64 },
    /// Its frame has that size, and it calls through a pointer.
    Frame,
}

impl Unwinder {
    /// Continues a walk from the function at `leaf`, whose caller has all of `caller` but its `pc`.
    pub(super) fn recover_link(
        &mut self,
        leaf: u64,
        caller: Registers,
        stack: &mut StackCopy<'_>,
        frames: &mut Frames,
    ) -> End {
        let leaf = self
            .code
            .locate(leaf)
            .and_then(|it| it.function)
            .map_or(leaf.saturating_sub(SHORT_FUNCTION)..leaf, |function| {
                function.start..function.start + 1
            });
        let mut attempt = |this: &mut Self, stack: &mut StackCopy<'_>, function, proof| {
            this.try_caller(&leaf, function, proof, caller, stack, frames)
        };
        let (mut called, mut trials) = (Vec::new(), 0);
        for fp in (caller.sp..caller.sp.saturating_add(BYTES_ABOVE)).step_by(8) {
            let Some(word) = stack.word(fp + arch::RETURN_ADDRESS_OFFSET) else { break };
            let Some(call) = self.call_before(arch::without_signature(word)) else { continue };
            for function in self.functions_entered(call) {
                if let Some(end) = attempt(self, stack, function, Proof::Full) {
                    return end;
                }
                called.push((function, fp));
            }
            trials += 1;
            if trials == MAX_TRIALS {
                break;
            }
        }
        let below = caller.sp.saturating_sub(BYTES_BELOW as u64);
        let below = self.code.target.read_vec(below, BYTES_BELOW);
        let earlier = below.as_chunks().0.iter().rev().filter_map(|&word| {
            let address = arch::without_signature(u64::from_ne_bytes(word));
            Some((self.code.locate(address)?.function?.start, Proof::Full))
        });
        let mut guesses = Vec::from_iter(earlier);
        guesses.extend(called.iter().map(|&(function, fp)| (function, Proof::Call { fp })));
        guesses.extend(called.iter().map(|&(function, _)| (function, Proof::Frame)));
        let mut ends = guesses.into_iter().map(|(it, proof)| attempt(self, stack, it, proof));
        ends.find_map(|end| end).unwrap_or(End::Lost)
    }

    /// Walks on as if `function` were the caller. If that does not hold, `frames` stay as they were.
    fn try_caller(
        &mut self,
        leaf: &Range<u64>,
        function: u64,
        proof: Proof,
        Registers { sp, .. }: Registers,
        stack: &mut StackCopy<'_>,
        frames: &mut Frames,
    ) -> Option<End> {
        let least = sp.saturating_add(self.least_frame_size(function));
        let fp = if let Proof::Call { fp } = proof { fp } else { least };
        // This is cheap, and rules out most guesses before their code is searched.
        let above =
            arch::without_signature(stack.word(fp.checked_add(arch::RETURN_ADDRESS_OFFSET)?)?);
        let call = self.call_before(above).filter(|_| fp >= least)?;
        (call == Call::Computed || self.functions_entered(call).contains(&function))
            .then_some(())?;
        let mut calls = self.branches(function, MAX_CODE);
        calls.retain(|&(_, effect)| match (effect, proof) {
            (Effect::Call(call), Proof::Frame) => call == Call::Computed,
            (Effect::Call(call), _) => {
                self.functions_entered(call).iter().any(|it| leaf.contains(it))
            }
            _ => false,
        });
        let registers = Registers { pc: calls.first()?.0, sp, fp, ..Registers::default() };
        let at = Position { registers, returning: true };
        // A frame that the tables find through the frame pointer fits at any size. Only one that is
        // realigned may be larger than its prologue says.
        let is_plain = |it: &(u64, Effect)| it.1 != Effect::LoseSp;
        if fp != least && self.branches(function, SHORT_FUNCTION).iter().all(is_plain) {
            return None;
        }
        let Step::Caller(Registers { pc, .. }) = self.step(at, stack) else { return None };
        let known = Some(frames.len()).filter(|_| pc == above)?;
        let end = self.walk_on(at, stack, frames);
        if !matches!(end, End::Root | End::TooDeep) {
            frames.truncate(known);
            return None;
        }
        // Nothing says which of several calls it was, so the frame stands at the function's start.
        if calls.len() > 1 {
            frames[known].0.offset -= registers.pc - 1 - function;
        }
        Some(end)
    }

    /// The function that a call goes to, and those that it may hand over to with a jump.
    fn functions_entered(&mut self, call: Call) -> Vec<u64> {
        let mut functions = Vec::from_iter(self.callee(call));
        for index in 0..3 {
            let Some(&function) = functions.get(index) else { break };
            let extent = self.extent(function);
            for (_, effect) in self.branches(function, SHORT_FUNCTION) {
                let Effect::Jump(jump) = effect else { continue };
                let target = self.callee(jump).filter(|it| !extent.contains(it));
                functions.extend(target.filter(|it| !functions.contains(it)));
            }
        }
        functions
    }

    fn extent(&mut self, function: u64) -> Range<u64> {
        let known = self.code.locate(function).and_then(|it| it.function);
        known.unwrap_or(function..function.saturating_add(SHORT_FUNCTION))
    }

    /// The calls, jumps and realignments in a function's first bytes, each with the address after it.
    fn branches(&mut self, function: u64, limit: u64) -> Vec<(u64, Effect)> {
        let length = (self.extent(function).end - function).min(limit);
        let (mut code, mut at, mut found) = (vec![0; length as usize], 0, Vec::new());
        let length = self.code.read(function, &mut code);
        while let Some((size, effect)) = arch::decode(&code[at..length], function + at as u64) {
            at += size;
            if matches!(effect, Effect::Call(_) | Effect::Jump(_) | Effect::LoseSp) {
                found.push((function + at as u64, effect));
            }
        }
        found
    }
}

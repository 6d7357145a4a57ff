//! Chooses the stacks that a record keeps.

use std::sync::Arc;

use super::blame::culprit;
use crate::record::{Frame, Stack};

/// How many stacks a record keeps whole. Lighter ones are cut back to their own code and merged.
const WHOLE_STACKS: usize = 8;
pub const MAX_STACKS: usize = 16;

/// The stacks worth keeping in a record, heaviest first.
pub fn shortlist(stacks: &[Stack]) -> Vec<Stack> {
    let mut whole = merged(stacks.iter().filter(|stack| !stack.frames.is_empty()).cloned());
    let lighter = whole.split_off(whole.len().min(WHOLE_STACKS)).into_iter().map(|mut stack| {
        let inner = culprit(&stack).unwrap_or(0);
        stack.frames = stack.frames.split_off(inner);
        Stack { handler_frames: stack.handler_frames - inner, ..stack }
    });
    let mut kept = merged(whole.into_iter().chain(lighter));
    kept.truncate(MAX_STACKS);
    kept.shrink_to_fit();
    kept
}

/// Adds up the stacks that read the same, and sorts them.
fn merged(stacks: impl Iterator<Item = Stack>) -> Vec<Stack> {
    let reads_same = |(a, b): (&Arc<Frame>, &Arc<Frame>)| {
        (a.line, &a.function, &a.file) == (b.line, &b.function, &b.file)
            && (a.function.is_some() || a.offset == b.offset)
    };
    let mut kept = Vec::<Stack>::new();
    for stack in stacks {
        let is_same = |other: &&mut Stack| {
            (other.cause, other.frames.len()) == (stack.cause, stack.frames.len())
                && other.frames.iter().zip(&stack.frames).all(reads_same)
        };
        match kept.iter_mut().find(is_same) {
            Some(same) => same.seconds += stack.seconds,
            None => kept.push(stack),
        }
    }
    kept.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    kept
}

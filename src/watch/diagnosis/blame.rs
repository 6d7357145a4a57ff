//! Says which frames of one stack may be blamed.

use std::ops::Range;

use super::calls::is_known;
use crate::record::{Cause, Frame, FrameKind, Gap, Stack};
use crate::watch::symbols::{OwnCode, crate_of};

/// The crates that run a loop. Time in them alone is nobody's line.
const RUNTIME_CRATES: [&str; 3] = ["tokio", "mio", "loopwatch"];
/// The crates that only implement locks and tables, and so are blamed no more than std is.
const PRIMITIVE_CRATES: [&str; 4] = ["parking_lot", "parking_lot_core", "lock_api", "hashbrown"];
/// The functions through which Rust calls the global allocator.
const ALLOCATOR_ENTRIES: [&str; 4] =
    ["__rust_alloc", "__rust_alloc_zeroed", "__rust_dealloc", "__rust_realloc"];

/// What one stack points to.
#[derive(Debug, PartialEq, Eq)]
pub enum Blame {
    /// The indices of the frames that may be blamed, innermost first. There is at least one.
    Frames(Vec<usize>),
    /// The runtime of this name was busy with its own work, or waited for a lock of its own.
    Runtime(&'static str),
    /// It was cut short before any frame that may be blamed.
    Cut,
    /// It holds crates that may or may not be the application's, and none that surely is.
    Unsure,
    /// It is whole, and holds nothing that may be blamed.
    Nobody,
}

/// The application's own frames or, if a library's own task is at fault, that library's.
pub fn blame(stack: &Stack) -> Blame {
    let frames = &stack.frames;
    if stack.cause == Cause::Lock
        && let Some(runtime) = owner_of_mutex(stack)
    {
        return Blame::Runtime(runtime);
    }
    let handler = in_handler(stack);
    let mut own: Vec<_> = handler.clone().filter(|&index| frames[index].own).collect();
    // The destructor of a task has no caller in the application, so it stands for one.
    let outside = own.last().map_or(0, |index| index + 1)..handler.end;
    if own.iter().all(|&index| frames[index].kind != FrameKind::Async) {
        own.extend(outside.into_iter().find(|&index| frames[index].kind == FrameKind::FutureDrop));
    }
    if !own.is_empty() {
        return Blame::Frames(without_callbacks(stack, own));
    }
    if !is_whole(stack) {
        return Blame::Cut;
    }
    let libraries: Vec<_> = handler.clone().filter(|&it| is_library(&frames[it])).collect();
    match handler.into_iter().find_map(|index| runtime_of(&frames[index])) {
        _ if libraries.iter().any(|&index| frames[index].gap == Gap::Owner) => Blame::Unsure,
        _ if !libraries.is_empty() => Blame::Frames(libraries),
        Some(runtime) => Blame::Runtime(runtime),
        None => Blame::Nobody,
    }
}

/// The innermost frame that may be blamed. The frames inside it are what it called.
pub fn culprit(stack: &Stack) -> Option<usize> {
    if let Blame::Frames(indices) = blame(stack) { indices.first().copied() } else { None }
}

/// Whether the stack reaches the code that called the handler.
pub fn is_whole(stack: &Stack) -> bool {
    !stack.truncated || stack.handler_frames < stack.frames.len()
}

/// Whether the frame is of a crate other than std, the runtime and their building blocks.
pub fn is_library(frame: &Frame) -> bool {
    let is_third_party = frame.function.as_deref().is_some_and(OwnCode::is_third_party);
    let is_listed = |name: &&str| is_in(frame, name);
    is_third_party && !frame.own && !RUNTIME_CRATES.iter().chain(&PRIMITIVE_CRATES).any(is_listed)
}

/// The handler's frames, less a global allocator's. That is own code, and is never at fault.
fn in_handler(stack: &Stack) -> Range<usize> {
    let end = stack.handler_frames.min(stack.frames.len());
    let is_allocator = |&index: &usize| {
        let name = stack.frames[index].function.as_deref().unwrap_or_default();
        ALLOCATOR_ENTRIES.iter().any(|entry| name.ends_with(entry))
    };
    (0..end).rfind(is_allocator).map_or(0, |index| index + 1)..end
}

/// Leaves out the inner frames that are only part of a call which an outer one makes.
fn without_callbacks(stack: &Stack, mut own: Vec<usize>) -> Vec<usize> {
    let frames = &stack.frames;
    // A known library, such as a parser, calls derived code back. The fix goes where it is called.
    let is_anchor = |&&index: &&usize| frames[index].kind != FrameKind::Plain;
    let anchor = own.iter().find(is_anchor).or(own.last()).copied().unwrap_or_default();
    let mut callers = own[0]..anchor;
    if stack.cause == Cause::Cpu
        && let Some(known) = callers.rfind(|&index| is_known(&frames[index]))
    {
        own.retain(|&index| index > known);
    }
    // A closure on the same line as the call that runs it is the same site.
    let place = |index: usize| (&frames[index].file, frames[index].line);
    let is_same_line = |pair: &&[usize]| {
        let inner = &frames[pair[0]];
        inner.line.is_some() && inner.kind == FrameKind::Plain && place(pair[0]) == place(pair[1])
    };
    own.split_off(own.windows(2).take_while(is_same_line).count())
}

/// The runtime whose own mutex the thread waits for. No line of the application can hold one.
fn owner_of_mutex(stack: &Stack) -> Option<&'static str> {
    let is_caller = |frame: &Frame| frame.own || is_library(frame) || runtime_of(frame).is_some();
    let caller = stack.frames.iter().position(|frame| is_caller(frame))?;
    let mentions = |word: &str| {
        let texts = stack.frames[..caller].iter().flat_map(|it| [&it.function, &it.file]);
        texts.flatten().any(|text| text.contains(word))
    };
    // `block_on` and its like wait on a condition variable, and are the caller's doing.
    let is_mutex = mentions("mutex") && !mentions("condvar");
    runtime_of(&stack.frames[caller]).filter(|_| is_mutex)
}

fn runtime_of(frame: &Frame) -> Option<&'static str> {
    RUNTIME_CRATES.into_iter().find(|name| !frame.own && is_in(frame, name))
}

/// An inlined frame may have only its file to tell its crate by.
fn is_in(frame: &Frame, crate_name: &str) -> bool {
    let by_path = frame.function.as_deref().and_then(crate_of);
    let by_file = frame.file.as_deref().and_then(|file| file.split('/').next()?.rsplit_once('-'));
    by_path == Some(crate_name) || by_file.is_some_and(|(package, _)| package == crate_name)
}

//! Reduces a stripped executable's stack to the few frames that its site and id may come from.
//!
//! The application, its libraries and the runtime are all in that one file, with no names. What
//! stays the same wherever a sample falls is the async function around the work, and for a wait
//! also the call that blocked. Those frames then stand for the application's own.

use std::sync::Arc;

use crate::record::{Author, Frame, FrameKind, Gap, Outline, Stack};

type Outlined<'a> = (&'a Frame, Outline);

/// Whether these stacks are of a stripped executable, and hold no named code to blame.
pub fn applies_to(stacks: &[&Stack]) -> bool {
    let frames = || stacks.iter().flat_map(|stack| &stack.frames);
    frames().any(|frame| matches!(frame.gap, Gap::Symbol(_))) && !frames().any(|frame| frame.own)
}

/// `handler` is the stall's. It tells bugs apart where no function is known to be the application's.
pub fn reduce(stack: &Stack, is_work: bool, handler: Option<&str>) -> Stack {
    let frames = stack.frames.iter().take(stack.handler_frames);
    let frames = Vec::from_iter(frames.filter_map(|frame| match frame.gap {
        Gap::Symbol(outline) => Some((&**frame, outline)),
        _ => None,
    }));
    let mut anchors = async_functions(&frames);
    if anchors.is_empty() && super::is_whole(stack) {
        anchors.extend(frames.len().checked_sub(1));
    }
    let Some(&anchor) = anchors.first() else { return stack.clone() };
    let salt = |outline: Outline| handler.filter(|_| outline.author != Author::Own);
    let mut kept = Vec::new();
    if !is_work {
        let caller = frames[..anchor].iter().position(|it| it.1.author == Author::Own);
        let caller = caller.unwrap_or(anchor);
        let (frame, outline) = frames[caller];
        let key = format!("{} {:?}", blocking_call(&frames[..=caller]), salt(outline));
        kept.push(stand_in(frame, frame.offset, FrameKind::Plain, &key));
    }
    kept.extend(anchors.into_iter().map(|index| {
        let (frame, outline) = frames[index];
        let key = format!("function {} {:?}", outline.start, salt(outline));
        stand_in(frame, outline.start, FrameKind::Async, &key)
    }));
    Stack { handler_frames: kept.len(), frames: kept, truncated: false, ..*stack }
}

/// The application's async functions in the innermost future, innermost first, or else that
/// future's outermost function. A future begins where it is polled through a pointer, as a task is,
/// and as a router's handlers are.
fn async_functions(frames: &[Outlined<'_>]) -> Vec<usize> {
    let Some(first) = frames.iter().position(|it| it.1.is_async) else { return Vec::new() };
    let outside = (first + 1..frames.len()).find(|&index| frames[index].1.calls_pointer);
    let all = (first..outside.unwrap_or(frames.len())).filter(|&index| frames[index].1.is_async);
    let own = Vec::from_iter(all.clone().filter(|&index| frames[index].1.author == Author::Own));
    if own.is_empty() { all.rev().take(1).collect() } else { own }
}

/// Describes the call that the last of `frames` makes. A function with no panics may be the
/// application's too, so the calls in those count. Where a library waits does not.
fn blocking_call(frames: &[Outlined<'_>]) -> String {
    let mut calls = Vec::new();
    for (frame, outline) in frames.iter().rev() {
        if outline.author == Author::Library && !calls.is_empty() {
            return format!("calls {calls:?} to {}", outline.start);
        }
        calls.push(frame.offset);
    }
    format!("calls {calls:?}")
}

fn stand_in(frame: &Frame, offset: u64, kind: FrameKind, key: &str) -> Arc<Frame> {
    let (frame, id) = (Frame { offset, ..frame.clone() }, crc32fast::hash(key.as_bytes()));
    let function = Some(frame.name().into());
    Arc::new(Frame { function, own: true, function_id: id, line_id: id, kind, ..frame })
}

#[cfg(test)]
mod tests {
    use super::super::*;
    use super::*;

    /// Each frame is its function's number, a colon and its offset in that function, innermost
    /// first. Letters before it say that it is `o`wn code, a `l`ibrary's, `a`sync, or calls a `p`ointer.
    fn id(cause: Cause, handler: &str, frames: &str) -> String {
        let frame = |text: &str| {
            let (start, within) = text.trim_start_matches(char::is_alphabetic).split_once(':')?;
            let start = start.parse::<u64>().ok()? << 8;
            let author = match text.as_bytes()[0] {
                b'o' => Author::Own,
                b'l' => Author::Library,
                _ => Author::Unknown,
            };
            let (is_async, calls_pointer) = (text.contains('a'), text.contains('p'));
            let gap = Gap::Symbol(Outline { start, author, is_async, calls_pointer });
            let offset = start + within.parse::<u64>().ok()?;
            Some(Arc::new(Frame { offset, gap, ..Frame::default() }))
        };
        let frames = Vec::from_iter(frames.split(' ').map(|text| frame(text).unwrap()));
        let (seconds, handler_frames) = (1.0, frames.len());
        let stack = Stack { seconds, cause, handler_frames, frames, truncated: false };
        let mut stall = Stall { cause, handler: Some(handler.into()), ..Stall::default() };
        explain(&mut stall, &[stack], "", &mut SiteHistory::default());
        assert_eq!(stall.note.as_deref(), Some(NO_SYMBOLS));
        stall.site.unwrap().id
    }

    #[test]
    fn computing_has_the_id_of_its_async_function_wherever_the_sample_fell() {
        let id = |frames| id(Cause::Cpu, "", &format!("{frames} la8:1 lp9:1"));
        for sample in ["oa1:2", "o2:1 oa1:1", "l3:1 lp4:1 o2:2 oa1:3", "la5:1 oa1:4"] {
            assert_eq!(id(sample), id("oa1:1"), "{sample}");
        }
        assert_ne!(id("o2:1 oa1:1"), id("o2:1 oa6:1"));
    }

    #[test]
    fn handlers_behind_one_middleware_differ_even_if_they_were_inlined_into_a_router() {
        let id = |frames| id(Cause::Cpu, "", &format!("{frames} lp7:1 oa8:1 lp9:1"));
        assert_ne!(id("la1:1"), id("la2:1"));
        assert_eq!(id("la1:1"), id("3:1 la4:1 la1:2"));
    }

    #[test]
    fn a_wait_has_the_id_of_its_call_whoever_makes_it_and_wherever_the_library_waits() {
        let id = |frames| id(Cause::Sleep, "", frames);
        assert_eq!(id("l3:1 o2:1 oa1:1"), id("4:1 l3:2 o2:1 oa5:1"));
        assert_ne!(id("l3:1 oa1:1"), id("l3:1 oa1:2"));
        assert_ne!(id("l3:1 2:1 oa1:1"), id("l3:1 2:2 oa1:1"));
    }

    #[test]
    fn with_no_async_function_the_handlers_name_tells_bugs_apart() {
        assert_eq!(id(Cause::Cpu, "a", "o1:1 l9:1"), id(Cause::Cpu, "a", "2:1 l9:1"));
        assert_ne!(id(Cause::Cpu, "a", "o1:1 l9:1"), id(Cause::Cpu, "b", "o1:1 l9:1"));
    }
}

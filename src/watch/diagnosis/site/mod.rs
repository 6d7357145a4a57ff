//! Finds a stall's site, which is where its fix goes, and gives the site its id.
//!
//! A site's line is a judgement over samples, and a short stall has few. Its id must not depend on
//! them, so the id is what any one sample would give: the line of a call that blocked, or else the
//! async function around the work.

mod stripped;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::advice::{advise, called};
use super::blame::{Blame, blame, culprit, is_library, is_whole};
use super::narrowing::{CallPath, Narrowest, SiteHistory, keep_heaviest_root};
use super::relabel::correct_cause;
use super::shortlist::{MAX_STACKS, shortlist};
use crate::record::{Cause, Frame, FrameKind, Gap, Line, MAX_STRETCH, Site, Stack, Stall};

const NO_LINES: &str =
    "for files and lines, build with `debug = \"limited\"` under [profile.release]";
const NOT_OWN: &str = "this is a library's line, since the stack holds none of the application's own code; LOOPWATCH_OWN_CODE says which that is";
const NO_SYMBOLS: &str = "the binary has no symbols. For lines, build with `debug = \"limited\"` and no `strip`, and ship a stripped copy: `loopwatch symbolize REPORT --binary FILE` then resolves a report saved from /api/stalls";
const NO_SPLIT_PART: &str = "the debug information is split, and its other part was not found: for lines, keep the .dwp file, or the .dwo files, beside the binary";
const NOT_INFLATED: &str = "the debug information is compressed and could not be inflated, as an earlier warning says: for lines, run `loopwatch symbolize REPORT --binary FILE`";
const UNSURE: &str = "this build's paths do not tell the application's crates from its dependencies, so only the executable's crate is blamed: list the others in LOOPWATCH_OWN_CODE";
const CUT_SHORT: &str = "the stack was cut short before the application's own code";
const NO_OWN_CODE: &str = "the stack holds none of the application's own code";

/// Why a stall has no site.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum NoSite {
    Unsampled,
    Cut,
    Unsure,
    Nobody,
    Runtime(&'static str),
}

/// Calls `add_names` to name a saved stall's frames, and then finds its site again. If most samples
/// missed the stall, it keeps its note that says why, and gets no site.
pub fn explain_again(
    stall: &mut Stall,
    add_names: impl FnOnce(&mut Stall),
    history: &mut SiteHistory,
) {
    // A record leaves out the stacks with no frames, so their time is what the others lack.
    let sampled: f64 = stall.stacks.iter().map(|stack| stack.seconds).sum();
    let whole = stall.time.cpu + stall.time.blocked;
    // A full record has also left out its lightest stacks, which were sampled.
    let is_cut = stall.stacks.len() == MAX_STACKS && sampled * MAX_STRETCH >= whole;
    let was_missed = stall.site.is_none() && !is_cut && sampled < whole / 2.0;
    add_names(stall);
    if !was_missed {
        // A service that had names took its cause and advice from more samples than it saved.
        let had_site = stall.site.as_ref().is_some_and(|site| !site.is_address());
        let live_id = stall.site.take().map(|site| site.live_id.unwrap_or(site.id));
        if !had_site {
            correct_cause(stall);
        }
        let stacks = stall.stacks.clone();
        let particular = explain(stall, &stacks, "most samples missed it", history);
        if let Some(site) = &mut stall.site {
            site.live_id = live_id.filter(|id| *id != site.id);
        }
        if !had_site && stall.site.is_some() {
            advise(stall, &stacks, particular);
        }
    }
}

/// Sets the stall's site, lines, note and stacks. A stack with no frames is time that no sample saw.
///
/// Returns the advice, if where the time went calls for advice of its own.
pub fn explain(
    stall: &mut Stall,
    stacks: &[Stack],
    why_no_stack: &str,
    history: &mut SiteHistory,
) -> Option<String> {
    (stall.stacks, stall.site, stall.note) = (shortlist(stacks), None, None);
    stall.lines.clear();
    if !stall.cause.blames_code() {
        return None;
    }
    let is_work = is_work(stall);
    // Computing and file I/O alternate in one piece of work. A wait is judged by its own kind alone.
    let is_evidence = |stack: &&Stack| {
        stack.cause == stall.cause
            || (is_work && matches!(stack.cause, Cause::Cpu | Cause::File | Cause::Memory))
    };
    let mut evidence: Vec<_> = stacks.iter().filter(is_evidence).collect();
    let reduced: Vec<_>;
    let is_stripped = stripped::applies_to(&evidence);
    if is_stripped {
        let reduce = |stack| stripped::reduce(stack, is_work, stall.handler.as_deref());
        reduced = evidence.into_iter().map(reduce).collect();
        evidence = reduced.iter().collect();
    }
    let mut paths = match call_paths(&evidence, is_work && !stall.suspected) {
        Ok(paths) => paths,
        Err(why) => return explain_absence(stall, why, stacks, why_no_stack),
    };
    keep_heaviest_root(&mut paths);
    let narrowest = history.narrow(&paths, is_work, !stall.ongoing)?;
    let frame = narrowest.frame;
    stall.site = Some(site(&narrowest, is_work));
    stall.lines = lines_under(frame, stacks);
    stall.note = match frame.kind {
        FrameKind::FutureDrop => None,
        _ if is_stripped => Some(NO_SYMBOLS.to_owned()),
        _ if frame.file.is_none() => Some(why_unread(stacks).unwrap_or(NO_LINES).to_owned()),
        _ if evidence.iter().any(|stack| calls_doubtful_code(stack)) => Some(UNSURE.to_owned()),
        _ => (!frame.own).then(|| NOT_OWN.to_owned()),
    };
    (frame.kind == FrameKind::FutureDrop).then(|| {
        let name = frame.name();
        format!("{name} frees all that it owns: keep large values outside the task, and drop them with spawn_blocking")
    })
}

/// Whether the thread was working, and not held in a call that blocks. File I/O and page faults are
/// work, since the cache decides whether they wait at all. A file's lock always waits.
fn is_work(stall: &Stall) -> bool {
    let always_waits = |call: &str| ["flock", "fcntl"].contains(&call);
    matches!(stall.cause, Cause::Cpu | Cause::File | Cause::Memory)
        && !stall.syscall.as_deref().is_some_and(always_waits)
}

/// The paths that may be blamed, or why most of the time has none. Each path ends at its innermost
/// async function, unless the stall `is_one_poll`, in which that function's callers may hold the loop.
fn call_paths<'a>(stacks: &[&'a Stack], is_one_poll: bool) -> Result<Vec<CallPath<'a>>, NoSite> {
    let (mut whole, mut cut, mut unblamed) = (Vec::new(), Vec::new(), BTreeMap::new());
    for &stack in stacks {
        let why = match blame(stack) {
            _ if stack.frames.is_empty() => NoSite::Unsampled,
            Blame::Runtime(name) => NoSite::Runtime(name),
            Blame::Cut => NoSite::Cut,
            Blame::Unsure => NoSite::Unsure,
            Blame::Nobody => NoSite::Nobody,
            Blame::Frames(indices) => {
                let path = call_path(stack, &indices, is_one_poll);
                let is_anchored = path.frames.iter().any(|it| it.kind != FrameKind::Plain);
                if is_anchored || is_whole(stack) { &mut whole } else { &mut cut }.push(path);
                continue;
            }
        };
        *unblamed.entry(why).or_insert(0.0) += stack.seconds;
    }
    // A cut stack takes its missing callers from a whole one that passes through its last function.
    for path in &mut cut {
        let callers = whole.iter().find_map(|other: &CallPath<'a>| {
            let shared = other.frames.iter().rposition(|it| it.function_id == path.root())?;
            Some(&other.frames[shared + 1..])
        });
        path.frames.extend(callers.unwrap_or_default());
    }
    whole.append(&mut cut);
    let blamed: f64 = whole.iter().map(|path| path.seconds).sum();
    // A stack that was cut before any own frame says nothing against those that reach one.
    unblamed.retain(|&why, _| why != NoSite::Cut || whole.is_empty());
    match unblamed.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)) {
        Some((why, seconds)) if seconds > blamed || whole.is_empty() => Err(why),
        _ if whole.is_empty() => Err(NoSite::Unsampled),
        _ => Ok(whole),
    }
}

fn call_path<'a>(stack: &'a Stack, indices: &[usize], is_one_poll: bool) -> CallPath<'a> {
    let frames = &stack.frames;
    let anchor = indices.iter().position(|&index| frames[index].kind != FrameKind::Plain);
    let mut length = anchor.map_or(indices.len(), |anchor| anchor + 1);
    // A library between two async functions is a router or a middleware, and no part of the loop.
    while let (true, Some(&caller)) = (is_one_poll, indices.get(length))
        && frames[caller].kind == FrameKind::Async
        && !frames[indices[length - 1]..caller].iter().any(|frame| is_library(frame))
    {
        length += 1;
    }
    let frames = indices[..length].iter().map(|&index| &*frames[index]).collect();
    CallPath { frames, seconds: stack.seconds }
}

fn site(&Narrowest { frame, outward, is_one_line }: &Narrowest<'_>, is_work: bool) -> Site {
    let anchor = outward.iter().find(|it| it.kind != FrameKind::Plain).unwrap_or(&frame);
    let id = if is_one_line && !is_work { frame.line_id } else { anchor.function_id };
    Site {
        id: format!("{id:08x}"),
        function: frame.function.clone().unwrap_or_else(|| "(unknown)".into()),
        file: frame.file.clone(),
        line: frame.line,
        live_id: None,
    }
}

/// The innermost own lines of the stacks that pass through the site's function.
fn lines_under(site: &Frame, stacks: &[Stack]) -> Vec<Line> {
    let is_site = |frame: &Arc<Frame>| frame.function_id == site.function_id;
    let under = stacks.iter().filter(|stack| stack.frames.iter().any(is_site));
    let lines = under.filter_map(|stack| {
        let frame = &stack.frames[culprit(stack)?];
        let function = frame.function.clone().filter(|_| frame.own)?;
        Some(Line { function, file: frame.file.clone(), line: frame.line, seconds: stack.seconds })
    });
    Line::hottest(lines)
}

fn explain_absence(
    stall: &mut Stall,
    why: NoSite,
    stacks: &[Stack],
    why_no_stack: &str,
) -> Option<String> {
    let mut names = stacks.iter().flat_map(|stack| &stack.frames).flat_map(|it| &it.function);
    let has_symbols = names.any(|name| name.contains("::"));
    let unread = why_unread(stacks);
    let (note, fix) = match why {
        NoSite::Unsampled => (format!("no stack: {why_no_stack}"), None),
        NoSite::Cut => (CUT_SHORT.to_owned(), None),
        NoSite::Unsure => (UNSURE.to_owned(), None),
        _ if unread.is_some() => (unread?.to_owned(), None),
        NoSite::Nobody if has_symbols => (NO_OWN_CODE.to_owned(), None),
        NoSite::Nobody => (NO_SYMBOLS.to_owned(), None),
        // With no lines, a task that was inlined into the runtime's own function looks the same.
        NoSite::Runtime(_) if !has_lines(stacks) => (NO_LINES.to_owned(), None),
        NoSite::Runtime(name) if stall.cause == Cause::Lock => (
            format!("this lock is {name}'s own, so no line is to blame"),
            Some(format!(
                "the thread that held {name}'s lock was probably kept off its CPU: give the process more CPU, or run fewer threads"
            )),
        ),
        NoSite::Runtime(name) => (
            format!("the time went into {name}'s own work, so no line is to blame"),
            Some(format!("give {name} fewer tasks, timers or sockets to handle at once")),
        ),
    };
    stall.note = Some(note);
    fix
}

/// Why debug information that the build has could not be read, if it could not.
fn why_unread(stacks: &[Stack]) -> Option<&'static str> {
    stacks.iter().flat_map(|stack| &stack.frames).find_map(|frame| match frame.gap {
        Gap::SplitPart => Some(NO_SPLIT_PART),
        Gap::Compressed => Some(NOT_INFLATED),
        _ => None,
    })
}

/// Whether the blamed line called a crate that may be the application's too.
fn calls_doubtful_code(stack: &Stack) -> bool {
    called(stack).iter().any(|frame| frame.gap == Gap::Owner && is_library(frame))
}

/// Whether the application was built with lines. The standard library may have its own regardless.
fn has_lines(stacks: &[Stack]) -> bool {
    let mut files = stacks.iter().flat_map(|stack| &stack.frames).flat_map(|frame| &frame.file);
    files.any(|file| !file.starts_with("library/"))
}

#[cfg(test)]
mod tests;

//! Finds the line to blame in a stall's stacks.

use std::collections::HashMap;
use std::sync::Arc;

use super::heaviest;
use crate::record::{Cause, Frame, Site, Stack, Stall};
use crate::watch::episode::MAX_STRETCH;
use crate::watch::symbols::{OwnCode, checksum};

/// How many stacks a record keeps whole. Lighter ones are cut back to their own code and merged.
const WHOLE_STACKS: usize = 8;
const MAX_STACKS: usize = 16;
/// How many sites' ids are remembered.
const MAX_IDS: usize = 4096;

const NO_LINES: &str =
    "for files and lines, build with `debug = \"limited\"` under [profile.release]";
const NOT_OWN: &str = "this is a library's line, since the stack holds none of the application's own code; LOOPWATCH_OWN_CODE says which that is";
const NO_SYMBOLS: &str = "the binary has no symbols: save /api/stalls and run `loopwatch symbolize REPORT --binary FILE`";

/// Keeps one id for one line, and one line for one id, where debug information is too thin to do that.
#[derive(Default)]
pub struct SiteIds {
    by_line: HashMap<SourceLine, u32>,
    taken: std::collections::HashSet<u32>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct SourceLine(Option<Arc<str>>, Option<u32>, Arc<str>);

impl SiteIds {
    fn site(&mut self, frame: &Frame) -> Site {
        let function = frame.function.clone().unwrap_or_else(|| "(unknown)".into());
        // An inlined function has a shorter path than the same function called.
        let last_part =
            function.rsplit("::").next().filter(|_| frame.line.is_some()).map(Arc::from);
        let line = SourceLine(
            frame.file.clone(),
            frame.line,
            last_part.unwrap_or_else(|| function.clone()),
        );
        let id = self.by_line.get(&line).copied().unwrap_or_else(|| {
            let unique = || checksum(&format!("{} {:?}", frame.identity, frame.line));
            let id = if self.taken.contains(&frame.identity) { unique() } else { frame.identity };
            if self.by_line.len() < MAX_IDS {
                self.by_line.insert(line, id);
                self.taken.insert(id);
            }
            id
        });
        Site { id: format!("{id:08x}"), function, file: frame.file.clone(), line: frame.line }
    }
}

/// What a stack points to.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Suspect {
    /// It has no frames.
    Unsampled,
    /// None of its frames can be blamed.
    Nobody,
    Function {
        file: Option<Arc<str>>,
        name: Option<Arc<str>>,
    },
}

impl Suspect {
    fn of(stack: &Stack) -> Self {
        match culprit(stack).map(|index| &stack.frames[index]) {
            Some(frame) => {
                Self::Function { file: frame.file.clone(), name: frame.function.clone() }
            }
            None if stack.frames.is_empty() => Self::Unsampled,
            None => Self::Nobody,
        }
    }
}

fn heaviest_suspect(stacks: &[Stack], cause: Cause) -> Suspect {
    let of_cause = stacks.iter().filter(|stack| stack.cause == cause);
    heaviest(of_cause.map(|stack| (Suspect::of(stack), stack.seconds)))
        .unwrap_or(Suspect::Unsampled)
}

/// Calls `add_names` to name a saved stall's frames, and then finds its site again. If most samples
/// missed the stall, it keeps its note that says why, and gets no site.
pub fn explain_again(stall: &mut Stall, add_names: impl FnOnce(&mut Stall), ids: &mut SiteIds) {
    // A record leaves out the stacks with no frames, so their time is what the others lack.
    let is_running = stall.cause == Cause::Cpu;
    let of_kind = stall.stacks.iter().filter(|stack| (stack.cause == Cause::Cpu) == is_running);
    let sampled: f64 = of_kind.map(|stack| stack.seconds).sum();
    let whole = if is_running { stall.time.cpu } else { stall.time.blocked };
    // A full record has also left out its lightest stacks, which were sampled.
    let is_cut = stall.stacks.len() == MAX_STACKS && sampled * MAX_STRETCH >= whole;
    let seconds = if is_cut { 0.0 } else { (whole - sampled).max(0.0) };
    let unsampled = [Stack { cause: stall.cause, seconds, ..Stack::default() }];
    let all_stacks = |stall: &Stall| [&stall.stacks[..], &unsampled].concat();
    let was_missed = heaviest_suspect(&all_stacks(stall), stall.cause) == Suspect::Unsampled;
    add_names(stall);
    if !was_missed {
        explain(stall, &all_stacks(stall), "most samples missed it", ids);
    }
}

/// Sets the stall's site, note and stacks. A stack with no frames is time that no sample saw.
pub fn explain(stall: &mut Stall, stacks: &[Stack], why_no_stack: &str, ids: &mut SiteIds) {
    let of_cause = || stacks.iter().filter(|stack| stack.cause == stall.cause);
    // The function is chosen first, since a busy loop spreads its samples over several lines.
    let winner = heaviest_suspect(stacks, stall.cause);
    let in_winner = || {
        let stacks = of_cause().filter(|stack| Suspect::of(stack) == winner);
        stacks.filter_map(|stack| Some((&stack.frames[culprit(stack)?], stack.seconds)))
    };
    let line = heaviest(in_winner().filter_map(|(frame, seconds)| Some((frame.line?, seconds))));
    let blamed = in_winner().map(|(frame, _)| frame).find(|frame| frame.line == line);
    stall.site = blamed.map(|frame| ids.site(frame));
    let is_named = |stack: &Stack| {
        stack.frames.iter().any(|frame| frame.function.as_ref().is_some_and(|it| it.contains("::")))
    };
    stall.note = match (blamed, winner) {
        _ if !stall.cause.blames_code() => None,
        (Some(frame), _) if frame.file.is_none() => Some(NO_LINES.to_owned()),
        (Some(frame), _) => (!frame.own).then(|| NOT_OWN.to_owned()),
        (None, Suspect::Unsampled) => Some(format!("no stack: {why_no_stack}")),
        (None, _) if of_cause().all(|stack| stack.truncated) => {
            Some("the stack was cut short before the application's own code".to_owned())
        }
        (None, _) if !stacks.iter().any(is_named) => Some(NO_SYMBOLS.to_owned()),
        (None, _) => Some("the stack holds none of the application's own code".to_owned()),
    };
    stall.stacks = shortlist(stacks);
}

/// The innermost frame of the application's own code or, if a library's own task is at fault, of
/// that library.
fn culprit(stack: &Stack) -> Option<usize> {
    let frames = &stack.frames[..stack.handler_frames.min(stack.frames.len())];
    let name = |index: usize| frames[index].function.as_deref().unwrap_or_default();
    // A global allocator is own code, and is never where the fault lies.
    let is_allocator = |&index: &usize| {
        name(index)
            .rsplit("::")
            .next()
            .is_some_and(|it| it.starts_with("__rust_") && it.contains("alloc"))
    };
    let outside = (0..frames.len()).rfind(is_allocator).map_or(0, |index| index + 1)..frames.len();
    let own = outside.clone().find(|&index| frames[index].own).map(|inner| {
        // A closure on the same line as the call that runs it is the same site.
        let is_same_line = |&index: &usize| {
            (&frames[index].file, frames[index].line) == (&frames[inner].file, frames[inner].line)
        };
        let outer =
            (inner..frames.len()).filter(|&index| frames[index].own).take_while(is_same_line);
        outer.last().filter(|_| frames[inner].line.is_some()).unwrap_or(inner)
    });
    // The own frame may be in the part that was cut off.
    let is_whole = !stack.truncated || frames.len() < stack.frames.len();
    own.or_else(|| outside.filter(|_| is_whole).find(|&index| OwnCode::is_third_party(name(index))))
}

/// The stacks worth keeping in a record, heaviest first.
fn shortlist(stacks: &[Stack]) -> Vec<Stack> {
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Functions under `app::` are own code.
    fn stack(seconds: f64, frames: &[(&str, u32)]) -> Stack {
        let frame = |&(name, line): &(&str, u32)| {
            let (function, file) = (Some(name.into()), Some("a.rs".into()));
            Arc::new(Frame {
                function,
                file,
                line: Some(line),
                own: name.starts_with("app::"),
                ..Frame::default()
            })
        };
        Stack {
            seconds,
            cause: Cause::Cpu,
            handler_frames: frames.len(),
            frames: frames.iter().map(frame).collect(),
            ..Stack::default()
        }
    }

    fn site_line(stacks: &[Stack]) -> Option<u32> {
        let mut stall = Stall { cause: Cause::Cpu, ..Stall::default() };
        explain(&mut stall, stacks, "", &mut SiteIds::default());
        stall.site?.line
    }

    #[test]
    fn the_function_with_most_time_wins_before_the_line() {
        let spread = [
            stack(4.0, &[("app::a", 1)]),
            stack(3.0, &[("app::b", 7)]),
            stack(2.0, &[("app::b", 8)]),
        ];
        assert_eq!(site_line(&spread), Some(7));
    }

    #[test]
    fn neither_the_allocator_nor_the_caller_of_the_loop_is_a_site() {
        assert_eq!(
            site_line(&[stack(
                1.0,
                &[("app::Counting::alloc", 1), ("app::_::__rust_alloc", 2), ("app::a", 3)]
            )]),
            Some(3)
        );
        let library_task = stack(1.0, &[("core::x", 1), ("h2::poll", 2), ("app::main", 3)]);
        assert_eq!(site_line(&[Stack { handler_frames: 2, ..library_task }]), Some(2));
    }

    #[test]
    fn a_librarys_line_comes_with_the_reason() {
        for (function, note) in [("h2::poll", Some(NOT_OWN)), ("app::a", None)] {
            let mut stall = Stall { cause: Cause::Cpu, ..Stall::default() };
            explain(&mut stall, &[stack(1.0, &[(function, 1)])], "", &mut SiteIds::default());
            assert_eq!(stall.note.as_deref(), note);
        }
    }

    #[test]
    fn a_stray_sample_is_not_blamed_for_time_that_was_not_seen() {
        assert_eq!(site_line(&[stack(1.0, &[("app::a", 1)]), stack(99.0, &[])]), None);
    }

    #[test]
    fn nor_is_it_once_a_saved_stall_has_its_names_whatever_its_note_says() {
        for (cpu, line) in [(100.0, None), (1.5, Some(1))] {
            let mut stall =
                Stall { cause: Cause::Cpu, note: Some("saved".into()), ..Stall::default() };
            (stall.time.cpu, stall.stacks) = (cpu, vec![stack(1.0, &[("", 0)])]);
            let add_names = |stall: &mut Stall| stall.stacks = vec![stack(1.0, &[("app::a", 1)])];
            explain_again(&mut stall, add_names, &mut SiteIds::default());
            assert_eq!(
                (stall.site.and_then(|it| it.line), stall.note.is_some()),
                (line, line.is_none())
            );
        }
    }

    #[test]
    fn two_lines_never_share_an_id() {
        let (stack, mut ids) = (stack(1.0, &[("app::a", 1), ("app::a", 2)]), SiteIds::default());
        let [first, second, again] = [0, 1, 0].map(|index| ids.site(&stack.frames[index]).id);
        assert!(first != second && first == again);
    }
}

//! Names the call that held a stall, and says what to do about it.

use std::sync::Arc;

use super::blame::culprit;
use super::calls::{self, table};
use super::heaviest;
use crate::record::{Cause, Frame, Site, Stack, Stall};

/// The frames under the application's line, innermost first.
pub fn called(stack: &Stack) -> &[Arc<Frame>] {
    let frames = &stack.frames[..stack.handler_frames.min(stack.frames.len())];
    let end = culprit(stack).unwrap_or_else(|| {
        // A stripped binary has names only in libc. Those further out are what started the thread.
        let is_libc =
            |frame: &&Arc<Frame>| frame.module == frames[0].module && !frame.name().contains("::");
        if stack.truncated { frames.len() } else { frames.iter().take_while(is_libc).count() }
    });
    &stack.frames[..end]
}

/// Sets the call and the fix of a stall that has its cause and its site. `particular` is any
/// advice that the site itself calls for.
pub fn advise(stall: &mut Stall, stacks: &[Stack], particular: Option<String>) {
    let (call, advice) = main_call(stall, stacks);
    stall.call = call.filter(|_| has_named_site(stall)).map(Arc::from);
    stall.fix = match (particular.as_deref().or(advice), &stall.call) {
        _ if stall.cause.blames_code() && stall.pool.is_some() => {
            "give the job a timeout, or raise the pool's job limit".to_owned()
        }
        (Some(advice), _) => advice.to_owned(),
        (None, Some(call)) if stall.cause != Cause::Memory => for_unknown_call(stall.cause, call),
        (None, _) => for_cause(stall).to_owned(),
    };
}

/// In a stripped binary, nothing says what the site called.
fn has_named_site(stall: &Stall) -> bool {
    stall.site.as_ref().is_some_and(|site| !site.is_address())
}

/// The call that held most of the site's time, and the table's advice on it.
///
/// The advice is chosen first, since one mistake may be spread over several calls, as a walk is
/// over `read_dir` and `metadata`.
fn main_call(stall: &Stall, stacks: &[Stack]) -> (Option<String>, Option<&'static str>) {
    let is_of_cause = |stack: &&Stack| stack.cause == stall.cause && !stack.frames.is_empty();
    let mut stacks: Vec<_> = stacks.iter().filter(is_of_cause).collect();
    if let Some(site) = stall.site.as_ref().filter(|it| stacks.iter().any(|stack| is_at(stack, it)))
    {
        stacks.retain(|stack| is_at(stack, site));
    }
    let advice_on = |stack| calls::row_in(called(stack), stall.cause).map(|row| row.advice);
    let advised: Vec<_> = stacks.into_iter().map(|stack| (advice_on(stack), stack)).collect();
    let advice = heaviest(advised.iter().map(|(advice, stack)| (*advice, stack.seconds))).flatten();
    let calls = advised.iter().filter(|it| it.0 == advice);
    let calls: Vec<_> = calls.map(|(_, it)| (calls::call_in(called(it)), it.seconds)).collect();
    let call = heaviest(calls.iter().map(|(call, seconds)| (call, *seconds))).cloned().flatten();
    let held: f64 = calls.iter().filter(|it| advice.is_some() || it.0 == call).map(|it| it.1).sum();
    let whole: f64 = advised.iter().map(|it| it.1.seconds).sum();
    if held > whole / 2.0 { (call, advice) } else { (None, None) }
}

/// Whether the stack passes through the site. Work may be spread over a function, and a wait is at
/// one line.
fn is_at(stack: &Stack, site: &Site) -> bool {
    let is_spread = matches!(stack.cause, Cause::Cpu | Cause::File);
    stack.frames.iter().any(|frame| {
        frame.function.as_ref() == Some(&site.function) && (is_spread || frame.line == site.line)
    })
}

fn for_unknown_call(cause: Cause, call: &str) -> String {
    let does = match cause {
        Cause::Cpu => {
            return format!(
                "the time goes into {call}: move that work to spawn_blocking, or yield between calls if it is in a loop"
            );
        }
        Cause::Sleep => "sleeps",
        Cause::Lock => "waits for another thread",
        Cause::File => "does file I/O",
        Cause::Network => "waits on a socket",
        Cause::Pipe => "waits on a pipe",
        Cause::Process => "waits for a child",
        _ => "blocks",
    };
    format!("{call} {does}: call it with spawn_blocking, or use an async alternative")
}

fn for_cause(stall: &Stall) -> &'static str {
    match stall.cause {
        Cause::Cpu if has_named_site(stall) => {
            "yield in this loop, with yield_now().await, or move the computation to spawn_blocking"
        }
        Cause::Cpu => {
            "move the computation to a worker pool with spawn_blocking, or yield between chunks of it"
        }
        Cause::Sleep => table::SLEEP,
        Cause::Lock => "keep the critical section short, or use an async mutex, channel or join",
        Cause::File => table::FILE,
        Cause::Network => table::SOCKET,
        Cause::Pipe => table::PIPE,
        Cause::Process => table::CHILD,
        Cause::Memory => {
            "touch mapped files on a worker pool, and check for swapping or memory pressure"
        }
        Cause::Wait => "make this call on a worker pool, with spawn_blocking",
        Cause::Overload => "add loops or instances, shed load, or make the listed handlers cheaper",
        Cause::Starved if stall.resource.is_some() => {
            "raise the CPU limit, or run fewer loops and workers under it"
        }
        Cause::Starved => {
            "give the process more CPU: other threads, neighbours or the hypervisor had it"
        }
        Cause::Paused => {
            "no code is at fault: look for SIGSTOP, a debugger, a freezer or a suspended machine"
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::watch::diagnosis::calls::tests::frames;

    pub fn stack(cause: Cause, seconds: f64, outermost_first: &[&str]) -> Stack {
        let frames = frames(outermost_first);
        Stack { cause, seconds, handler_frames: frames.len(), frames, truncated: false }
    }

    /// The call and the fix of a stall in `app::a`, which spent these times in these functions.
    fn advised(cause: Cause, calls: &[(f64, &str)]) -> (Option<Arc<str>>, String) {
        let stacks = calls.iter().map(|&(seconds, call)| stack(cause, seconds, &["app::a", call]));
        let site = Some(Site { function: "app::a".into(), ..Site::default() });
        let mut stall = Stall { cause, site, suspected: true, ..Stall::default() };
        advise(&mut stall, &Vec::from_iter(stacks), None);
        (stall.call, stall.fix)
    }

    #[test]
    fn one_mistake_that_is_spread_over_calls_has_its_advice_and_its_heaviest_call() {
        let calls = [(3.0, "csv::a"), (2.0, "csv::b"), (4.0, "acme::c")];
        let (call, fix) = advised(Cause::Cpu, &calls);
        assert!(call.as_deref() == Some("csv::a") && fix.starts_with("parse"), "{call:?} {fix}");
    }

    #[test]
    fn where_no_call_holds_most_of_the_time_the_loop_is_at_fault() {
        let calls = [(4.0, "bcrypt::hash"), (3.0, "core::hint::black_box"), (2.0, "acme::c")];
        let (call, fix) = advised(Cause::Cpu, &calls);
        assert!(call.is_none() && fix.starts_with("yield in this loop"), "{call:?} {fix}");
    }

    #[test]
    fn the_advice_names_a_call_that_has_no_row() {
        for cause in [Cause::Cpu, Cause::Sleep, Cause::Lock, Cause::Network, Cause::Wait] {
            let (call, fix) = advised(cause, &[(1.0, "acme::client::Client::fetch")]);
            assert!(fix.contains(&*call.unwrap()) && fix.contains("acme::Client::fetch"), "{fix}");
        }
    }

    #[test]
    fn in_a_stripped_binary_only_the_innermost_library_was_called() {
        let mut stripped = stack(Cause::Cpu, 1.0, &["fork", "?", "statx"]);
        stripped.frames[1] = Arc::new(Frame { module: Some("shop".into()), ..Frame::default() });
        assert_eq!(calls::cause_in(called(&stripped), Cause::Cpu), Cause::File);
    }
}

//! The stack of a thread that is blocked.

use std::io;

use super::Wait;
use crate::sys::arch::Registers;
use crate::sys::procfs::Blocked;
use crate::target::Thread;
use crate::target::unwind::{RawStack, StackCopy, Unwinder};

/// How often a copy is tried. A thread that makes many short waits often moves during one.
const MAX_TRIES: usize = 4;

#[derive(Clone, Debug)]
pub struct BlockedSample {
    pub wait: Wait,
    /// This is empty if the thread moved each time that it was copied.
    pub stack: RawStack,
    position: Blocked,
    switches: Option<u64>,
}

/// Returns None if the thread is runnable. `previous` saves the work if it has not moved since.
pub fn sample_blocked(
    thread: &dyn Thread,
    unwinder: &mut Unwinder,
    floor: u64,
    previous: Option<&BlockedSample>,
) -> io::Result<Option<BlockedSample>> {
    let switches = || thread.schedstat().ok().map(|stat| stat.switches);
    let (target, mut without_stack) = (unwinder.target().clone(), None);
    for _ in 0..MAX_TRIES {
        let before = switches();
        let Some(position) = thread.blocked()? else { continue };
        let is_there = || thread.blocked().is_ok_and(|now| now == Some(position));
        let is_still = || is_there() && switches() == before;
        let same_position =
            previous.filter(|it| (it.position.sp, it.position.pc) == (position.sp, position.pc));
        // A stack that was cut short is tried again, since its library may be known by now.
        if let Some(previous) = same_position
            .filter(|it| before.is_some() && it.switches == before && !it.stack.truncated)
        {
            return Ok(Some(previous.clone()));
        }
        let mut copy = StackCopy::of_blocked(&*target, position.sp);
        // One call may sleep many times over, and then the stack itself shows that it has not moved.
        let copied_still = is_there() && (switches() == before || copy.is_current());
        let wait = match same_position {
            // After a stop, the kernel resumes a sleep as `restart_syscall`, which hides the call.
            Some(previous) if Wait::is_restart(&position) => previous.wait.clone(),
            _ => Wait::of(&*target, thread.tid(), &position),
        };
        if !copied_still {
            without_stack =
                Some(BlockedSample { wait, stack: RawStack::default(), position, switches: None });
            continue;
        }
        let registers = Registers { pc: position.pc, sp: position.sp, fp: 0 };
        let mut stack = unwinder.unwind(registers, &mut copy, floor);
        if copy.read_further() && !is_still() {
            copy.stop_reading();
            stack = unwinder.unwind(registers, &mut copy, floor);
        }
        return Ok(Some(BlockedSample { wait, stack, position, switches: before }));
    }
    Ok(without_stack)
}

/// Explains to the user why a blocked thread has no stack.
pub fn why_unreadable(error: &io::Error) -> String {
    let hint = match error.kind() {
        io::ErrorKind::PermissionDenied => {
            "; a process that drops its privileges must build the runtime first"
        }
        _ => "",
    };
    format!("the thread's `syscall` file in /proc cannot be read ({error}){hint}")
}

//! The stack of a thread that is blocked.
//!
//! The thread may hold the allocator's lock. So its position and its stack are copied, and found to
//! be of one moment, before anything is allocated. They stay true however long that then takes.

use std::io;

use super::Wait;
use crate::sys::arch::Registers;
use crate::sys::clock::Stamp;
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
    /// A moment at which the thread was there.
    pub at: Stamp,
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
    let (target, mut buffer, mut last_seen) =
        (unwinder.target().clone(), StackCopy::buffer(), None);
    let at_same_place =
        |now: &Blocked| previous.filter(|it| (it.position.sp, it.position.pc) == (now.sp, now.pc));
    let wait_at = |position: &Blocked| match at_same_place(position) {
        // After a stop, the kernel resumes a sleep as `restart_syscall`, which hides the call.
        Some(previous) if Wait::is_restart(position) => previous.wait.clone(),
        _ => Wait::of(&*target, thread, position),
    };
    for _ in 0..MAX_TRIES {
        let before = switches();
        let Some(position) = thread.blocked()? else { continue };
        let at = Stamp::now();
        let is_there = || thread.blocked().is_ok_and(|now| now == Some(position));
        let is_still = || is_there() && switches() == before;
        if Wait::is_io_uring(&position) {
            target.sources().io_uring.note_found();
        }
        // A stack that was cut short is tried again, since its library may be known by now.
        if let Some(previous) = at_same_place(&position)
            .filter(|it| before.is_some() && it.switches == before && !it.stack.truncated)
        {
            return Ok(Some(BlockedSample { at, ..previous.clone() }));
        }
        let mut copy = StackCopy::of_blocked(&*target, position.sp, &mut buffer);
        // One call may sleep many times over, and then the stack itself shows that it has not moved.
        if !(is_there() && (switches() == before || copy.is_current())) {
            last_seen = Some((position, at));
            continue;
        }
        let wait = wait_at(&position);
        let registers = Registers { pc: position.pc, sp: position.sp, fp: 0 };
        let mut stack = unwinder.unwind(registers, &mut copy, floor);
        if copy.read_further() && !is_still() {
            copy.stop_reading();
            stack = unwinder.unwind(registers, &mut copy, floor);
        }
        return Ok(Some(BlockedSample { wait, stack, at, position, switches: before }));
    }
    Ok(last_seen.map(|(position, at)| BlockedSample {
        at,
        wait: wait_at(&position),
        stack: RawStack::default(),
        position,
        switches: None,
    }))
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

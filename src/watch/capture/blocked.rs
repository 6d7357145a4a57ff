//! The stack of a thread that is blocked.

use std::io;

use super::Wait;
use crate::sys::arch::Registers;
use crate::sys::procfs::{Blocked, ThreadFiles};
use crate::watch::unwind::{RawStack, StackCopy, Unwinder};

/// A thread that makes many short waits is often caught on the move.
const TRIES: usize = 4;

#[derive(Clone, Debug)]
pub struct BlockedSample {
    pub wait: Wait,
    /// Empty if the thread moved each time that it was copied.
    pub stack: RawStack,
    position: Blocked,
    switches: Option<u64>,
}

/// None if the thread is runnable. `previous` saves the work for one that has not moved since.
pub fn sample_blocked(
    thread: &ThreadFiles,
    unwinder: &mut Unwinder,
    floor: u64,
    previous: Option<&BlockedSample>,
) -> io::Result<Option<BlockedSample>> {
    let switches = || thread.schedstat().ok().map(|stat| stat.switches);
    let mut without_stack = None;
    for _ in 0..TRIES {
        let before = switches();
        let Some(position) = thread.blocked()? else { continue };
        let is_there = || thread.blocked().is_ok_and(|now| now == Some(position));
        let is_still = || is_there() && switches() == before;
        let same_place =
            previous.filter(|it| (it.position.sp, it.position.pc) == (position.sp, position.pc));
        // A stack that was cut short is tried again, since its library may be known by now.
        if let Some(previous) =
            same_place.filter(|it| before.is_some() && it.switches == before && !it.stack.truncated)
        {
            return Ok(Some(previous.clone()));
        }
        let mut copy = StackCopy::of_blocked(position.sp);
        // One call may sleep many times over, and then the stack itself shows that it has not moved.
        let copied_still = is_there() && (switches() == before || copy.is_current());
        let wait = match same_place {
            // After a stop, the kernel resumes a sleep under another name.
            Some(previous) if Wait::is_restart(&position) => previous.wait.clone(),
            _ => Wait::of(&position, thread.tid),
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

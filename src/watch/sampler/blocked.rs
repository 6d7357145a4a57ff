//! The stack of a thread that is blocked.
//!
//! The thread may hold the allocator's lock. So its position and its stack are copied, and found to
//! be of one moment, before anything is allocated. They stay true however long that then takes.

use std::io;

use super::Wait;
use crate::sys::arch::Registers;
use crate::sys::clock::Stamp;
use crate::sys::procfs::Blocked;
use crate::sys::snapshot::Unavailable;
use crate::target::Thread;
use crate::target::unwind::{RawStack, StackCopy, Unwinder};

/// How often a copy is tried. A thread that makes many short waits often moves during one.
const MAX_TRIES: usize = 4;
/// A walk through more bytes than this is not made again while the thread stays where it is.
const LONG_WALK: usize = 512 << 10;
/// A second copy has this much more room than the first walk needed, in case the thread is deeper.
const SLACK: usize = 16 << 10;

#[derive(Clone, Debug)]
pub struct BlockedSample {
    pub wait: Wait,
    /// This is empty if the thread moved each time that it was copied.
    pub stack: RawStack,
    /// A moment at which the thread was there.
    pub at: Stamp,
    pub position: Blocked,
    switches: Option<u64>,
    /// Whether the stack was cut, and another walk may get further at little cost.
    is_worth_retrying: bool,
}

/// Room to copy a deep stack in one go, for a thread that has moved while such a stack was walked.
#[derive(Default)]
pub struct LongBuffer {
    bytes: Vec<u8>,
    /// The address up to which that walk read.
    top: u64,
}

impl LongBuffer {
    fn for_stack_at(&mut self, sp: u64) -> Option<&mut [u8]> {
        self.bytes.get_mut(..self.top.checked_sub(sp)? as usize)
    }
}

/// Returns None if the thread is runnable. `previous` saves the work if it has not moved since.
pub fn sample_blocked(
    thread: &dyn Thread,
    unwinder: &mut Unwinder,
    floor: u64,
    previous: Option<&BlockedSample>,
    long_buffer: &mut LongBuffer,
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
    // If the thread moves during the walk of a deep stack, the next try copies all of it first.
    let mut cut = None;
    for _ in 0..MAX_TRIES {
        let before = switches();
        let Some(position) = thread.blocked()? else { continue };
        // The thread has left the deep stack, of which the inner part is all that there is.
        if cut
            .as_ref()
            .is_some_and(|it: &BlockedSample| it.position.sp.abs_diff(position.sp) > SLACK as u64)
        {
            break;
        }
        let at = Stamp::now();
        let is_there = || thread.blocked().is_ok_and(|now| now == Some(position));
        let is_still = || is_there() && switches() == before;
        if Wait::is_io_uring(&position) {
            target.sources().io_uring.note_found();
        }
        // A stack that was cut short is tried again, since its library may be known by now.
        if let Some(previous) = at_same_place(&position)
            .filter(|it| before.is_some() && it.switches == before && !it.is_worth_retrying)
        {
            return Ok(Some(BlockedSample { at, ..previous.clone() }));
        }
        let buffer = long_buffer.for_stack_at(position.sp).unwrap_or(&mut buffer);
        let mut copy = StackCopy::of_blocked(&*target, position.sp, buffer);
        // One call may sleep many times over, and then the stack itself shows that it has not moved.
        if !(is_there() && (switches() == before || copy.is_current())) {
            last_seen = Some((position, at));
            continue;
        }
        let wait = wait_at(&position);
        let registers = Registers { pc: position.pc, sp: position.sp, ..Registers::default() };
        let mut stack = unwinder.unwind(registers, &mut copy, floor);
        let (has_moved, wanted) = (copy.read_further() && !is_still(), copy.wanted_length());
        if has_moved {
            copy.stop_reading();
            stack = unwinder.unwind(registers, &mut copy, floor);
        }
        let is_worth_retrying = stack.truncated && (has_moved || wanted < Some(LONG_WALK));
        let sample =
            BlockedSample { wait, stack, at, position, switches: before, is_worth_retrying };
        match wanted.filter(|_| has_moved && cut.is_none()) {
            Some(length) => {
                let (bytes, top) = (vec![0; length + SLACK], position.sp + length as u64);
                (*long_buffer, cut) = (LongBuffer { bytes, top }, Some(sample));
            }
            None => return Ok(Some(sample)),
        }
    }
    Ok(cut.or_else(|| {
        last_seen.map(|(position, at)| BlockedSample {
            at,
            wait: wait_at(&position),
            stack: RawStack::default(),
            position,
            switches: None,
            is_worth_retrying: true,
        })
    }))
}

/// Tells the user why blocked threads have no stacks, and what to do about that.
pub fn why_unreadable(why: Unavailable) -> String {
    match why {
        Unavailable::Errno(libc::EACCES | libc::EPERM) => "the process is not dumpable, and so may not read its threads' `syscall` files in /proc: start the watch before dropping privileges, or after a call of prctl(PR_SET_DUMPABLE, 1); in place of a file capability, grant an ambient one".to_owned(),
        Unavailable::Errno(libc::ENOENT) => "there is no `syscall` file for a thread in /proc, as under gVisor: run on a Linux kernel, with /proc mounted".to_owned(),
        Unavailable::Errno(_) => format!("a thread's `syscall` file in /proc cannot be read ({why})"),
        Unavailable::Because(reason) => reason.to_owned(),
    }
}

//! What the names on a stack say of a wait for a lock. A saved stall has all that this needs.

use std::sync::Arc;

use crate::record::{Cause, Frame, Holder, Stack, Stall};
use crate::watch::diagnosis::blame::culprit;

/// Parts of the names of the functions in which a thread waits for a lock. None is ever inlined.
const LOCKING: [&str; 8] = [
    "lock_contended",
    "read_contended",
    "write_contended",
    "RawMutex",
    "RawRwLock",
    "pthread_mutex_",
    "pthread_rwlock_",
    "lll_lock_wait",
];
/// Parts of the names and files of what the application calls to take a lock.
const LOCK_TYPES: [&str; 5] = ["Mutex", "mutex", "RwLock", "rwlock", "dashmap"];

/// The frames that the stack's culprit called, innermost first.
pub fn callees(stack: &Stack) -> &[Arc<Frame>] {
    &stack.frames[..culprit(stack).filter(|&it| stack.frames[it].own).unwrap_or(stack.frames.len())]
}

pub fn any_has(frames: &[Arc<Frame>], parts: &[&str]) -> bool {
    let mut texts = frames.iter().flat_map(|frame| [&frame.function, &frame.file]).flatten();
    texts.any(|text| parts.iter().any(|part| text.contains(part)))
}

/// A stripped binary leaves only the names in libc.
pub fn has_names(stack: &Stack) -> bool {
    stack.frames.iter().any(|frame| frame.function.as_ref().is_some_and(|it| it.contains("::")))
}

/// Whether a thread with this stack waits for something that another holds. `is_signal` says
/// that its futex looked like one that nobody holds, such as a channel's.
pub fn is_on_lock(stack: Option<&Stack>, is_signal: bool) -> bool {
    match stack.filter(|stack| has_names(stack)) {
        Some(stack) => any_has(callees(stack), &LOCKING),
        None => !is_signal,
    }
}

/// The thread whose stall it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Waiter {
    pub tid: i32,
    /// False for a channel, a join, a condition variable or another executor.
    pub is_on_lock: bool,
    /// Whether the application's own code called the lock, and not a library on its behalf.
    pub has_locked_itself: bool,
    /// Whether a suspended task could have a guard of this lock.
    pub may_be_held_by_task: bool,
}

impl Waiter {
    pub fn new(tid: i32, has_no_local_tasks: bool, stacks: &[Stack], is_signal: bool) -> Self {
        let of_locks = stacks.iter().filter(|stack| stack.cause == Cause::Lock);
        let stack = of_locks.max_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let (is_on_lock, called) = (is_on_lock(stack, is_signal), stack.map_or(&[][..], callees));
        let is_named = stack.is_some_and(has_names);
        let is_called_by_own_code = stack.is_some_and(|it| called.len() < it.frames.len())
            && any_has(&called[called.len().saturating_sub(1)..], &LOCK_TYPES);
        Self {
            tid,
            is_on_lock,
            has_locked_itself: is_on_lock && (is_called_by_own_code || !is_named),
            // DashMap's guards can be sent to another thread, and the others' cannot.
            may_be_held_by_task: !has_no_local_tasks || !is_named || any_has(called, &["dashmap"]),
        }
    }
}

/// Sets the holder's function, file and line from its stack.
pub fn place_holder(holder: &mut Holder) {
    if let Some(frame) = culprit(&holder.stack).map(|index| &holder.stack.frames[index]) {
        (holder.function, holder.file) = (frame.function.clone(), frame.file.clone());
        holder.line = frame.line;
    }
}

/// Finds the holder's line again once a saved stall has its names, and withdraws what they disprove.
/// `saved_fix` is the advice that the stall had without them.
pub fn review_holder(stall: &mut Stall, saved_fix: String) {
    stall.holder.iter_mut().chain(&mut stall.deadlock).for_each(place_holder);
    let is_awaited = stall.holder.as_ref().is_some_and(|holder| holder.awaited);
    let waiter = Waiter::new(0, false, &stall.stacks, is_awaited);
    stall.holder.iter_mut().for_each(|holder| holder.awaited = !waiter.is_on_lock);
    stall.held_by_task &= waiter.has_locked_itself;
    let is_advised =
        stall.held_by_task || stall.holder.as_ref().is_some_and(|it| it.doing.is_some());
    if !stall.deadlock.is_empty() || (is_advised && waiter.has_locked_itself && !is_awaited) {
        stall.fix = saved_fix;
    }
}

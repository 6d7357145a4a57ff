//! Keeps a task whose sockets are always ready from holding the loop.

use std::cell::Cell;
use std::task::{Context, Poll};

/// How many I/O operations a task may make in one poll.
const PER_POLL: u8 = 64;

thread_local! {
    /// The operations left in this poll. It is `None` on a thread that is not running a loop.
    static LEFT: Cell<Option<u8>> = const { Cell::new(None) };
}

#[inline]
pub(super) fn reset() {
    let _ = LEFT.try_with(|left| left.set(Some(PER_POLL)));
}

pub(super) fn disable() {
    LEFT.set(None);
}

/// Takes one operation from the budget. If none is left, the task goes to the back of the queue.
#[inline]
pub fn spend(cx: &Context<'_>) -> Poll<()> {
    match LEFT.get() {
        Some(0) => {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Some(left) => LEFT.set(Some(left - 1)),
        None => {}
    }
    Poll::Ready(())
}

//! Starting a task on the calling thread's loop.

use std::task::Poll;

use super::context;
use super::join::JoinHandle;
use super::task::{self, Runner};
use crate::heartbeat::HandlerName;

/// Starts a task on this loop, named by the caller's file and line. It need not be `Send`.
///
/// ```
/// # loopwatch::Runtime::new()?.block_on(async {
/// let shared = std::rc::Rc::new(2);
/// let task = loopwatch::spawn(async move { *shared + 2 });
/// assert_eq!(task.await.unwrap(), 4);
/// # });
/// # Ok::<(), loopwatch::Error>(())
/// ```
///
/// # Panics
/// Off a loop. Other threads start tasks through a [`Handle`](crate::Handle).
#[track_caller]
#[inline]
pub fn spawn<F: Future + 'static>(future: F) -> JoinHandle<F::Output> {
    spawn_named(HandlerName::here(), future)
}

/// As [`spawn`], with the name that stall reports will give.
#[track_caller]
#[inline]
pub fn spawn_named<F>(name: impl Into<HandlerName>, future: F) -> JoinHandle<F::Output>
where
    F: Future + 'static,
{
    let (runner, joiner) = task::local(future);
    start_here(runner, name.into());
    JoinHandle(joiner)
}

#[track_caller]
#[inline]
pub(super) fn start_here(runner: Runner, name: HandlerName) {
    match context::with_loop(|current| current.tasks.borrow_mut().insert(runner, name, false)) {
        Some(Ok(())) => {}
        Some(Err((runner, reason))) => runner.refuse(reason),
        None => context::off_loop("`spawn`"),
    }
}

/// Lets the other ready tasks run first.
#[inline]
pub fn yield_now() -> impl Future<Output = ()> + Send + Sync + Unpin {
    let mut yielded = false;
    std::future::poll_fn(move |cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

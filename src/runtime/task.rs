//! A task: a future that a loop or a pool runs, and whose output or failure another may await.
//!
//! `sys::future_cell` holds its memory, and hands the result from one thread to another.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::heartbeat::poll_in_own_frame;
use crate::sys::future_cell;

/// The right to poll a task. Dropping it cancels the task.
pub type Runner = future_cell::Runner<Failure>;

/// A task that has never been polled, and so may still move to another thread.
pub type Unstarted = future_cell::Unstarted<Failure>;

/// The right to a task's result.
pub type Joiner<T> = future_cell::Joiner<T, Failure>;

/// Why a task has no output.
#[derive(Debug)]
pub enum Failure {
    /// It was aborted, or its runner was dropped.
    Cancelled,
    Panicked(Box<dyn Any + Send>),
    /// It never started, for this reason.
    Refused(&'static str),
}

impl future_cell::Failure for Failure {
    fn cancelled() -> Self {
        Self::Cancelled
    }

    fn panicked(payload: Box<dyn Any + Send>) -> Self {
        Self::Panicked(payload)
    }
}

/// Creates a task that stays on the calling thread.
#[inline]
pub fn local<F: Future + 'static>(future: F) -> (Runner, Joiner<F::Output>) {
    future_cell::new(InOwnFrame { future })
}

/// Creates a task that may move to another thread, where `make` is called at its first poll.
pub fn movable<F>(make: impl FnOnce() -> F + Send + 'static) -> (Unstarted, Joiner<F::Output>)
where
    F: Future<Output: Send> + 'static,
{
    future_cell::deferred(|| InOwnFrame { future: make() })
}

impl Runner {
    /// Ends the task without running it, and tells the joiner why.
    pub fn refuse(self, reason: &'static str) {
        self.fail(Failure::Refused(reason));
    }
}

pin_project_lite::pin_project! {
    /// Keeps the user's future from being inlined into ours, so that a stall's stack names it.
    struct InOwnFrame<F> {
        #[pin]
        future: F,
    }
}

impl<F: Future> Future for InOwnFrame<F> {
    type Output = F::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        poll_in_own_frame(self.project().future, cx)
    }
}

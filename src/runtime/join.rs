//! Waiting for a task, and what can go wrong with one.

use std::any::Any;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use parking_lot::Mutex;

use super::context;
use super::remote::TaskAddress;
use super::task::{Failure, Joiner};

/// Awaits a task's output, from any thread. Dropping it lets the task run on.
pub struct JoinHandle<T>(pub(crate) Joiner<T>);

/// Why a task gave no output: it panicked, was cancelled or could not start.
// The lock is there to make a panic's payload `Sync`, as errors are expected to be.
pub struct JoinError(Mutex<Box<Failure>>);

impl<T> JoinHandle<T> {
    /// Cancels the task: its future is dropped on its own loop, in place of its next poll. A task
    /// that has already finished keeps its output.
    pub fn abort(&self) {
        if let Some(address) = self.0.abort() {
            context::wake(TaskAddress(address));
        }
    }

    /// Whether the task has ended, in any way.
    pub fn is_finished(&self) -> bool {
        self.0.is_done()
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll(cx).map_err(|failure| JoinError(Mutex::new(failure)))
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").field("finished", &self.is_finished()).finish()
    }
}

impl JoinError {
    /// Whether the task was aborted, or was alive when its loop shut down.
    pub fn is_cancelled(&self) -> bool {
        matches!(**self.0.lock(), Failure::Cancelled)
    }

    /// Whether the task panicked.
    pub fn is_panic(&self) -> bool {
        matches!(**self.0.lock(), Failure::Panicked(_))
    }

    /// Whether the task never started, because its queue was full or closed. The message says which.
    pub fn is_refused(&self) -> bool {
        matches!(**self.0.lock(), Failure::Refused(_))
    }

    /// The panic's payload, for `std::panic::resume_unwind`, or this error if there was no panic.
    pub fn try_into_panic(self) -> Result<Box<dyn Any + Send>, Self> {
        match *self.0.into_inner() {
            Failure::Panicked(payload) => Ok(payload),
            other => Err(Self(Mutex::new(Box::new(other)))),
        }
    }
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &**self.0.lock() {
            Failure::Cancelled => f.write_str("the task was cancelled"),
            Failure::Refused(reason) => write!(f, "the task was refused: {reason}"),
            Failure::Panicked(payload) => {
                let text = payload.downcast_ref::<String>().map(String::as_str);
                match text.or(payload.downcast_ref::<&str>().copied()) {
                    Some(message) => write!(f, "the task panicked: {message}"),
                    None => f.write_str("the task panicked"),
                }
            }
        }
    }
}

impl fmt::Debug for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JoinError({self})")
    }
}

impl std::error::Error for JoinError {}

impl From<JoinError> for std::io::Error {
    fn from(error: JoinError) -> Self {
        Self::other(error)
    }
}

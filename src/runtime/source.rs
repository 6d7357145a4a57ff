//! A non-blocking descriptor, which is registered with the first loop that waits on it.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use super::readiness::{Direction, Readiness, ReadyEvent};
use super::remote::{Mail, Remote};
use super::{budget, context, waker};
use crate::sys::descriptor_table;
use crate::sys::epoll::Interest;

/// A descriptor whose operations wait for readiness. Its loop delivers the events, and any thread
/// may then use it.
pub struct Source<T: AsFd> {
    io: T,
    interest: Interest,
    registration: OnceLock<Registration>,
}

struct Registration {
    readiness: Arc<Readiness>,
    owner: Arc<Remote>,
    slot: u32,
}

impl<T: AsFd> Source<T> {
    /// `io` must be in non-blocking mode.
    pub fn new(io: T) -> Self {
        Self::with_interest(io, Interest::ReadWrite)
    }

    pub fn with_interest(io: T, interest: Interest) -> Self {
        descriptor_table::stay_ahead_of(io.as_fd());
        Self { io, interest, registration: OnceLock::new() }
    }

    #[inline]
    pub fn get_ref(&self) -> &T {
        &self.io
    }

    /// Tries `operation` until it gives anything but `WouldBlock`.
    #[inline]
    pub fn poll_io<R>(
        &self,
        direction: Direction,
        cx: &Context<'_>,
        operation: impl FnMut(&T) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        self.attempt(direction, cx, operation).map_ok(|(result, ..)| result)
    }

    /// Like [`Self::poll_io`], for a byte stream that is offered `length` bytes. If it transfers
    /// fewer, the next try would block, so that system call is skipped.
    #[inline]
    pub fn poll_stream(
        &self,
        direction: Direction,
        cx: &Context<'_>,
        length: usize,
        operation: impl FnMut(&T) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let (moved, readiness, seen) = ready!(self.attempt(direction, cx, operation))?;
        if 0 < moved && moved < length {
            readiness.clear_after_short(direction, seen);
        }
        Poll::Ready(Ok(moved))
    }

    /// Waits until an operation is worth trying, so that a buffer need not be held meanwhile.
    #[inline]
    #[cfg(feature = "channel")]
    pub fn poll_ready(&self, direction: Direction, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.registration()?.poll(direction, cx).map_ok(drop)
    }

    #[inline]
    fn attempt<R>(
        &self,
        direction: Direction,
        cx: &Context<'_>,
        mut operation: impl FnMut(&T) -> io::Result<R>,
    ) -> Poll<io::Result<(R, &Readiness, ReadyEvent)>> {
        let registration = self.registration()?;
        let readiness = &*registration.readiness;
        loop {
            let seen = ready!(registration.poll(direction, cx))?;
            ready!(budget::spend(cx));
            match operation(&self.io) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    readiness.clear(direction, seen)
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return Poll::Ready(result.map(|result| (result, readiness, seen))),
            }
        }
    }

    #[inline]
    fn registration(&self) -> io::Result<&Registration> {
        match self.registration.get() {
            Some(registration) => Ok(registration),
            None => self.register(),
        }
    }

    #[cold]
    fn register(&self) -> io::Result<&Registration> {
        let off_loop =
            || io::Error::other("a loopwatch socket must first be used on a loopwatch loop");
        let registration = context::with_loop(|current| {
            let readiness = Arc::new(Readiness::new());
            let slot = current.poller.add(self.io.as_fd(), self.interest, readiness.clone())?;
            io::Result::Ok(Registration { readiness, owner: current.remote.clone(), slot })
        });
        let explain = |error: io::Error| match error.raw_os_error() {
            Some(libc::EPERM) => io::Error::new(
                io::ErrorKind::Unsupported,
                "epoll cannot watch this kind of descriptor: use a worker pool for a regular file",
            ),
            _ => error,
        };
        let registration = registration.ok_or_else(off_loop)?.map_err(explain)?;
        // If another loop registered it meanwhile, our registration is dropped here.
        Ok(self.registration.get_or_init(|| registration))
    }

    pub fn into_inner(mut self) -> T {
        self.deregister();
        self.io
    }

    /// Takes the descriptor out of its loop's epoll set. Closing it does the same, so this is only
    /// for one that stays open.
    pub fn deregister(&mut self) {
        if let Some(registration) = self.registration.take() {
            registration.owner.deregister(self.io.as_fd());
        }
    }
}

impl<T: AsFd + std::fmt::Debug> std::fmt::Debug for Source<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.io.fmt(f)
    }
}

impl Registration {
    #[inline(always)]
    fn poll(&self, direction: Direction, cx: &Context<'_>) -> Poll<io::Result<ReadyEvent>> {
        match self.readiness.check(direction).or_else(|| self.wait(direction, cx)) {
            None => Poll::Pending,
            Some(seen) if seen.loop_is_gone() => Poll::Ready(Err(loop_is_gone())),
            Some(seen) => Poll::Ready(Ok(seen)),
        }
    }

    #[inline]
    fn wait(&self, direction: Direction, cx: &Context<'_>) -> Option<ReadyEvent> {
        let is_on_owner =
            || context::with_loop(|current| Arc::ptr_eq(&current.remote, &self.owner));
        if let Some(task) = waker::task_of(cx.waker())
            && task.owner() == self.owner.id
            && is_on_owner() == Some(true)
            && self.readiness.wait_locally(direction, task.0)
        {
            return None;
        }
        self.readiness.wait_with_waker(direction, cx.waker())
    }
}

#[cold]
fn loop_is_gone() -> io::Error {
    io::Error::other("the loop that owned this socket has shut down")
}

impl Drop for Registration {
    fn drop(&mut self) {
        let released = context::with_loop(|current| {
            Arc::ptr_eq(&current.remote, &self.owner).then(|| current.poller.release(self.slot))
        });
        // In a child of `fork`, the mailbox's lock may be held for good.
        if released.flatten().is_none() && self.owner.origin.is_here() {
            self.owner.send(Mail::ReleaseSource(self.slot));
        }
    }
}

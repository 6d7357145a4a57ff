//! A non-blocking descriptor, joined to the first loop that waits on it.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use super::readiness::{Direction, Readiness, Seen};
use super::shared::{Mail, Shared};
use super::{budget, context, waker};
use crate::sys::descriptors;
use crate::sys::epoll::Interest;

/// A descriptor whose operations wait for readiness. Its loop delivers the events, and any thread
/// may then use it.
pub struct Source<T: AsFd> {
    io: T,
    interest: Interest,
    joined: OnceLock<Joined>,
}

struct Joined {
    readiness: Arc<Readiness>,
    home: Arc<Shared>,
    slot: u32,
}

impl<T: AsFd> Source<T> {
    /// `io` must be in non-blocking mode.
    pub fn new(io: T) -> Self {
        Self::with_interest(io, Interest::ReadWrite)
    }

    pub fn with_interest(io: T, interest: Interest) -> Self {
        descriptors::stay_ahead_of(io.as_fd());
        Self { io, interest, joined: OnceLock::new() }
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

    /// As [`Self::poll_io`], for a byte stream that is offered `length` bytes. Moving fewer shows
    /// that the next try would block, which saves making it.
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
        self.joined()?.poll(direction, cx).map_ok(drop)
    }

    #[inline]
    fn attempt<R>(
        &self,
        direction: Direction,
        cx: &Context<'_>,
        mut operation: impl FnMut(&T) -> io::Result<R>,
    ) -> Poll<io::Result<(R, &Readiness, Seen)>> {
        let joined = self.joined()?;
        let readiness = &*joined.readiness;
        loop {
            let seen = ready!(joined.poll(direction, cx))?;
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
    fn joined(&self) -> io::Result<&Joined> {
        match self.joined.get() {
            Some(joined) => Ok(joined),
            None => self.join(),
        }
    }

    #[cold]
    fn join(&self) -> io::Result<&Joined> {
        let off_loop =
            || io::Error::other("a loopwatch socket must first be used on a loopwatch loop");
        let joined = context::with_loop(|current| {
            let readiness = Arc::new(Readiness::new());
            let slot = current.poller.add(self.io.as_fd(), self.interest, readiness.clone())?;
            io::Result::Ok(Joined { readiness, home: current.shared.clone(), slot })
        });
        let explain = |error: io::Error| match error.raw_os_error() {
            Some(libc::EPERM) => io::Error::new(
                io::ErrorKind::Unsupported,
                "epoll cannot watch this kind of descriptor: use a worker pool for a regular file",
            ),
            _ => error,
        };
        let joined = joined.ok_or_else(off_loop)?.map_err(explain)?;
        // If another loop joined it meanwhile, ours is released here.
        Ok(self.joined.get_or_init(|| joined))
    }

    pub fn into_inner(mut self) -> T {
        self.leave();
        self.io
    }

    /// Takes the descriptor out of its loop's epoll set. Closing it does the same, so this is only
    /// for one that stays open.
    pub fn leave(&mut self) {
        if let Some(joined) = self.joined.take() {
            joined.home.forget(self.io.as_fd());
        }
    }
}

impl<T: AsFd + std::fmt::Debug> std::fmt::Debug for Source<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.io.fmt(f)
    }
}

impl Joined {
    #[inline(always)]
    fn poll(&self, direction: Direction, cx: &Context<'_>) -> Poll<io::Result<Seen>> {
        match self.readiness.check(direction).or_else(|| self.wait(direction, cx)) {
            None => Poll::Pending,
            Some(seen) if seen.loop_is_gone() => Poll::Ready(Err(loop_is_gone())),
            Some(seen) => Poll::Ready(Ok(seen)),
        }
    }

    #[inline]
    fn wait(&self, direction: Direction, cx: &Context<'_>) -> Option<Seen> {
        let at_home = || context::with_loop(|current| Arc::ptr_eq(&current.shared, &self.home));
        if let Some(task) = waker::task_of(cx.waker())
            && task.home() == self.home.id
            && at_home() == Some(true)
            && self.readiness.wait_as_neighbour(direction, task.0)
        {
            return None;
        }
        self.readiness.wait_as_stranger(direction, cx.waker())
    }
}

#[cold]
fn loop_is_gone() -> io::Error {
    io::Error::other("the loop that owned this socket has shut down")
}

impl Drop for Joined {
    fn drop(&mut self) {
        let released = context::with_loop(|current| {
            Arc::ptr_eq(&current.shared, &self.home).then(|| current.poller.release(self.slot))
        });
        if released.flatten().is_none() {
            self.home.send(Mail::ReleaseSource(self.slot));
        }
    }
}

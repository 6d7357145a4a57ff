//! Any descriptor that epoll can watch.

use std::future::poll_fn;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::task::{Context, Poll};

use socket2::SockRef;

use crate::runtime::{Direction, Source};

/// A pipe, terminal, eventfd, inotify instance, device or any other descriptor that epoll can watch.
///
/// A regular file cannot be watched, and its first operation says so: read it on a worker pool.
///
/// ```
/// use loopwatch::net::AsyncFd;
///
/// let (reader, writer) = std::io::pipe()?;
/// let (reader, writer) = (AsyncFd::new(reader)?, AsyncFd::new(writer)?);
/// loopwatch::Runtime::new()?.block_on(async {
///     writer.write(b"ping").await?;
///     assert_eq!(reader.read(&mut [0; 16]).await?, 4);
///     std::io::Result::Ok(())
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct AsyncFd<T: AsFd>(Option<Source<T>>);

impl<T: AsFd> AsyncFd<T> {
    /// Puts `io` in non-blocking mode. The mode is shared with every copy of the descriptor, in
    /// other processes too, and stays afterwards.
    pub fn new(io: T) -> io::Result<Self> {
        // `SockRef` only calls `fcntl` here, which works on any descriptor.
        SockRef::from(&io).set_nonblocking(true)?;
        Ok(Self(Some(Source::new(io))))
    }

    fn source(&self) -> &Source<T> {
        self.0.as_ref().expect("only `into_inner` takes the source")
    }

    /// The value that holds the descriptor.
    pub fn get_ref(&self) -> &T {
        self.source().get_ref()
    }

    /// Stops watching the descriptor, and gives it back.
    pub fn into_inner(mut self) -> T {
        self.0.take().expect("only `into_inner` takes the source").into_inner()
    }

    /// Tries `operation` whenever the descriptor may be readable, until it gives anything but
    /// `WouldBlock`.
    pub async fn read_with<R>(
        &self,
        mut operation: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        poll_fn(|cx| self.poll_read_with(cx, &mut operation)).await
    }

    /// Tries `operation` whenever the descriptor may be writable, until it gives anything but
    /// `WouldBlock`.
    pub async fn write_with<R>(
        &self,
        mut operation: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        poll_fn(|cx| self.poll_write_with(cx, &mut operation)).await
    }

    /// The polling form of [`Self::read_with`].
    pub fn poll_read_with<R>(
        &self,
        cx: &Context<'_>,
        operation: impl FnMut(&T) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        self.source().poll_io(Direction::Read, cx, operation)
    }

    /// The polling form of [`Self::write_with`].
    pub fn poll_write_with<R>(
        &self,
        cx: &Context<'_>,
        operation: impl FnMut(&T) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        self.source().poll_io(Direction::Write, cx, operation)
    }

    /// Reads some bytes. Zero means the end.
    pub async fn read(&self, buffer: &mut [u8]) -> io::Result<usize>
    where
        for<'a> &'a T: Read,
    {
        self.read_with(|mut io| io.read(buffer)).await
    }

    /// Writes some bytes.
    pub async fn write(&self, bytes: &[u8]) -> io::Result<usize>
    where
        for<'a> &'a T: Write,
    {
        self.write_with(|mut io| io.write(bytes)).await
    }
}

impl<T: AsFd> AsFd for AsyncFd<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.get_ref().as_fd()
    }
}

impl<T: AsFd> Drop for AsyncFd<T> {
    fn drop(&mut self) {
        // The descriptor may be borrowed, and so stay open.
        self.0.iter_mut().for_each(Source::deregister);
    }
}

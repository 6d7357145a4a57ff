//! A connection.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd};
use std::task::{Context, Poll, ready};

use socket2::{SockAddr, Socket};

use super::Transport;
use crate::runtime::stats::{self, OpenConnection};
use crate::runtime::{Direction, Source};
use crate::sys::socket;

/// A connection: a [`TcpStream`](super::TcpStream) or a [`UnixStream`](super::UnixStream).
///
/// Every method takes `&self`, so one task can read while another writes.
#[derive(Debug)]
pub struct Stream<T: Transport> {
    source: Source<Connection>,
    transport: PhantomData<T>,
}

#[derive(Debug)]
struct Connection {
    socket: Socket,
    _open: OpenConnection,
}

impl AsFd for Connection {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl<T: Transport> Stream<T> {
    /// `socket` must be in non-blocking mode.
    pub(crate) fn from_socket(socket: Socket) -> Self {
        let source = Source::new(Connection { socket, _open: OpenConnection::new() });
        Self { source, transport: PhantomData }
    }

    /// Connects `socket`, which must be in non-blocking mode.
    pub(crate) async fn connect_socket(socket: Socket, address: &SockAddr) -> io::Result<Self> {
        match socket.connect(address) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        let stream = Self::from_socket(socket);
        let connected = |it: &Connection| match (it.socket.peer_addr(), it.socket.take_error()?) {
            (_, Some(error)) => Err(error),
            (Ok(_), None) => Ok(()),
            (Err(_), None) => Err(io::ErrorKind::WouldBlock.into()),
        };
        poll_fn(|cx| stream.source.poll_io(Direction::Write, cx, connected)).await?;
        Ok(stream)
    }

    pub(super) fn socket(&self) -> &Socket {
        &self.source.get_ref().socket
    }

    /// Reads some bytes. Zero means that the peer has finished sending.
    pub async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        poll_fn(|cx| self.poll_read(cx, buffer)).await
    }

    /// Fills `buffer`, or fails with `UnexpectedEof`.
    pub async fn read_exact(&self, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            match self.read(buffer).await? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => buffer = &mut buffer[count..],
            }
        }
        Ok(())
    }

    /// Writes some bytes.
    pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        poll_fn(|cx| self.poll_write(cx, bytes)).await
    }

    /// Writes all of `bytes`.
    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.write(bytes).await?..];
        }
        Ok(())
    }

    /// The polling form of [`Self::read`].
    #[inline]
    pub fn poll_read(&self, cx: &Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        self.poll_receive(cx, buffer.len(), |it| socket::recv_slice(it.as_fd(), buffer))
    }

    /// Waits until a read is worth trying, so that no buffer need be held meanwhile. The read may
    /// still be pending.
    #[inline]
    #[cfg(feature = "channel")]
    pub(crate) fn poll_read_ready(&self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.source.poll_ready(Direction::Read, cx)
    }

    /// Every read goes through here. `receive` is offered room for `length` bytes.
    #[inline(always)]
    pub(crate) fn poll_receive(
        &self,
        cx: &Context<'_>,
        length: usize,
        mut receive: impl FnMut(&Socket) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let length = if T::SHORT_READ_DRAINS { length } else { 0 };
        let receive = |it: &Connection| receive(&it.socket);
        let count = ready!(self.source.poll_stream(Direction::Read, cx, length, receive))?;
        stats::count_received(count);
        Poll::Ready(Ok(count))
    }

    /// The polling form of [`Self::write`].
    #[inline]
    pub fn poll_write(&self, cx: &Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_send(cx, |it| socket::send(it.as_fd(), bytes))
    }

    /// Writes some bytes from several buffers, in one system call.
    #[inline]
    pub fn poll_write_vectored(
        &self,
        cx: &Context<'_>,
        buffers: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let [only] = buffers {
            return self.poll_write(cx, only);
        }
        self.poll_send(cx, |it| socket::send_gathered(it, buffers))
    }

    #[inline]
    fn poll_send(
        &self,
        cx: &Context<'_>,
        mut send: impl FnMut(&Socket) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let count = ready!(self.source.poll_io(Direction::Write, cx, |it| send(&it.socket)))?;
        stats::count_sent(count);
        Poll::Ready(Ok(count))
    }

    /// There is nothing to flush, since writes go straight to the kernel.
    #[inline]
    pub(crate) fn poll_flush(&self, _: &Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Shuts down the writing side. It is no error if the peer has already gone.
    pub(crate) fn poll_close(&self, _: &Context<'_>) -> Poll<io::Result<()>> {
        match self.shutdown(std::net::Shutdown::Write) {
            Err(error) if error.kind() == io::ErrorKind::NotConnected => Poll::Ready(Ok(())),
            result => Poll::Ready(result),
        }
    }

    /// Peeks at the first bytes that have arrived, until `decide` gives an answer. An empty slice
    /// means that the peer has finished sending.
    pub(crate) fn poll_peek<const MAX: usize, R>(
        &self,
        cx: &Context<'_>,
        decide: impl Fn(&[u8]) -> Option<R>,
    ) -> Poll<io::Result<R>> {
        self.source.poll_io(Direction::Read, cx, |it| {
            let mut start = [0; MAX];
            let count = socket::peek(it.as_fd(), &mut start)?;
            decide(&start[..count]).ok_or(io::ErrorKind::WouldBlock.into())
        })
    }

    /// Closes one direction of the connection, or both.
    pub fn shutdown(&self, how: std::net::Shutdown) -> io::Result<()> {
        self.socket().shutdown(how)
    }

    /// This end's address.
    pub fn local_addr(&self) -> io::Result<T::Address> {
        Ok(T::address(&self.socket().local_addr()?))
    }

    /// The other end's address.
    pub fn peer_addr(&self) -> io::Result<T::Address> {
        Ok(T::address(&self.socket().peer_addr()?))
    }
}

impl<T: Transport> AsFd for Stream<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket().as_fd()
    }
}

//! A TCP connection.

use std::future::poll_fn;
use std::io::{self, IoSlice, Read};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::task::{Context, Poll};

use socket2::{Domain, SockRef, Socket, Type};

use crate::runtime::{Direction, Source};

/// A TCP connection. `TCP_NODELAY` is on, since a server batches its own writes.
///
/// Every method takes `&self`, so one task can read while another writes.
#[derive(Debug)]
pub struct TcpStream {
    source: Source<std::net::TcpStream>,
}

impl TcpStream {
    /// Connects to `address`.
    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_tcp_nodelay(true)?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        let stream = Self::from_socket(socket);
        let connected =
            |socket: &std::net::TcpStream| match (socket.peer_addr(), socket.take_error()?) {
                (_, Some(error)) => Err(error),
                (Ok(_), None) => Ok(()),
                (Err(_), None) => Err(io::ErrorKind::WouldBlock.into()),
            };
        poll_fn(|cx| stream.source.poll_io(Direction::Write, cx, connected)).await?;
        Ok(stream)
    }

    /// Takes over a connection, and puts it in non-blocking mode.
    pub fn from_std(stream: std::net::TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self::from_socket(stream.into()))
    }

    pub(super) fn from_socket(socket: Socket) -> Self {
        Self { source: Source::new(socket.into()) }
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

    /// The poll behind [`Self::read`].
    #[inline]
    pub fn poll_read(&self, cx: &Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        self.poll_receive(cx, buffer.len(), |mut socket| socket.read(buffer))
    }

    /// Every read goes through here. `receive` is offered room for `length` bytes.
    #[inline]
    pub(crate) fn poll_receive(
        &self,
        cx: &Context<'_>,
        length: usize,
        receive: impl FnMut(&std::net::TcpStream) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        self.source.poll_stream(Direction::Read, cx, length, receive)
    }

    /// The poll behind [`Self::write`].
    #[inline]
    pub fn poll_write(&self, cx: &Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let send = |socket: &_| SockRef::from(socket).send_with_flags(bytes, libc::MSG_NOSIGNAL);
        self.source.poll_io(Direction::Write, cx, send)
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
        let buffers = &buffers[..buffers.len().min(libc::UIO_MAXIOV as usize)];
        let send = |socket: &_| {
            SockRef::from(socket).send_vectored_with_flags(buffers, libc::MSG_NOSIGNAL)
        };
        self.source.poll_io(Direction::Write, cx, send)
    }

    /// Closes one direction of the connection, or both.
    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.source.get_ref().shutdown(how)
    }

    /// This end's address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.source.get_ref().local_addr()
    }

    /// The other end's address.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.source.get_ref().peer_addr()
    }

    /// Sets `TCP_NODELAY`. Other options are within reach through `AsFd` and `socket2::SockRef`.
    pub fn set_nodelay(&self, on: bool) -> io::Result<()> {
        self.source.get_ref().set_nodelay(on)
    }
}

impl AsFd for TcpStream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.source.get_ref().as_fd()
    }
}

//! Sockets that carry messages, and UDP.

use std::future::poll_fn;
use std::io;
use std::marker::PhantomData;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::task::{Context, Poll, ready};

use socket2::{SockAddr, Socket};

use super::transport::Sealed;
use super::{Target, Tcp, Transport, lookup_host};
use crate::runtime::{Direction, Source, stats};
use crate::sys::socket;

/// A socket that carries messages: a [`UdpSocket`] or a [`UnixDatagram`](super::UnixDatagram).
///
/// Every method takes `&self`. A message that is longer than the buffer is cut, and the rest is lost.
#[derive(Debug)]
pub struct Datagram<T: Transport> {
    source: Source<Socket>,
    transport: PhantomData<T>,
}

/// The [`Transport`] of [`UdpSocket`].
#[derive(Debug)]
pub enum Udp {}

/// A UDP socket. Broadcast, multicast and other options can be set through `AsFd` and
/// `socket2::SockRef`.
///
/// ```
/// use loopwatch::net::UdpSocket;
///
/// let (server, client) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
/// loopwatch::Runtime::new()?.block_on(async {
///     client.send_to(b"ping", server.local_addr()?).await?;
///     let (length, sender) = server.recv_from(&mut [0; 1500]).await?;
///     assert_eq!((length, sender), (4, client.local_addr()?));
///     std::io::Result::Ok(())
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub type UdpSocket = Datagram<Udp>;

impl Transport for Udp {
    type Address = SocketAddr;
}

impl Sealed<SocketAddr> for Udp {
    fn address(raw: &SockAddr) -> SocketAddr {
        Tcp::address(raw)
    }
}

impl<T: Transport> Datagram<T> {
    pub(super) fn from_socket(socket: Socket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { source: Source::new(socket), transport: PhantomData })
    }

    pub(super) fn socket(&self) -> &Socket {
        self.source.get_ref()
    }

    /// Receives a message, and gives its length.
    pub async fn recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut receive = |it: &Socket| socket::recv_slice(it.as_fd(), buffer);
        let length = poll_fn(|cx| self.source.poll_io(Direction::Read, cx, &mut receive)).await?;
        stats::count_received(length);
        Ok(length)
    }

    /// Receives a message, and gives its length and sender.
    pub async fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, T::Address)> {
        poll_fn(|cx| self.poll_recv_from(cx, buffer)).await
    }

    /// The polling form of [`Self::recv_from`].
    #[inline]
    pub fn poll_recv_from(
        &self,
        cx: &Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<(usize, T::Address)>> {
        let receive = |it: &Socket| socket::recv_from(it.as_fd(), buffer);
        let (length, sender) = ready!(self.source.poll_io(Direction::Read, cx, receive))?;
        stats::count_received(length);
        Poll::Ready(Ok((length, T::address(&sender))))
    }

    /// Sends a message to the peer that the socket is connected to.
    pub async fn send(&self, message: &[u8]) -> io::Result<usize> {
        let send = |it: &Socket| socket::send(it.as_fd(), message);
        poll_fn(|cx| self.source.poll_io(Direction::Write, cx, send)).await.inspect(sent)
    }

    /// This end's address.
    pub fn local_addr(&self) -> io::Result<T::Address> {
        Ok(T::address(&self.socket().local_addr()?))
    }

    /// The address that the socket is connected to.
    pub fn peer_addr(&self) -> io::Result<T::Address> {
        Ok(T::address(&self.socket().peer_addr()?))
    }
}

pub(super) fn sent(length: &usize) {
    stats::count_sent(*length);
}

impl UdpSocket {
    /// A socket at `address`. It needs no loop, and looks a host name up on the calling thread.
    pub fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        Self::from_std(std::net::UdpSocket::bind(address)?)
    }

    /// Takes over a socket, and puts it in non-blocking mode.
    pub fn from_std(socket: std::net::UdpSocket) -> io::Result<Self> {
        Self::from_socket(socket.into())
    }

    /// Sets the peer that `send` sends to: the first of its addresses that this socket can reach.
    pub async fn connect(&self, peer: impl Into<Target>) -> io::Result<()> {
        let mut result = Ok(());
        for address in lookup_host(peer).await? {
            result = self.socket().connect(&address.into());
            if result.is_ok() {
                break;
            }
        }
        result
    }

    /// Sends a message to `peer`.
    pub async fn send_to(&self, message: &[u8], peer: SocketAddr) -> io::Result<usize> {
        poll_fn(|cx| self.poll_send_to(cx, message, peer)).await
    }

    /// The polling form of [`Self::send_to`].
    #[inline]
    pub fn poll_send_to(
        &self,
        cx: &Context<'_>,
        message: &[u8],
        peer: SocketAddr,
    ) -> Poll<io::Result<usize>> {
        let send = |it: &Socket| socket::send_to(it.as_fd(), message, &peer);
        self.source.poll_io(Direction::Write, cx, send).map(|result| result.inspect(sent))
    }
}

impl<T: Transport> AsFd for Datagram<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket().as_fd()
    }
}

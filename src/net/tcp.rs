//! TCP.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

use socket2::{Domain, SockAddr, Socket, Type};

use super::transport::Sealed;
use super::{Listener, Stream, Transport};

/// The [`Transport`] of [`TcpStream`] and [`TcpListener`].
#[derive(Debug)]
pub enum Tcp {}

/// A TCP connection. `TCP_NODELAY` is on, since a server batches its own writes.
pub type TcpStream = Stream<Tcp>;

/// A listening TCP socket.
///
/// ```no_run
/// let listener = loopwatch::net::TcpListener::bind("127.0.0.1:7000")?;
/// loopwatch::Runtime::new()?.block_on(listener.serve(|stream, _peer| async move {
///     let _ = stream.write_all(b"hello\n").await;
/// }))?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub type TcpListener = Listener<Tcp>;

impl Transport for Tcp {
    type Address = SocketAddr;
}

impl Sealed<SocketAddr> for Tcp {
    const SHORT_READ_DRAINS: bool = true;

    fn address(raw: &SockAddr) -> SocketAddr {
        raw.as_socket().expect("a TCP socket has an IP address")
    }
}

impl TcpStream {
    /// Connects to `address`.
    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_tcp_nodelay(true)?;
        Self::connect_socket(socket, &address.into()).await
    }

    /// Takes over a connection, and puts it in non-blocking mode.
    pub fn from_std(stream: std::net::TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self::from_socket(stream.into()))
    }

    /// Sets `TCP_NODELAY`. Other options are within reach through `AsFd` and `socket2::SockRef`.
    pub fn set_nodelay(&self, on: bool) -> io::Result<()> {
        self.socket().set_tcp_nodelay(on)
    }
}

impl TcpListener {
    /// Listens on `address`, with the longest accept queue that the system allows. It needs no loop.
    ///
    /// A host name is looked up on the calling thread. On a loop, look it up first with
    /// [`lookup_host`](super::lookup_host).
    pub fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        let listener = Socket::from(std::net::TcpListener::bind(address)?);
        listener.listen(i32::MAX)?;
        Self::from_std(listener.into())
    }

    /// Takes over a listener, and puts it in non-blocking mode.
    pub fn from_std(listener: std::net::TcpListener) -> io::Result<Self> {
        let listener = Socket::from(listener);
        // Accepted sockets inherit this.
        listener.set_tcp_nodelay(true)?;
        Self::from_socket(listener)
    }
}

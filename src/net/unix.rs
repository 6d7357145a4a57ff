//! Unix sockets.

use std::future::poll_fn;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};

use super::datagram::sent;
use super::transport::Sealed;
use super::{Datagram, Listener, Stream, Transport};
use crate::runtime::budget;
use crate::runtime::time::sleep;

/// The longest wait between tries at a socket whose queue is full.
const MAX_RETRY_DELAY: Duration = Duration::from_millis(50);

/// The [`Transport`] of [`UnixStream`], [`UnixListener`] and [`UnixDatagram`].
#[derive(Debug)]
pub enum Unix {}

/// A connection over a Unix socket.
///
/// ```
/// # loopwatch::Runtime::new()?.block_on(async {
/// let (left, right) = loopwatch::net::UnixStream::pair()?;
/// left.write_all(b"ping").await?;
/// let mut message = [0; 4];
/// right.read_exact(&mut message).await?;
/// assert_eq!(&message, b"ping");
/// # Ok::<(), std::io::Error>(())
/// # })?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub type UnixStream = Stream<Unix>;

/// A listening Unix socket.
pub type UnixListener = Listener<Unix>;

/// A Unix socket that carries messages.
pub type UnixDatagram = Datagram<Unix>;

impl Transport for Unix {
    type Address = SocketAddr;
}

impl Sealed<SocketAddr> for Unix {
    fn address(raw: &SockAddr) -> SocketAddr {
        let named = match (raw.as_abstract_namespace(), raw.as_pathname()) {
            (Some(name), _) => SocketAddr::from_abstract_name(name).ok(),
            (None, path) => path.and_then(|path| SocketAddr::from_pathname(path).ok()),
        };
        named.unwrap_or_else(|| SocketAddr::from_pathname("").expect("no path is a valid address"))
    }
}

impl UnixStream {
    /// Connects to the socket at `path`, and waits while its accept queue is full. A path that
    /// starts with a zero byte is an abstract name.
    pub async fn connect(path: impl AsRef<Path>) -> io::Result<Self> {
        let address = SockAddr::unix(path)?;
        let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        until_there_is_room(|| socket.connect(&address)).await?;
        Ok(Self::from_socket(socket))
    }

    /// Two ends of a new connection.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (left, right) = Socket::pair(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        Ok((Self::from_socket(left), Self::from_socket(right)))
    }

    /// Takes over a connection, and puts it in non-blocking mode.
    pub fn from_std(stream: net::UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self::from_socket(stream.into()))
    }
}

impl UnixListener {
    /// Listens at `path`, which must not exist, and which stays after the listener closes. A path
    /// that starts with a zero byte is an abstract name. It needs no loop.
    pub fn bind(path: impl AsRef<Path>) -> io::Result<Self> {
        let listener = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        listener.bind(&SockAddr::unix(path)?)?;
        listener.listen(i32::MAX)?;
        Self::from_socket(listener)
    }

    /// Takes over a listener, and puts it in non-blocking mode.
    pub fn from_std(listener: net::UnixListener) -> io::Result<Self> {
        Self::from_socket(listener.into())
    }
}

impl UnixDatagram {
    /// A socket at `path`, which is treated as by [`UnixListener::bind`].
    pub fn bind(path: impl AsRef<Path>) -> io::Result<Self> {
        let socket = Self::unbound()?;
        socket.socket().bind(&SockAddr::unix(path)?)?;
        Ok(socket)
    }

    /// A socket with no address, for sending.
    pub fn unbound() -> io::Result<Self> {
        Self::from_std(net::UnixDatagram::unbound()?)
    }

    /// Takes over a socket, and puts it in non-blocking mode.
    pub fn from_std(socket: net::UnixDatagram) -> io::Result<Self> {
        Self::from_socket(socket.into())
    }

    /// Sets the peer that `send` sends to.
    pub fn connect(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.socket().connect(&SockAddr::unix(path)?)
    }

    /// Sends a message to the socket at `path`, and waits while its queue is full.
    pub async fn send_to(&self, message: &[u8], path: impl AsRef<Path>) -> io::Result<usize> {
        let address = SockAddr::unix(path)?;
        until_there_is_room(|| self.socket().send_to(message, &address)).await.inspect(sent)
    }
}

/// Retries `attempt` with a growing delay while the peer's queue is full. epoll cannot say when a
/// socket that we are not connected to has room again.
async fn until_there_is_room<R>(attempt: impl Fn() -> io::Result<R>) -> io::Result<R> {
    let mut pause = Duration::from_micros(100);
    loop {
        poll_fn(|cx| budget::spend(cx)).await;
        match attempt() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => sleep(pause).await,
            result => return result,
        }
        pause = MAX_RETRY_DELAY.min(pause * 2);
    }
}

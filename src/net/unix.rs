//! Unix stream sockets.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};

use super::transport::Sealed;
use super::{Listener, Stream, Transport};
use crate::runtime::time::sleep;

/// The longest wait between tries at a listener whose queue is full.
const LONGEST_RETRY: Duration = Duration::from_millis(50);

/// The [`Transport`] of [`UnixStream`] and [`UnixListener`].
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

impl Transport for Unix {
    type Address = SocketAddr;
}

impl Sealed<SocketAddr> for Unix {
    // A read stops early at a message that carries descriptors or other credentials.
    const SHORT_READ_DRAINS: bool = false;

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
        let (address, mut pause) = (SockAddr::unix(path)?, Duration::from_millis(1));
        loop {
            let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
            match Self::connect_socket(socket, &address).await {
                // Unlike TCP, the kernel does not go on trying, and no event says when there is room.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => sleep(pause).await,
                result => return result,
            }
            pause = LONGEST_RETRY.min(pause * 2);
        }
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

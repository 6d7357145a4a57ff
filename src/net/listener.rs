//! A TCP listener.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};

use socket2::{SockAddr, SockRef};

use super::{TcpStream, accept};
use crate::heartbeat::HandlerName;
use crate::runtime::Source;

/// A listening TCP socket.
///
/// ```no_run
/// let listener = loopwatch::net::TcpListener::bind("127.0.0.1:7000")?;
/// loopwatch::Runtime::new()?.block_on(listener.serve(|stream, _peer| async move {
///     let _ = stream.write_all(b"hello\n").await;
/// }))?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct TcpListener {
    source: Source<std::net::TcpListener>,
}

impl TcpListener {
    /// Listens on `address`, with the longest accept queue that the system allows. It needs no loop.
    pub fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind(address)?;
        SockRef::from(&listener).listen(i32::MAX)?;
        Self::from_std(listener)
    }

    /// Takes over a listener, and puts it in non-blocking mode.
    pub fn from_std(listener: std::net::TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        // Accepted sockets inherit this.
        SockRef::from(&listener).set_tcp_nodelay(true)?;
        Ok(Self { source: Source::new(listener) })
    }

    /// The address listened on, which tells the port that was picked for port 0.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.source.get_ref().local_addr()
    }

    /// The next connection. While descriptors have run out, this waits instead of failing.
    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let (socket, peer) = accept::accept(&self.source).await?;
        Ok((TcpStream::from_socket(socket), inet(&peer)))
    }

    /// Runs `connection` as a task for each connection, spread evenly over the runtime's loops and
    /// kept from any that is stalled. It ends only if the listener fails; dropping it stops accepting.
    #[track_caller]
    pub fn serve<C, F>(mut self, connection: C) -> impl Future<Output = io::Result<()>> + Send
    where
        C: Fn(TcpStream, SocketAddr) -> F + Send + Sync + 'static,
        F: Future<Output = ()> + 'static,
    {
        self.source.leave();
        let start = move |socket, peer| connection(TcpStream::from_socket(socket), inet(&peer));
        let spreading = accept::spread(self, HandlerName::here(), start);
        async { Err(spreading.await) }
    }
}

fn inet(address: &SockAddr) -> SocketAddr {
    address.as_socket().expect("a TCP peer has an IP address")
}

impl AsFd for TcpListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.source.get_ref().as_fd()
    }
}

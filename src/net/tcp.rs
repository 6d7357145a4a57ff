//! TCP.

use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::Pin;
use std::task::{Poll, ready};
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};

use super::transport::Sealed;
use super::{Listener, Stream, Target, Transport, lookup_host};
use crate::runtime::time::sleep;

/// How long one of a host's addresses is tried alone, as RFC 8305 advises.
const HEAD_START: Duration = Duration::from_millis(250);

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
        raw.as_socket().expect("an IP socket has an IP address")
    }
}

impl TcpStream {
    /// Connects to an address or a `"host:port"`. Of several addresses, each has a quarter of a
    /// second before the next is tried beside it, and the first to answer is used.
    ///
    /// ```no_run
    /// # async fn connect() -> std::io::Result<()> {
    /// let stream = loopwatch::net::TcpStream::connect("localhost:5432").await?;
    /// # Ok(()) }
    /// ```
    pub fn connect(target: impl Into<Target>) -> impl Future<Output = io::Result<Self>> + Send {
        let addresses = lookup_host(target);
        async {
            match addresses.await?.as_slice() {
                &[only] => Self::connect_to(only).await,
                several => Self::race(several).await,
            }
        }
    }

    async fn race(addresses: &[SocketAddr]) -> io::Result<Self> {
        type Attempt = Pin<Box<dyn Future<Output = io::Result<TcpStream>> + Send>>;
        let mut untried = alternate_families(addresses).into_iter();
        let (mut attempts, mut failure) = (Vec::<Attempt>::new(), None);
        let mut head_start = sleep(HEAD_START);
        poll_fn(|cx| {
            loop {
                let polls = attempts.iter_mut().map(|attempt| attempt.as_mut().poll(cx));
                match polls.enumerate().find(|(_, poll)| poll.is_ready()) {
                    Some((index, Poll::Ready(Err(error)))) => {
                        drop(attempts.swap_remove(index));
                        failure.get_or_insert(error);
                    }
                    Some((_, connected)) => return connected,
                    None if attempts.is_empty() => {}
                    None if untried.len() == 0 => return Poll::Pending,
                    None => ready!(Pin::new(&mut head_start).poll(cx)),
                }
                if let Some(address) = untried.next() {
                    attempts.push(Box::pin(Self::connect_to(address)));
                    head_start = sleep(HEAD_START);
                } else if let Some(error) = failure.take_if(|_| attempts.is_empty()) {
                    return Poll::Ready(Err(error));
                }
            }
        })
        .await
    }

    async fn connect_to(address: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_tcp_nodelay(true)?;
        Self::connect_socket(socket, &address.into()).await
    }

    /// Takes over a connection, and puts it in non-blocking mode.
    pub fn from_std(stream: std::net::TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self::from_socket(stream.into()))
    }

    /// Sets `TCP_NODELAY`. Other options can be set through `AsFd` and `socket2::SockRef`.
    pub fn set_nodelay(&self, on: bool) -> io::Result<()> {
        self.socket().set_tcp_nodelay(on)
    }
}

/// Interleaves IPv4 and IPv6 addresses, so that a family with no route delays the other by only one
/// attempt.
fn alternate_families(addresses: &[SocketAddr]) -> Vec<SocketAddr> {
    let mut seen = [0, 0];
    let rank = |&address: &SocketAddr| {
        let count = &mut seen[usize::from(address.is_ipv6())];
        *count += 1;
        (*count, address)
    };
    let mut ranked: Vec<_> = addresses.iter().map(rank).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, address)| address).collect()
}

impl TcpListener {
    /// Listens on `address`, with the longest accept queue that the system allows. It needs no loop.
    ///
    /// A host name is looked up on the calling thread. On a loop, look it up first with
    /// [`lookup_host`].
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

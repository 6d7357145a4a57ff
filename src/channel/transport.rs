//! What a channel reads from and writes to: a socket, or a test's simulated peer.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

use super::buffer::Buffer;
use super::{Completion, Error, ErrorKind, Message, Promise, Result};
use crate::net::{Stream, TcpStream, UnixStream};
use crate::runtime::time::{sleep, timeout};
use crate::sys::{send_queue, socket};

/// The maximum number of bytes in one read.
pub const READ_SIZE: usize = 64 << 10;

pub enum Transport {
    Tcp(TcpStream),
    Other(Box<OtherTransport>),
    Closed,
}

/// The less common transports. They are boxed to keep a TCP channel small.
pub enum OtherTransport {
    Unix(UnixStream),
    Unconnected(PendingConnect),
    Embedded(SimulatedPeer),
}

type Attempt = Pin<Box<dyn Future<Output = Result<TcpStream>>>>;

/// A client's socket, until it has connected.
pub struct PendingConnect {
    pub time_limit: Duration,
    /// The socket, if `bind` has already made one.
    bound: Option<Socket>,
    pub attempt: Option<(Attempt, Promise)>,
}

/// The peer and the clock of an embedded channel.
pub struct SimulatedPeer {
    pub now: Cell<Instant>,
    /// What the peer has sent. None marks the end of input.
    pub inbound: RefCell<VecDeque<Option<Message<'static>>>>,
    /// What was written to the peer. Each message has a completion that says when it has been sent.
    pub outbound: RefCell<VecDeque<(Message<'static>, Completion)>>,
    /// How many more bytes the peer will accept.
    pub room: Cell<usize>,
    pub unhandled: RefCell<VecDeque<Message<'static>>>,
    pub errors: RefCell<VecDeque<Error>>,
}

impl<T: crate::net::Transport> From<Stream<T>> for Transport {
    fn from(stream: Stream<T>) -> Self {
        let stream: &mut dyn std::any::Any = &mut Some(stream);
        if let Some(tcp) = stream.downcast_mut().and_then(Option::take) {
            return Self::Tcp(tcp);
        }
        let unix = stream.downcast_mut().and_then(Option::take);
        Self::Other(Box::new(OtherTransport::Unix(unix.expect("a stream is TCP or Unix"))))
    }
}

/// Evaluates `$on_stream` for either kind of socket, and `$otherwise` without one.
macro_rules! with_stream {
    ($transport:expr, $stream:ident => $on_stream:expr, $otherwise:expr) => {
        match $transport {
            Transport::Tcp($stream) => $on_stream,
            Transport::Other(other) => match &**other {
                OtherTransport::Unix($stream) => $on_stream,
                _ => $otherwise,
            },
            Transport::Closed => $otherwise,
        }
    };
}

impl Transport {
    pub fn simulated(&self) -> Option<&SimulatedPeer> {
        let Self::Other(other) = self else { return None };
        if let OtherTransport::Embedded(simulated) = &**other { Some(simulated) } else { None }
    }

    pub fn pending_connect(&mut self) -> Option<&mut PendingConnect> {
        let Self::Other(other) = self else { return None };
        if let OtherTransport::Unconnected(pending_connect) = &mut **other {
            Some(pending_connect)
        } else {
            None
        }
    }

    pub fn socket(&self) -> Option<BorrowedFd<'_>> {
        with_stream!(self, stream => Some(stream.as_fd()), None)
    }

    pub fn local_addr(&self) -> Option<SocketAddr> {
        if let Self::Tcp(stream) = self { stream.local_addr().ok() } else { None }
    }

    #[inline]
    pub fn poll_read_ready(&self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        with_stream!(self, stream => stream.poll_read_ready(cx), Poll::Pending)
    }

    #[inline(always)]
    pub fn poll_read(&self, cx: &Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        with_stream!(self, stream => stream.poll_read(cx, buffer), Poll::Pending)
    }

    /// Reads up to `most` bytes onto the end of `buffer`, which has room for them.
    pub fn poll_read_onto(
        &self,
        cx: &Context<'_>,
        buffer: &mut Buffer,
        most: usize,
    ) -> Poll<io::Result<usize>> {
        let receive = |it: &Socket| socket::recv_onto(it.as_fd(), buffer.as_vec(), most);
        with_stream!(self, stream => stream.poll_receive(cx, most, receive), Poll::Pending)
    }

    /// Writes to the peer. Returns `Pending` while there is no connection yet.
    #[inline(always)]
    pub fn poll_write(&self, cx: &Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        with_stream!(self, stream => stream.poll_write_vectored(cx, slices), {
            let Some(SimulatedPeer { room, .. }) = self.simulated() else { return Poll::Pending };
            let taken = room.get().min(slices.iter().map(|slice| slice.len()).sum());
            room.set(room.get() - taken);
            if taken == 0 { Poll::Pending } else { Poll::Ready(Ok(taken)) }
        })
    }

    pub fn close_output(&self) -> io::Result<()> {
        with_stream!(self, stream => stream.shutdown(Shutdown::Write), Ok(()))
    }
}

impl PendingConnect {
    pub fn new(time_limit: Duration) -> Self {
        Self { time_limit, bound: None, attempt: None }
    }

    pub fn bind(&mut self, address: SocketAddr) -> Result {
        let socket = open(address)?;
        socket.bind(&address.into()).map_err(|error| with_address("bind", address, error))?;
        self.bound = Some(socket);
        Ok(())
    }

    pub fn connect(&mut self, address: SocketAddr, promise: Promise) {
        let (bound, time_limit) = (self.bound.take(), self.time_limit);
        let attempt = async move {
            let (socket, raw) = (bound.map_or_else(|| open(address), Ok)?, address.into());
            match timeout(time_limit, TcpStream::connect_socket(socket, &raw)).await {
                Ok(result) => result.map_err(|error| with_address("connect to", address, error)),
                Err(_) => {
                    let cause = format!("cannot connect to {address}: no answer in {time_limit:?}");
                    Err(Error::new(ErrorKind::TimedOut, cause))
                }
            }
        };
        self.attempt = Some((Box::pin(attempt), promise));
    }
}

fn open(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    Ok(socket)
}

fn with_address(action: &str, address: SocketAddr, error: io::Error) -> Error {
    io::Error::new(error.kind(), format!("cannot {action} {address}: {error}")).into()
}

/// Keeps a closed channel's socket open until the peer has acknowledged everything, or has made no
/// progress for `time_limit`. If input arrived at a closed socket, the kernel would reset the
/// connection and drop the replies that it had not yet delivered.
pub async fn linger(stream: TcpStream, time_limit: Duration) {
    const MAX_PAUSE: Duration = Duration::from_millis(100);
    let (mut pause, mut progress) = (Duration::from_millis(1), (usize::MAX, Instant::now()));
    while let Ok(left @ 1..) = send_queue::unacknowledged(stream.as_fd()) {
        if left < progress.0 {
            progress = (left, Instant::now());
        } else if progress.1.elapsed() >= time_limit {
            return;
        }
        // This fails only if the connection is gone, which the read below also detects.
        let _ = stream.shutdown(Shutdown::Write);
        let mut paused = sleep(pause);
        let input_ended = std::future::poll_fn(|cx| {
            loop {
                match with_scratch(|scratch| stream.poll_read(cx, scratch)) {
                    Poll::Ready(Ok(1..)) => {}
                    Poll::Ready(_) => return Poll::Ready(true),
                    Poll::Pending => return Pin::new(&mut paused).poll(cx).map(|()| false),
                }
            }
        });
        if input_ended.await {
            return;
        }
        pause = MAX_PAUSE.min(pause * 2);
    }
}

/// Lends the thread's read buffer, which all of its channels share.
#[inline]
pub fn with_scratch<R>(visit: impl FnOnce(&mut [u8]) -> R) -> R {
    thread_local! {
        static SCRATCH: Cell<Option<Box<[u8]>>> = const { Cell::new(None) };
    }
    let mut scratch = SCRATCH.take().unwrap_or_else(|| vec![0; READ_SIZE].into());
    let result = visit(&mut scratch);
    SCRATCH.set(Some(scratch));
    result
}

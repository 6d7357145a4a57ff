//! A listening socket.

use std::future::poll_fn;
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use socket2::Socket;

use super::accept::{self, Acceptors};
use super::queues::ListenSocket;
use super::{Shutdown, ShutdownGuard, Stream, Transport};
use crate::heartbeat::HandlerName;
use crate::runtime::{Handle, Source};

/// A listening socket: a [`TcpListener`](super::TcpListener) or a
/// [`UnixListener`](super::UnixListener).
#[derive(Debug)]
pub struct Listener<T: Transport> {
    source: Source<Arc<ListenSocket>>,
    transport: PhantomData<T>,
}

impl<T: Transport> Listener<T> {
    pub(super) fn from_socket(socket: Socket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { source: Source::new(ListenSocket::new(socket)), transport: PhantomData })
    }

    /// The address listened on, which tells the port that was picked for port 0.
    pub fn local_addr(&self) -> io::Result<T::Address> {
        Ok(T::address(&self.source.get_ref().socket.local_addr()?))
    }

    /// The next connection. While descriptors have run out, this waits instead of failing.
    pub async fn accept(&self) -> io::Result<(Stream<T>, T::Address)> {
        self.source.get_ref().publish();
        let (socket, peer) =
            accept::accept_with_retries(|cx| accept::poll_accept(&self.source, cx)).await?;
        Ok((Stream::from_socket(socket), T::address(&peer)))
    }

    /// Runs `connection` as a task for each connection, spread evenly over the runtime's loops and
    /// kept from any that is stalled. It ends only if the listener fails; dropping it stops accepting.
    #[track_caller]
    pub fn serve<C, F>(self, connection: C) -> impl Future<Output = io::Result<()>> + Send
    where
        C: Fn(Stream<T>, T::Address) -> F + Send + Sync + 'static,
        F: Future<Output = ()> + 'static,
    {
        let (name, connection) = (HandlerName::here(), Arc::new(connection));
        self.spread(Shutdown::new(), move |group, stream, peer| {
            let connection = connection.clone();
            group.next_loop().spawn_with(name, move || connection(stream, peer));
        })
    }

    /// As [`Self::serve`], until `shutdown` begins. Then the listener closes, and this waits for
    /// the shutdown to finish. A connection's task is dropped if it is still running at the deadline.
    #[track_caller]
    pub fn serve_until<C, F>(
        self,
        shutdown: &Shutdown,
        connection: C,
    ) -> impl Future<Output = io::Result<()>> + Send + use<T, C, F>
    where
        C: Fn(Stream<T>, T::Address) -> F + Send + Sync + 'static,
        F: Future<Output = ()> + 'static,
    {
        self.serve_guarded(HandlerName::here(), shutdown, move |stream, peer, guard| {
            guard.until_deadline(connection(stream, peer))
        })
    }

    /// As [`Self::serve_until`], for a connection that follows the shutdown's phases itself, and
    /// drops its guard once it has closed.
    pub(crate) fn serve_guarded<C, F>(
        self,
        name: HandlerName,
        shutdown: &Shutdown,
        connection: C,
    ) -> impl Future<Output = io::Result<()>> + Send + use<T, C, F>
    where
        C: Fn(Stream<T>, T::Address, ShutdownGuard) -> F + Send + Sync + 'static,
        F: Future<Output: Send> + 'static,
    {
        let (guards, connection) = (shutdown.clone(), Arc::new(connection));
        self.spread(shutdown.clone(), move |group, stream, peer| {
            let (guard, connection) = (guards.guard(), connection.clone());
            group.next_loop().spawn_with(name, move || connection(stream, peer, guard));
        })
    }

    fn spread<S>(
        mut self,
        shutdown: Shutdown,
        start: S,
    ) -> impl Future<Output = io::Result<()>> + Send + use<T, S>
    where
        S: Fn(&Handle, Stream<T>, T::Address) + Send + Sync + 'static,
    {
        self.source.deregister();
        let listening = self.source.get_ref().clone();
        // This guard is taken now, so that the shutdown cannot finish before the accept queue is
        // emptied.
        let accepting = shutdown.guard();
        async move {
            let mut acceptors = Acceptors::start(listening, move |group, socket, peer| {
                start(group, Stream::from_socket(socket), T::address(&peer));
            })?;
            let mut begun = pin!(shutdown.begun());
            poll_fn(|cx| match begun.as_mut().poll(cx) {
                Poll::Ready(()) => Poll::Ready(Ok(())),
                Poll::Pending => acceptors.poll_failure(cx).map(Err),
            })
            .await?;
            acceptors.finish().await;
            drop(accepting);
            shutdown.finished().await;
            Ok(())
        }
    }
}

impl<T: Transport> AsFd for Listener<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.source.get_ref().as_fd()
    }
}

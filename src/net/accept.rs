//! Accepting connections, and spreading them over a group's loops.

use std::future::poll_fn;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use socket2::{SockAddr, SockRef, Socket};

use crate::heartbeat::HandlerName;
use crate::runtime::time::sleep;
use crate::runtime::{Direction, Handle, JoinHandle, Source};
use crate::sys::epoll::Interest;

/// How long accepting pauses when descriptors or memory have run out.
const PAUSE: Duration = Duration::from_millis(25);

/// The next connection. Only an error of the listener itself is returned.
pub async fn accept<L: AsFd>(listener: &Source<L>) -> io::Result<(Socket, SockAddr)> {
    let flags = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    let accept = |listener: &L| SockRef::from(listener).accept4(flags);
    loop {
        let error = match poll_fn(|cx| listener.poll_io(Direction::Read, cx, accept)).await {
            Ok(accepted) => return Ok(accepted),
            Err(error) => error,
        };
        match error.raw_os_error() {
            None | Some(libc::EBADF | libc::EINVAL | libc::ENOTSOCK) => return Err(error),
            Some(libc::ECONNABORTED) => {}
            // The connection stays queued, so trying again at once would spin.
            Some(_) => sleep(PAUSE).await,
        }
    }
}

/// Starts a task for each connection, on each free loop in turn, until dropped or the listener
/// fails. Every loop accepts, so that one that hangs does not close the door.
pub async fn spread<L, F>(
    listener: L,
    name: HandlerName,
    connection: impl Fn(Socket, SockAddr) -> F + Send + Sync + 'static,
) -> io::Error
where
    L: AsFd + Send + Sync + 'static,
    F: Future<Output = ()> + 'static,
{
    let Some(group) = Handle::current() else {
        return io::Error::other("a loopwatch listener must be served on a loopwatch loop");
    };
    let (listener, connection) = (Arc::new(listener), Arc::new(connection));
    let acceptors = group.loops().iter().map(|acceptor| {
        let (listener, connection, group) = (listener.clone(), connection.clone(), group.clone());
        acceptor.spawn_with("(accept)", move || async move {
            let listener = Source::with_interest(listener, Interest::ReadExclusive);
            loop {
                let (socket, peer) = match accept(&listener).await {
                    Ok(accepted) => accepted,
                    Err(error) => return error,
                };
                let connection = connection.clone();
                group.next_loop().spawn_with(name, move || connection(socket, peer));
            }
        })
    });
    let mut acceptors = Acceptors(acceptors.collect());
    poll_fn(|cx| {
        let mut polls =
            acceptors.0.iter_mut().map(|acceptor| std::pin::Pin::new(acceptor).poll(cx));
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
    })
    .await
    .unwrap_or_else(io::Error::from)
}

struct Acceptors(Vec<JoinHandle<io::Error>>);

impl Drop for Acceptors {
    fn drop(&mut self) {
        self.0.iter().for_each(JoinHandle::abort);
    }
}

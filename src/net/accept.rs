//! Accepting connections, and spreading them over a group's loops.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::{SockAddr, Socket};

use super::queues::ListenSocket;
use crate::runtime::time::sleep;
use crate::runtime::{Direction, Handle, JoinHandle, Source, budget, stats};
use crate::sys::epoll::Interest;

/// How long accepting pauses when descriptors or memory have run out.
const RETRY_DELAY: Duration = Duration::from_millis(25);
/// The most connections that a shutdown takes from the queue. This is the kernel's default backlog.
const MAX_FINAL_ACCEPTS: usize = 4096;

type Accepted = (Socket, SockAddr);
type Start = dyn Fn(&Handle, Socket, SockAddr) + Send + Sync;

fn accept_now(listening: &ListenSocket) -> io::Result<Accepted> {
    let accepted = listening.socket.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)?;
    stats::count_accepted();
    Ok(accepted)
}

pub fn poll_accept(
    listener: &Source<Arc<ListenSocket>>,
    cx: &Context<'_>,
) -> Poll<io::Result<Accepted>> {
    listener.poll_io(Direction::Read, cx, |listening| accept_now(listening))
}

/// Returns the next connection from `poll`. It retries after any error except one of the listener
/// itself.
pub async fn accept_with_retries(
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<io::Result<Accepted>>,
) -> io::Result<Accepted> {
    loop {
        let error = match poll_fn(&mut poll).await {
            Ok(accepted) => return Ok(accepted),
            Err(error) => error,
        };
        let Some(code) = error.raw_os_error() else { return Err(error) };
        stats::count_accept_error();
        match code {
            libc::EBADF | libc::EINVAL | libc::ENOTSOCK => return Err(error),
            libc::ECONNABORTED => {}
            // The connection stays queued, so trying again at once would spin.
            _ => sleep(RETRY_DELAY).await,
        }
    }
}

/// Accepts connections until it is dropped. Every loop accepts, so that one hung loop does not keep
/// new clients waiting.
pub struct Acceptors {
    group: Handle,
    listening: Arc<ListenSocket>,
    start: Arc<Start>,
    tasks: Vec<(Arc<EpollEntry>, JoinHandle<io::Error>)>,
}

/// The listener's entry in one loop's epoll set. That loop's accepting task holds it weakly, so
/// that the port closes on time even if the loop hangs or is not running.
struct EpollEntry(Source<Arc<ListenSocket>>);

impl Drop for EpollEntry {
    fn drop(&mut self) {
        // Another process may share the listener, and would lose its wake-ups to this entry.
        self.0.deregister();
    }
}

impl Acceptors {
    /// Hands each connection to `start`, on the loop that accepted it.
    pub fn start(
        listening: Arc<ListenSocket>,
        start: impl Fn(&Handle, Socket, SockAddr) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let group = Handle::current().ok_or_else(|| {
            io::Error::other("a loopwatch listener must be served on a loopwatch loop")
        })?;
        listening.publish();
        let start: Arc<Start> = Arc::new(start);
        let tasks = group.loops().iter().map(|acceptor| {
            let source = Source::with_interest(listening.clone(), Interest::ReadExclusive);
            let entry = Arc::new(EpollEntry(source));
            let (weak, group, start) = (Arc::downgrade(&entry), group.clone(), start.clone());
            (entry, acceptor.spawn_with("(accept)", || keep_accepting(weak, group, start)))
        });
        Ok(Self { tasks: tasks.collect(), group, listening, start })
    }

    /// Becomes ready if the listener fails.
    pub fn poll_failure(&mut self, cx: &mut Context<'_>) -> Poll<io::Error> {
        let mut polls = self.tasks.iter_mut().map(|(_, task)| Pin::new(task).poll(cx));
        let ended = ready!(polls.find(Poll::is_ready).unwrap_or(Poll::Pending));
        Poll::Ready(ended.unwrap_or_else(io::Error::from))
    }

    /// Accepts the connections that the kernel has already completed, since closing the listener
    /// would reset them. Then it closes the listener.
    pub async fn finish(self) {
        for _ in 0..MAX_FINAL_ACCEPTS {
            poll_fn(|cx| budget::spend(cx)).await;
            let Ok((socket, peer)) = accept_now(&self.listening) else { break };
            (self.start)(&self.group, socket, peer);
        }
    }
}

impl Drop for Acceptors {
    fn drop(&mut self) {
        self.tasks.iter().for_each(|(_, task)| task.abort());
    }
}

async fn keep_accepting(entry: Weak<EpollEntry>, group: Handle, start: Arc<Start>) -> io::Error {
    let poll = |cx: &mut Context<'_>| match entry.upgrade() {
        Some(entry) => poll_accept(&entry.0, cx),
        // This task is being aborted.
        None => Poll::Pending,
    };
    loop {
        match accept_with_retries(poll).await {
            Ok((socket, peer)) => start(&group, socket, peer),
            Err(error) => return error,
        }
    }
}

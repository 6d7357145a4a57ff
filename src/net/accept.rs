//! Accepting connections, and spreading them over a group's loops.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::{SockAddr, Socket};

use super::queues::Listening;
use crate::runtime::time::sleep;
use crate::runtime::{Direction, Handle, JoinHandle, Source, budget, stats};
use crate::sys::epoll::Interest;

/// How long accepting pauses when descriptors or memory have run out.
const PAUSE: Duration = Duration::from_millis(25);
/// The most connections taken from the queue at a shutdown: the kernel's default limit for it.
const LAST_CALL: usize = 4096;

type Accepted = (Socket, SockAddr);
type Start = dyn Fn(&Handle, Socket, SockAddr) + Send + Sync;

fn accept_now(listening: &Listening) -> io::Result<Accepted> {
    let accepted = listening.socket.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)?;
    stats::count_accepted();
    Ok(accepted)
}

pub fn poll_accept(
    listener: &Source<Arc<Listening>>,
    cx: &Context<'_>,
) -> Poll<io::Result<Accepted>> {
    listener.poll_io(Direction::Read, cx, |listening| accept_now(listening))
}

/// The next connection from `poll`. Only an error of the listener itself is returned.
pub async fn patiently(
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
            _ => sleep(PAUSE).await,
        }
    }
}

/// Accepts on every loop, so that one that hangs does not close the door, until it is dropped.
pub struct Spreader {
    group: Handle,
    listening: Arc<Listening>,
    start: Arc<Start>,
    acceptors: Vec<(Arc<Door>, JoinHandle<io::Error>)>,
}

/// The listener's place in one loop's epoll set. The loop's acceptor holds it weakly, so that the
/// port closes on time even if that loop hangs or is not running.
struct Door(Source<Arc<Listening>>);

impl Drop for Door {
    fn drop(&mut self) {
        // Another process may share the listener, and would lose its wake-ups to this entry.
        self.0.leave();
    }
}

impl Spreader {
    /// Hands each connection to `start`, on the loop that accepted it.
    pub fn start(
        listening: Arc<Listening>,
        start: impl Fn(&Handle, Socket, SockAddr) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let group = Handle::current().ok_or_else(|| {
            io::Error::other("a loopwatch listener must be served on a loopwatch loop")
        })?;
        listening.publish();
        let start: Arc<Start> = Arc::new(start);
        let acceptors = group.loops().iter().map(|acceptor| {
            let source = Source::with_interest(listening.clone(), Interest::ReadExclusive);
            let door = Arc::new(Door(source));
            let (weak, group, start) = (Arc::downgrade(&door), group.clone(), start.clone());
            (door, acceptor.spawn_with("(accept)", || keep_accepting(weak, group, start)))
        });
        Ok(Self { acceptors: acceptors.collect(), group, listening, start })
    }

    /// Ready if the listener has failed.
    pub fn poll_failure(&mut self, cx: &mut Context<'_>) -> Poll<io::Error> {
        let mut polls = self.acceptors.iter_mut().map(|(_, task)| Pin::new(task).poll(cx));
        let ended = ready!(polls.find(Poll::is_ready).unwrap_or(Poll::Pending));
        Poll::Ready(ended.unwrap_or_else(io::Error::from))
    }

    /// Takes in the connections that the kernel has already completed, since closing the listener
    /// would reset them, and then closes it.
    pub async fn finish(self) {
        for _ in 0..LAST_CALL {
            poll_fn(|cx| budget::spend(cx)).await;
            let Ok((socket, peer)) = accept_now(&self.listening) else { break };
            (self.start)(&self.group, socket, peer);
        }
    }
}

impl Drop for Spreader {
    fn drop(&mut self) {
        self.acceptors.iter().for_each(|(_, task)| task.abort());
    }
}

async fn keep_accepting(door: Weak<Door>, group: Handle, start: Arc<Start>) -> io::Error {
    let poll = |cx: &mut Context<'_>| match door.upgrade() {
        Some(door) => poll_accept(&door.0, cx),
        // This task is being aborted.
        None => Poll::Pending,
    };
    loop {
        match patiently(poll).await {
            Ok((socket, peer)) => start(&group, socket, peer),
            Err(error) => return error,
        }
    }
}

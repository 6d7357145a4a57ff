//! Signals as events.

use std::future::poll_fn;
use std::io;
use std::os::fd::AsFd;
use std::task::{Context, Poll};
use std::time::Duration;

use super::Shutdown;
use crate::runtime::{Direction, Source};
use crate::sys::catch::{Catcher, Repeat};
use crate::sys::epoll::{Epoll, Events, Interest};

/// A signal's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Signal(pub i32);

impl Signal {
    /// `SIGHUP`, by custom a request to reload.
    pub const HANGUP: Self = Self(libc::SIGHUP);
    /// `SIGINT`, which Ctrl-C sends.
    pub const INTERRUPT: Self = Self(libc::SIGINT);
    /// `SIGQUIT`.
    pub const QUIT: Self = Self(libc::SIGQUIT);
    /// `SIGTERM`, with which a supervisor asks the process to end.
    pub const TERMINATE: Self = Self(libc::SIGTERM);
    /// `SIGUSR1`.
    pub const USER_1: Self = Self(libc::SIGUSR1);
    /// `SIGUSR2`.
    pub const USER_2: Self = Self(libc::SIGUSR2);
    /// `SIGCHLD`.
    pub const CHILD: Self = Self(libc::SIGCHLD);
    /// `SIGWINCH`.
    pub const WINDOW_CHANGE: Self = Self(libc::SIGWINCH);
}

/// Signals that the process receives, from the moment that this is made.
///
/// Each `Signals` gets every one, and a handler that was installed earlier still runs. A signal
/// that has once been caught no longer has its default effect, even after this is dropped.
///
/// ```no_run
/// use loopwatch::net::{Signal, Signals};
///
/// let signals = Signals::new([Signal::HANGUP, Signal::TERMINATE])?;
/// loopwatch::Runtime::new()?.block_on(async {
///     while signals.recv().await? == Signal::HANGUP {
///         println!("reloading");
///     }
///     std::io::Result::Ok(())
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Signals(Source<Catcher>);

impl Signals {
    /// Starts catching `signals`. It needs no loop.
    pub fn new(signals: impl IntoIterator<Item = Signal>) -> io::Result<Self> {
        let catcher = Catcher::new(signals.into_iter().map(|signal| signal.0), Repeat::Merges)?;
        Ok(Self(Source::with_interest(catcher, Interest::Read)))
    }

    /// The next signal. One that came several times since it was last received is given once.
    pub async fn recv(&self) -> io::Result<Signal> {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// The polling form of [`Self::recv`].
    pub fn poll_recv(&self, cx: &Context<'_>) -> Poll<io::Result<Signal>> {
        let take = |catcher: &Catcher| catcher.take().ok_or(io::ErrorKind::WouldBlock.into());
        self.0.poll_io(Direction::Read, cx, take).map_ok(Signal)
    }
}

impl Shutdown {
    /// A shutdown that `SIGTERM` or `SIGINT` begins, with `grace`. Another signal, half a second
    /// or more later, kills the process even while every loop hangs. Call it once: it keeps a thread
    /// until the first signal.
    pub fn on_signals(grace: Duration) -> io::Result<Self> {
        let (shutdown, epoll) = (Self::new(), Epoll::new()?);
        let catcher = Catcher::new([libc::SIGTERM, libc::SIGINT], Repeat::Kills)?;
        epoll.add(catcher.as_fd(), 0, Interest::Read)?;
        let to_begin = shutdown.clone();
        std::thread::Builder::new().name("loopwatch-term".into()).spawn(move || {
            while !catcher.has_caught() {
                epoll.wait(&mut Events::with_capacity(1), true);
            }
            // The handlers stay installed, so that a second signal kills the process.
            std::mem::forget(catcher);
            to_begin.begin(grace);
        })?;
        Ok(shutdown)
    }
}

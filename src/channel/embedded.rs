//! A channel with no socket and no loop, for testing handlers.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use super::core::{Core, Phase};
use super::driver::Driver;
use super::transport::{OtherTransport, SimulatedPeer, Transport};
use super::{Channel, Message, Options, Pipeline, Promise, Result};
use crate::runtime::time::Deadline;

/// A channel whose peer and clock are the test's. It runs the same code as an accepted channel.
///
/// Each method that acts runs the channel until it has nothing left to do, and returns the oldest
/// error that has reached the tail and not yet been returned.
///
/// ```
/// use loopwatch::channel::{EmbeddedChannel, Lines};
///
/// let mut channel = EmbeddedChannel::new(|pipeline| pipeline.add_last("lines", Lines::new()))?;
/// channel.write_inbound("one\r\ntw")?;
/// assert_eq!(channel.read_inbound().unwrap().text()?, "one");
/// assert!(channel.read_inbound().is_none());
/// channel.write_outbound("reply")?;
/// assert_eq!(channel.outbound_bytes(), b"reply\n");
/// # Ok::<(), loopwatch::channel::Error>(())
/// ```
pub struct EmbeddedChannel {
    driver: Driver,
    woken: Arc<Woken>,
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Release);
    }
}

impl EmbeddedChannel {
    /// A connected channel with the pipeline that `init` builds.
    pub fn new(init: impl FnOnce(&Pipeline<'_>) -> Result) -> Result<Self> {
        Self::with_options(Options::new(), init)
    }

    /// As [`Self::new`], with options.
    pub fn with_options(
        mut options: Options,
        init: impl FnOnce(&Pipeline<'_>) -> Result,
    ) -> Result<Self> {
        options.pause_when_unwritable.get_or_insert(true);
        let peer = SimulatedPeer {
            now: Cell::new(Deadline::now().instant()),
            inbound: RefCell::default(),
            outbound: RefCell::default(),
            room: Cell::new(usize::MAX),
            unhandled: RefCell::default(),
            errors: RefCell::default(),
        };
        let core = Core::new(Transport::Other(Box::new(OtherTransport::Embedded(peer))), options);
        let woken = Arc::new(Woken(AtomicBool::new(true)));
        let mut channel = Self { driver: Driver::start(core, None, init), woken };
        channel.run().map(|()| channel)
    }

    /// The pipeline. After an operation on it, [`run`](Self::run) lets the consequences happen.
    pub fn pipeline(&self) -> Pipeline<'_> {
        Pipeline { core: self.core() }
    }

    /// A handle to the channel. What other threads give it waits for [`run`](Self::run).
    pub fn channel(&self) -> Channel {
        self.pipeline().channel()
    }

    /// Makes the peer send a message, as one batch. The message waits while the channel is not
    /// reading.
    pub fn write_inbound<'m>(&mut self, message: impl Into<Message<'m>>) -> Result {
        let message = message.into().into_owned();
        self.with_peer(|peer| peer.inbound.borrow_mut().push_back(Some(message)));
        self.run()
    }

    /// Makes the peer finish sending.
    pub fn close_input(&mut self) -> Result {
        self.with_peer(|peer| peer.inbound.borrow_mut().push_back(None));
        self.run()
    }

    /// The next message that reached the tail.
    pub fn read_inbound(&mut self) -> Option<Message<'static>> {
        self.with_peer(|peer| peer.unhandled.borrow_mut().pop_front())
    }

    /// Writes and flushes a message from the tail, and returns that write's failure too.
    pub fn write_outbound<'m>(&mut self, message: impl Into<Message<'m>>) -> Result {
        let sent = self.pipeline().send(message);
        self.run()?;
        sent.result().unwrap_or(Ok(()))
    }

    /// The next message that the peer has received in full. It need not be bytes.
    pub fn read_outbound(&mut self) -> Option<Message<'static>> {
        self.with_peer(|peer| {
            let mut outbound = peer.outbound.borrow_mut();
            std::iter::from_fn(|| outbound.pop_front_if(|(_, sent)| sent.is_done()))
                .find(|(_, sent)| sent.result().is_some_and(|result| result.is_ok()))
                .map(|(message, _)| message)
        })
    }

    /// Takes every message that the peer has received, and joins their bytes.
    ///
    /// # Panics
    /// If one of them is not bytes.
    #[track_caller]
    pub fn outbound_bytes(&mut self) -> Vec<u8> {
        let mut all = Vec::new();
        while let Some(message) = self.read_outbound() {
            all.extend_from_slice(message.bytes().expect("the peer receives only bytes"));
        }
        all
    }

    /// Sets how many more bytes the peer will take. Zero is a peer that has stopped reading, and
    /// `usize::MAX`, the default, is one that takes everything.
    pub fn set_peer_room(&mut self, bytes: usize) -> Result {
        self.with_peer(|peer| peer.room.set(bytes));
        self.run()
    }

    /// The time on the virtual clock.
    pub fn now(&self) -> Instant {
        self.core().now()
    }

    /// Moves the clock on, stopping at each deadline on the way to run what is due.
    pub fn advance(&mut self, time: Duration) -> Result {
        let end = Deadline::from(self.now()).after(time);
        self.run()?;
        while let Some(due) = self.core().next_deadline().filter(|&due| due <= end)
            && due > self.now().into()
        {
            self.set_clock(due)?;
        }
        self.set_clock(end)
    }

    /// Moves the clock on in one step, as if the loop had been stalled, and runs what is overdue.
    pub fn stall(&mut self, time: Duration) -> Result {
        self.set_clock(Deadline::from(self.now()).after(time))
    }

    /// Tells the channel that its server is shutting down.
    pub fn drain(&mut self) -> Result {
        self.core().drain();
        self.run()
    }

    /// Closes the channel from the tail.
    pub fn close(&mut self) -> Result {
        self.pipeline().close_with(Promise::NONE);
        self.run()
    }

    /// Whether the channel has closed and its handlers have been removed.
    pub fn is_closed(&self) -> bool {
        self.core().phase.get() == Phase::Terminated
    }

    /// Runs the channel until it has nothing left to do at this time.
    pub fn run(&mut self) -> Result {
        let waker = Waker::from(self.woken.clone());
        self.woken.0.store(true, Ordering::Release);
        while !self.is_closed() && (self.woken.0.swap(false, Ordering::Acquire) || self.is_due()) {
            let _ = Pin::new(&mut self.driver).poll(&mut Context::from_waker(&waker));
        }
        self.with_peer(|peer| peer.errors.borrow_mut().pop_front()).map_or(Ok(()), Err)
    }

    fn is_due(&self) -> bool {
        self.core().next_deadline().is_some_and(|due| due <= self.now().into())
    }

    fn set_clock(&mut self, now: Deadline) -> Result {
        self.with_peer(|peer| peer.now.set(now.instant()));
        self.run()
    }

    fn core(&self) -> &Rc<Core> {
        &self.driver.core
    }

    fn with_peer<R>(&self, visit: impl FnOnce(&SimulatedPeer) -> R) -> R {
        visit(self.core().transport.borrow().simulated().expect("the transport never changes"))
    }
}

impl fmt::Debug for EmbeddedChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EmbeddedChannel").field(&self.pipeline()).finish()
    }
}

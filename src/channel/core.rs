//! The state of one channel, which never leaves its loop.
//!
//! No `RefCell` here stays borrowed across a call to user code, because that code may call back
//! into the channel.

use std::cell::{Cell, OnceCell, RefCell};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::task::Waker;
use std::time::Instant;

use super::mailbox::MailboxReceiver;
use super::node::Links;
use super::promise::Waiters;
use super::timers::Timers;
use super::transport::Transport;
use super::write_queue::WriteQueue;
use super::{Error, Options};
use crate::heartbeat::HeartbeatWriter;
use crate::net::ShutdownGuard;
use crate::runtime::time::Deadline;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Unconnected,
    Active,
    /// The channel is sending what is left. It reads nothing more and accepts no more writes.
    Closing,
    /// The channel has finished with its socket. Its task has yet to fire the last events.
    Closed,
    /// The handlers are being removed, or have been.
    Terminated,
}

#[derive(Clone, Copy)]
pub enum Flag {
    /// `registered` has fired, and `unregistered` has not.
    Registered = 1,
    /// `active` has fired, so `inactive` must fire too.
    ActiveFired = 1 << 1,
    /// Pending writes have passed the high water mark, and not yet fallen below the low one.
    Unwritable = 1 << 2,
    /// A handler has asked for a read, which matters while auto-read is off.
    ReadRequested = 1 << 3,
    InputClosed = 1 << 4,
    /// No more writes are accepted.
    OutputClosing = 1 << 5,
    /// The socket's sending half is shut down.
    OutputClosed = 1 << 6,
    Deregistered = 1 << 7,
    Draining = 1 << 8,
    /// A decoder has stopped between frames, and still holds input.
    InputHeld = 1 << 9,
    /// `send` is running further up the stack.
    Sending = 1 << 10,
    /// Flushed bytes are waiting for room in the socket.
    SocketFull = 1 << 11,
    /// The channel's task is being polled.
    Polling = 1 << 12,
    /// The channel's task must be polled again.
    Notified = 1 << 13,
    Embedded = 1 << 14,
    /// At least one handler has paused reads.
    Paused = 1 << 15,
}

/// The state of one channel. Every connection has one, so it is kept small.
pub struct Core {
    pub links: Links,
    pub transport: RefCell<Transport>,
    pub write_queue: Cell<Option<Box<WriteQueue>>>,
    /// Bytes in the write queue, plus those of writes that wait at a handler.
    pub pending: Cell<usize>,
    pub extras: OnceCell<Box<Extras>>,
    pub waker: OnceCell<Waker>,
    /// The loop's heartbeat, if the loop is watched.
    pub heartbeat: Option<Rc<HeartbeatWriter>>,
    pub options: Cell<Options>,
    pub phase: Cell<Phase>,
    flags: Cell<u16>,
    /// A copy of the peer's address. The kernel forgets it at a reset, just when a handler wants to
    /// log it. Port 0 means that there is none.
    peer: Cell<(Ipv6Addr, u16)>,
}

/// State that most connections never need, so it is allocated on first use.
#[derive(Default)]
pub struct Extras {
    pub timers: RefCell<Timers>,
    pub receiver: OnceCell<MailboxReceiver>,
    /// Once a shutdown has begun, this makes it wait for the channel.
    pub guard: RefCell<Option<ShutdownGuard>>,
    /// When a closing channel will stop waiting for its peer.
    pub linger_deadline: Cell<Option<Deadline>>,
    /// When the socket last accepted bytes. It is tracked only once an idle timeout has set it.
    pub last_sent: Cell<Option<Instant>>,
    /// Whether a message that reached the tail has been logged.
    pub has_warned: Cell<bool>,
    /// The error that closed the channel, if one did.
    pub cause: OnceCell<Error>,
    pub await_close: RefCell<Waiters>,
    pub await_output_close: RefCell<Waiters>,
    pub await_deregistration: RefCell<Waiters>,
    pub await_writable: RefCell<Waiters>,
}

impl Core {
    pub fn new(mut transport: Transport, options: Options) -> Rc<Self> {
        let phase =
            if transport.pending_connect().is_some() { Phase::Unconnected } else { Phase::Active };
        Rc::new(Self {
            links: Links::default(),
            flags: Cell::new(transport.simulated().map_or(0, |_| Flag::Embedded as u16)),
            heartbeat: HeartbeatWriter::current(),
            transport: RefCell::new(transport),
            write_queue: Cell::new(None),
            pending: Cell::new(0),
            extras: OnceCell::new(),
            waker: OnceCell::new(),
            options: Cell::new(options),
            phase: Cell::new(phase),
            peer: Cell::new((Ipv6Addr::UNSPECIFIED, 0)),
        })
    }

    #[inline]
    pub fn is(&self, flag: Flag) -> bool {
        self.flags.get() & flag as u16 != 0
    }

    /// Sets or clears a flag, and returns its previous value.
    #[inline]
    pub fn set(&self, flag: Flag, on: bool) -> bool {
        let (was, others) = (self.is(flag), self.flags.get() & !(flag as u16));
        self.flags.set(if on { others | flag as u16 } else { others });
        was
    }

    pub fn extras(&self) -> &Extras {
        self.extras.get_or_init(Box::default)
    }

    /// Schedules the channel's task. If the task is being polled, it will be polled again.
    pub fn wake(&self) {
        if !self.set(Flag::Notified, true) && !self.is(Flag::Polling) {
            self.waker.get().into_iter().for_each(Waker::wake_by_ref);
        }
    }

    pub fn set_phase(&self, phase: Phase) {
        self.phase.set(phase);
        self.publish_status();
        self.wake();
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.phase.get() == Phase::Active
    }

    #[inline]
    pub fn is_embedded(&self) -> bool {
        self.is(Flag::Embedded)
    }

    #[inline]
    pub fn takes_writes(&self) -> bool {
        self.phase.get() < Phase::Closing && !self.is(Flag::OutputClosing)
    }

    #[inline]
    pub fn is_writable(&self) -> bool {
        self.takes_writes() && !self.is(Flag::Unwritable)
    }

    #[inline]
    fn applies_back_pressure(&self) -> bool {
        self.is(Flag::Unwritable) && self.options.get().pause_when_unwritable == Some(true)
    }

    /// Whether a decoder should keep its remaining frames for later.
    #[inline]
    pub fn wants_input_held(&self) -> bool {
        self.is(Flag::Paused) || self.applies_back_pressure()
    }

    /// Whether the channel may read. Being unwritable stops it only if the socket is also full,
    /// because writes that are not yet flushed may be waiting for more input.
    #[inline]
    pub fn takes_input(&self) -> bool {
        let is_backed_up = self.applies_back_pressure() && self.is(Flag::SocketFull);
        self.is_active() && !(self.is(Flag::Paused) || self.is(Flag::Deregistered) || is_backed_up)
    }

    pub fn update_paused(&self) {
        let paused = self.links.nodes().any(|node| node.pauses_reads.get());
        self.set(Flag::Paused, paused);
        if !paused {
            self.wake();
        }
    }

    pub fn now(&self) -> Instant {
        self.transport.borrow().simulated().map_or_else(Instant::now, |peer| peer.now.get())
    }

    pub fn peer_addr(&self) -> Option<SocketAddr> {
        let (ip, port) = self.peer.get();
        (port != 0).then(|| (ip.to_canonical(), port).into())
    }

    pub fn set_peer_addr(&self, peer: SocketAddr) {
        let ip = match peer.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        self.peer.set((ip, peer.port()));
    }
}

//! A channel's state, which stays on its loop.
//!
//! No borrow of a `RefCell` here is held across a call of user code, since that code may come back.

use std::cell::{Cell, OnceCell, RefCell};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::task::Waker;
use std::time::Instant;

use super::event::Inbound;
use super::handle::Attachment;
use super::node::Links;
use super::outbox::Outbox;
use super::promise::Waiters;
use super::timers::Timers;
use super::transport::Transport;
use super::{Error, Options, dispatch, stats};
use crate::heartbeat::HeartbeatWriter;
use crate::net::ShutdownGuard;
use crate::runtime::time::Deadline;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Unconnected,
    Active,
    /// Sending what is left. Nothing more is read or accepted for writing.
    Closing,
    /// Done with the socket. The last events are still to fire, from the channel's own task.
    Closed,
    /// The handlers are being removed, or have been.
    Gone,
}

#[derive(Clone, Copy)]
pub enum Flag {
    Registered = 1,
    /// `active` has fired, so `inactive` is owed.
    Announced = 1 << 1,
    Unwritable = 1 << 2,
    ReadRequested = 1 << 3,
    InputClosed = 1 << 4,
    OutputClosing = 1 << 5,
    OutputClosed = 1 << 6,
    Deregistered = 1 << 7,
    Draining = 1 << 8,
    /// Some handler holds input back.
    InputHeld = 1 << 9,
    /// A flush is under way further up the stack.
    Sending = 1 << 10,
    /// Flushed bytes wait for the socket.
    Blocked = 1 << 11,
    /// The channel's task is running.
    Driving = 1 << 12,
    /// It must run again.
    Stirred = 1 << 13,
    Embedded = 1 << 14,
    /// Some handler pauses reads.
    Paused = 1 << 15,
}

/// Every connection has one of these, so it is kept small.
pub struct Core {
    pub links: Links,
    pub transport: RefCell<Transport>,
    pub outbox: Cell<Option<Box<Outbox>>>,
    /// Bytes in the outbox, and those of writes that wait at a handler.
    pub pending: Cell<usize>,
    pub extras: OnceCell<Box<Extras>>,
    pub waker: OnceCell<Waker>,
    /// The loop's, if it is watched.
    pub writer: Option<Rc<HeartbeatWriter>>,
    pub options: Cell<Options>,
    pub phase: Cell<Phase>,
    flags: Cell<u16>,
    /// The kernel forgets the peer at a reset, just when a handler wants to log it. Port 0 is none.
    peer: Cell<(Ipv6Addr, u16)>,
}

/// What a plain connection never needs.
#[derive(Default)]
pub struct Extras {
    pub timers: RefCell<Timers>,
    pub attachment: OnceCell<Attachment>,
    /// Keeps a shutdown that has begun waiting for this channel.
    pub guard: RefCell<Option<ShutdownGuard>>,
    /// When a closing channel stops waiting for its peer.
    pub give_up_at: Cell<Option<Deadline>>,
    /// When the socket last took bytes, if anyone has asked.
    pub last_sent: Cell<Option<Instant>>,
    /// Whether a message that reached the tail has been logged.
    pub has_warned: Cell<bool>,
    /// Why the channel closed, if by an error.
    pub cause: OnceCell<Error>,
    pub await_close: RefCell<Waiters>,
    pub await_output_close: RefCell<Waiters>,
    pub await_deregistration: RefCell<Waiters>,
    pub await_writable: RefCell<Waiters>,
}

impl Core {
    pub fn new(mut transport: Transport, options: Options) -> Rc<Self> {
        let phase = if transport.dialer().is_some() { Phase::Unconnected } else { Phase::Active };
        Rc::new(Self {
            links: Links::default(),
            flags: Cell::new(transport.simulated().map_or(0, |_| Flag::Embedded as u16)),
            writer: HeartbeatWriter::current(),
            transport: RefCell::new(transport),
            outbox: Cell::new(None),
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

    /// Returns what the flag was.
    #[inline]
    pub fn set(&self, flag: Flag, on: bool) -> bool {
        let (was, others) = (self.is(flag), self.flags.get() & !(flag as u16));
        self.flags.set(if on { others | flag as u16 } else { others });
        was
    }

    pub fn extras(&self) -> &Extras {
        self.extras.get_or_init(Box::default)
    }

    /// Has the channel's task look at everything again.
    pub fn wake(&self) {
        if !self.set(Flag::Stirred, true) && !self.is(Flag::Driving) {
            self.waker.get().into_iter().for_each(Waker::wake_by_ref);
        }
    }

    pub fn enter(&self, phase: Phase) {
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
    fn pushes_back(&self) -> bool {
        self.is(Flag::Unwritable) && self.options.get().pause_when_unwritable == Some(true)
    }

    /// Whether a decoder should keep its remaining frames for later.
    #[inline]
    pub fn wants_input_held(&self) -> bool {
        self.is(Flag::Paused) || self.pushes_back()
    }

    /// Writes that were never flushed stop nothing: the flush may wait for more input.
    #[inline]
    pub fn takes_input(&self) -> bool {
        let is_backed_up = self.pushes_back() && self.is(Flag::Blocked);
        self.is_active() && !(self.is(Flag::Paused) || self.is(Flag::Deregistered) || is_backed_up)
    }

    pub fn review_pauses(&self) {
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

    pub fn set_options(self: &Rc<Self>, mut options: Options) {
        let pauses = self.options.get().pause_when_unwritable;
        options.pause_when_unwritable = options.pause_when_unwritable.or(pauses);
        if self.options.replace(options) != options {
            self.publish_status();
            self.wake();
            self.add_pending(0);
            self.remove_pending(0);
        }
    }

    #[inline]
    pub fn add_pending(self: &Rc<Self>, bytes: usize) {
        self.pending.set(self.pending.get() + bytes);
        if self.pending.get() > self.options.get().high_mark as usize && !self.is(Flag::Unwritable)
        {
            self.change_writability(false);
        }
    }

    /// Lowers the count without looking at the water marks.
    #[inline]
    pub fn forget_pending(&self, bytes: usize) {
        self.pending.set(self.pending.get() - bytes);
    }

    #[inline]
    pub fn remove_pending(self: &Rc<Self>, bytes: usize) {
        self.forget_pending(bytes);
        if self.is(Flag::Unwritable) && self.pending.get() < self.options.get().low_mark as usize {
            self.change_writability(true);
        }
    }

    #[cold]
    fn change_writability(self: &Rc<Self>, writable: bool) {
        self.set(Flag::Unwritable, !writable);
        stats::adjust(|gauges| &gauges.unwritable, if writable { -1 } else { 1 });
        self.publish_status();
        if writable {
            self.wake();
        }
        if self.takes_writes() {
            dispatch::inbound(self, &self.links, Inbound::Writability(writable));
        }
        if let Some(extras) = self.extras.get().filter(|_| self.is_writable()) {
            extras.await_writable.take().complete(&Ok(()));
        }
    }
}

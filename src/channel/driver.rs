//! A channel's task: from the first event, through each turn of reading and sending, to the last.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use super::core::{Core, Flag, Phase};
use super::crew::Crew;
use super::error::guarded;
use super::event::Inbound;
use super::node::Links;
use super::transport::{self, Transport};
use super::{Error, ErrorKind, Message, Pipeline, Promise, Result, dispatch};
use crate::net::{self, TcpStream};
use crate::runtime::time::Deadline;

/// Runs a channel. If it is dropped early, as when the runtime shuts down, the channel is aborted
/// and its handlers still see their last events.
pub struct Driver {
    pub core: Rc<Core>,
    crew: Option<Rc<Crew>>,
}

impl Driver {
    /// Builds the pipeline and fires the first events. A failure closes the channel.
    pub fn start(
        core: Rc<Core>,
        crew: Option<Rc<Crew>>,
        init: impl FnOnce(&Pipeline<'_>) -> Result,
    ) -> Self {
        match guarded(|| init(&Pipeline { core: &core })) {
            Err(error) => {
                core.report(error);
                core.abort(None);
            }
            Ok(()) if core.phase.get() < Phase::Closing => {
                core.set(Flag::Registered, true);
                core.fire(Inbound::Registered);
                core.announce();
            }
            Ok(()) => {}
        }
        Self { core, crew }
    }
}

impl Future for Driver {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { core, crew } = &*self;
        core.waker.get_or_init(|| cx.waker().clone());
        core.set(Flag::Driving, true);
        core.set(Flag::Stirred, false);
        core.take_turn(cx);
        let guard = core.extras.get().map(|extras| &extras.guard);
        match guard.and_then(|guard| Some(guard.borrow_mut().as_mut()?.poll_phase(cx))) {
            Some(net::Phase::Draining) => core.drain(),
            Some(net::Phase::Expired) => {
                let cause = "the channel was still open at the shutdown's deadline";
                core.abort(Some(Error::new(ErrorKind::TimedOut, cause)));
            }
            Some(net::Phase::Running) | None => {}
        }
        if core.phase.get() >= Phase::Closed {
            let (patience, guard) = (core.options.get().patience(), guard.and_then(RefCell::take));
            if let Some(stream) = core.tear_down() {
                let guard = guard.or_else(|| crew.as_deref().map(Crew::guard));
                crate::spawn_named("(linger)", async move {
                    let lingering = transport::linger(stream, patience);
                    match guard {
                        Some(guard) => drop(guard.until_deadline(lingering).await),
                        None => lingering.await,
                    }
                });
            }
            return Poll::Ready(());
        }
        core.set_alarm(cx);
        core.set(Flag::Driving, false);
        if core.is(Flag::Stirred) {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if self.core.phase.get() != Phase::Gone {
            let _guard = self.core.extras.get().map(|extras| extras.guard.take());
            self.core.abort(None);
            self.core.tear_down();
        }
    }
}

impl Core {
    fn fire(self: &Rc<Self>, event: Inbound<'_>) {
        dispatch::inbound(self, &self.links, event);
    }

    fn announce(self: &Rc<Self>) {
        if self.is_active() && !self.set(Flag::Announced, true) {
            self.fire(Inbound::Active);
        }
    }

    pub fn drain(self: &Rc<Self>) {
        if self.phase.get() < Phase::Closing && !self.set(Flag::Draining, true) {
            self.fire(Inbound::Draining);
        }
    }

    /// One batch of each kind of work, so that a busy channel shares its loop.
    fn take_turn(self: &Rc<Self>, cx: &mut Context<'_>) {
        if self.extras.get().is_some() {
            self.read_mail(cx);
            self.run_due_timers();
            self.finish_deregistering();
        }
        if self.phase.get() == Phase::Unconnected {
            self.poll_connect(cx);
        }
        if self.is(Flag::Blocked) {
            self.send();
        }
        if self.takes_input() {
            self.take_input(cx);
        }
        if self.is(Flag::OutputClosing) {
            self.continue_closing(cx);
        }
    }

    fn poll_connect(self: &Rc<Self>, cx: &mut Context<'_>) {
        let mut transport = self.transport.borrow_mut();
        let Some(attempt) = transport.dialer().map(|dialer| &mut dialer.attempt) else { return };
        let Some(Poll::Ready(result)) = attempt.as_mut().map(|it| it.0.as_mut().poll(cx)) else {
            return;
        };
        let promise = attempt.take().map_or(Promise::NONE, |(_, promise)| promise);
        drop(transport);
        match result {
            Ok(stream) => {
                stream.peer_addr().into_iter().for_each(|peer| self.set_peer_addr(peer));
                self.transport.replace(Transport::Tcp(stream));
                self.enter(Phase::Active);
                self.publish_addresses();
                self.announce();
                promise.succeed();
            }
            Err(error) => {
                self.abort(Some(error.clone()));
                self.fail(promise, error);
            }
        }
    }

    fn take_input(self: &Rc<Self>, cx: &Context<'_>) {
        if self.set(Flag::InputHeld, false) {
            // The socket waits for the next turn, since the frames may be held back again.
            self.wake();
            for node in self.links.nodes().collect::<Vec<_>>().iter().rev() {
                if node.holds_input.replace(false) {
                    super::Context { core: self, node }.deliver(Inbound::Read(b"".into()));
                }
            }
            return self.fire(Inbound::ReadComplete);
        }
        if !self.wants_to_read() {
            return;
        }
        if self.is_embedded() {
            let next = self.transport.borrow().simulated().map(|it| it.inbound.take());
            return self.take_simulated_input(next.unwrap_or_default());
        }
        transport::with_scratch(|scratch| {
            let read = self.transport.borrow().poll_read(cx, scratch);
            match read {
                Poll::Ready(Ok(0)) => self.end_input(&self.links),
                Poll::Ready(Ok(length)) => {
                    self.set(Flag::ReadRequested, false);
                    dispatch::read(self, &self.links, Message::from(&scratch[..length]));
                    self.fire(Inbound::ReadComplete);
                    if self.wants_to_read()
                        && self.transport.borrow().poll_read_ready(cx).is_ready()
                    {
                        self.wake();
                    }
                }
                Poll::Ready(Err(error)) => self.break_off(error.into()),
                Poll::Pending => {}
            }
        });
    }

    #[inline]
    fn wants_to_read(&self) -> bool {
        !self.is(Flag::InputClosed)
            && (self.options.get().is_auto_read() || self.is(Flag::ReadRequested))
    }

    fn take_simulated_input(
        self: &Rc<Self>,
        mut waiting: std::collections::VecDeque<Option<Message<'static>>>,
    ) {
        match waiting.pop_front() {
            Some(Some(message)) => {
                self.set(Flag::ReadRequested, false);
                dispatch::read(self, &self.links, message);
                self.fire(Inbound::ReadComplete);
            }
            Some(None) => self.end_input(&self.links),
            None => return,
        }
        self.transport.borrow().simulated().map(|peer| peer.inbound.replace(waiting));
        self.wake();
    }

    /// Reads no more, and tells the handlers after `from` that the peer has finished.
    pub fn end_input(self: &Rc<Self>, from: &Links) {
        self.set(Flag::InputClosed, true);
        dispatch::inbound(self, from, Inbound::InputClosed);
        if self.is_active() && (!self.options.get().is_half_close() || self.is(Flag::OutputClosed))
        {
            self.close_from_tail(Promise::NONE);
        }
    }

    fn finish_deregistering(self: &Rc<Self>) {
        if self.is(Flag::Deregistered) {
            if self.set(Flag::Registered, false) {
                self.fire(Inbound::Unregistered);
            }
            self.extras().await_deregistration.take().complete(&Ok(()));
        }
    }

    fn continue_closing(self: &Rc<Self>, cx: &Context<'_>) {
        match self.phase.get() {
            Phase::Closing if self.is(Flag::Blocked) => self.wait_for_peer(cx),
            Phase::Closing => self.enter(Phase::Closed),
            Phase::Active if !self.is(Flag::Blocked) && !self.set(Flag::OutputClosed, true) => {
                let result = self.transport.borrow().close_output().map_err(Error::from);
                self.extras().await_output_close.take().complete(&result);
                if self.is(Flag::InputClosed) {
                    self.close_from_tail(Promise::NONE);
                }
            }
            _ => {}
        }
    }

    fn wait_for_peer(self: &Rc<Self>, cx: &Context<'_>) {
        let now = Deadline::from(self.now());
        if self.extras().give_up_at.get().is_none() {
            self.renew_patience();
        }
        if self.extras().give_up_at.get() <= Some(now) {
            let (left, patience) = (self.pending.get(), self.options.get().patience());
            let cause = format!("the peer took none of the last {left} bytes in {patience:?}");
            return self.abort(Some(Error::new(ErrorKind::TimedOut, cause)));
        }
        // The peer may have to finish sending before it reads, so its input is thrown away.
        if !self.is(Flag::InputClosed) {
            match transport::with_scratch(|it| self.transport.borrow().poll_read(cx, it)) {
                Poll::Ready(Ok(1..)) => self.wake(),
                Poll::Ready(_) => drop(self.set(Flag::InputClosed, true)),
                Poll::Pending => {}
            }
        }
    }

    /// Fires the last events. Returns the socket if the peer may yet need it open.
    fn tear_down(self: &Rc<Self>) -> Option<TcpStream> {
        let unsent = self.abandon_writes();
        let transport = (!self.is_embedded()).then(|| self.transport.replace(Transport::Closed));
        let lingers = unsent == 0 && self.is(Flag::OutputClosing) && !self.is(Flag::InputClosed);
        let stream = match transport {
            Some(Transport::Tcp(stream)) if lingers => Some(stream),
            mut other => {
                let attempt = other.as_mut().and_then(|it| it.dialer()?.attempt.take());
                attempt.into_iter().for_each(|(_, promise)| promise.fail(self.closed_error()));
                None
            }
        };
        if self.is(Flag::Announced) {
            self.fire(Inbound::Inactive);
        }
        if self.set(Flag::Registered, false) {
            self.fire(Inbound::Unregistered);
        }
        self.phase.set(Phase::Gone);
        Pipeline { core: self }.clear();
        if let Some(extras) = self.extras.get() {
            let closed = Err(self.closed_error());
            extras.give_up_at.set(None);
            extras.await_writable.take().complete(&closed);
            extras.await_output_close.take().complete(if unsent == 0 { &Ok(()) } else { &closed });
            extras.await_deregistration.take().complete(&Ok(()));
            self.detach();
            extras.await_close.take().complete(&Ok(()));
        }
        stream
    }
}

//! The task that runs a channel. It fires the first events, reads and sends in turns, and fires the
//! last events.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use super::core::{Core, Flag, Phase};
use super::error::catch_panic;
use super::event::Inbound;
use super::shutdown_group::ShutdownGroup;
use super::transport::{self, Transport};
use super::{Error, ErrorKind, Pipeline, Promise, Result, dispatch};
use crate::net::{self, TcpStream};
use crate::runtime::time::Deadline;

/// Runs a channel. If it is dropped early, as when the runtime shuts down, the channel is aborted
/// and its handlers still see their last events.
pub struct Driver {
    pub core: Rc<Core>,
    shutdown_group: Option<Rc<ShutdownGroup>>,
}

impl Driver {
    /// Builds the pipeline and fires the first events. A failure closes the channel.
    pub fn start(
        core: Rc<Core>,
        shutdown_group: Option<Rc<ShutdownGroup>>,
        init: impl FnOnce(&Pipeline<'_>) -> Result,
    ) -> Self {
        match catch_panic(|| init(&Pipeline { core: &core })) {
            Err(error) => {
                core.report_unhandled(error);
                core.abort(None);
            }
            Ok(()) if core.phase.get() < Phase::Closing => {
                core.set(Flag::Registered, true);
                core.fire(Inbound::Registered);
                core.fire_active_once();
            }
            Ok(()) => {}
        }
        Self { core, shutdown_group }
    }
}

impl Future for Driver {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { core, shutdown_group } = &*self;
        core.waker.get_or_init(|| cx.waker().clone());
        core.set(Flag::Polling, true);
        core.set(Flag::Notified, false);
        let has_read = core.run_turn(cx);
        let guard = core.extras.get().map(|extras| &extras.guard);
        match guard.and_then(|guard| Some(guard.borrow_mut().as_mut()?.poll_phase(cx))) {
            // Read a request that has already arrived before draining, so that it is answered.
            Some(net::Phase::Draining) if has_read || !core.has_unread_input() => core.drain(),
            Some(net::Phase::Expired) => {
                let cause = "the channel was still open at the shutdown's deadline";
                core.abort(Some(Error::new(ErrorKind::TimedOut, cause)));
            }
            _ => {}
        }
        if core.phase.get() >= Phase::Closed {
            let (timeout, guard) =
                (core.options.get().linger_timeout(), guard.and_then(RefCell::take));
            if let Some(stream) = core.tear_down() {
                let guard = guard.or_else(|| shutdown_group.as_deref().map(ShutdownGroup::guard));
                crate::runtime::spawn_named("(linger)", async move {
                    let lingering = transport::linger(stream, timeout);
                    match guard {
                        Some(guard) => drop(guard.until_deadline(lingering).await),
                        None => lingering.await,
                    }
                });
            }
            return Poll::Ready(());
        }
        core.set_alarm(cx);
        core.set(Flag::Polling, false);
        if core.is(Flag::Notified) {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if self.core.phase.get() != Phase::Terminated {
            let _guard = self.core.extras.get().map(|extras| extras.guard.take());
            self.core.abort(None);
            self.core.tear_down();
        }
    }
}

impl Core {
    pub fn fire(self: &Rc<Self>, event: Inbound<'_>) {
        dispatch::inbound(self, &self.links, event);
    }

    fn fire_active_once(self: &Rc<Self>) {
        if self.is_active() && !self.set(Flag::ActiveFired, true) {
            self.fire(Inbound::Active);
        }
    }

    pub fn drain(self: &Rc<Self>) {
        if self.phase.get() < Phase::Closing && !self.set(Flag::Draining, true) {
            self.fire(Inbound::Draining);
        }
    }

    /// Does one batch of each kind of work, so that a busy channel shares its loop. Returns whether
    /// it read from the socket.
    fn run_turn(self: &Rc<Self>, cx: &mut Context<'_>) -> bool {
        if self.extras.get().is_some() {
            self.run_posted_calls(cx);
            self.run_due_timers();
            self.finish_deregistering();
        }
        if self.phase.get() == Phase::Unconnected {
            self.poll_connect(cx);
        }
        if self.is(Flag::SocketFull) {
            self.send();
        }
        let has_read = self.takes_input() && self.take_input(cx);
        if self.is(Flag::OutputClosing) {
            self.continue_closing(cx);
        }
        has_read
    }

    fn poll_connect(self: &Rc<Self>, cx: &mut Context<'_>) {
        let mut transport = self.transport.borrow_mut();
        let Some(attempt) = transport.pending_connect().map(|it| &mut it.attempt) else {
            return;
        };
        let Some(Poll::Ready(result)) = attempt.as_mut().map(|it| it.0.as_mut().poll(cx)) else {
            return;
        };
        let promise = attempt.take().map_or(Promise::NONE, |(_, promise)| promise);
        drop(transport);
        match result {
            Ok(stream) => {
                stream.peer_addr().into_iter().for_each(|peer| self.set_peer_addr(peer));
                self.transport.replace(Transport::Tcp(stream));
                self.set_phase(Phase::Active);
                self.publish_addresses();
                self.fire_active_once();
                promise.succeed();
            }
            Err(error) => {
                self.abort(Some(error.clone()));
                self.fail(promise, error);
            }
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
            Phase::Closing if self.is(Flag::SocketFull) => self.wait_for_peer(cx),
            Phase::Closing => self.set_phase(Phase::Closed),
            Phase::Active if !self.is(Flag::SocketFull) && !self.set(Flag::OutputClosed, true) => {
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
        if self.extras().linger_deadline.get().is_none() {
            self.reset_linger_deadline();
        }
        if self.extras().linger_deadline.get() <= Some(now) {
            let (left, timeout) = (self.pending.get(), self.options.get().linger_timeout());
            let cause = format!("the peer took none of the last {left} bytes in {timeout:?}");
            return self.abort(Some(Error::new(ErrorKind::TimedOut, cause)));
        }
        // The peer may not read until it has finished sending, so read its input and discard it.
        if !self.is(Flag::InputClosed) {
            match transport::with_scratch(|it| self.transport.borrow().poll_read(cx, it)) {
                Poll::Ready(Ok(1..)) => self.wake(),
                Poll::Ready(_) => drop(self.set(Flag::InputClosed, true)),
                Poll::Pending => {}
            }
        }
    }

    /// Fires the last events and removes the handlers. Returns the socket if it must stay open
    /// until the peer has acknowledged what was sent.
    fn tear_down(self: &Rc<Self>) -> Option<TcpStream> {
        let unsent = self.abandon_writes();
        let transport = (!self.is_embedded()).then(|| self.transport.replace(Transport::Closed));
        let lingers = unsent == 0 && self.is(Flag::OutputClosing) && !self.is(Flag::InputClosed);
        let stream = match transport {
            Some(Transport::Tcp(stream)) if lingers => Some(stream),
            mut other => {
                let attempt = other.as_mut().and_then(|it| it.pending_connect()?.attempt.take());
                attempt.into_iter().for_each(|(_, promise)| promise.fail(self.closed_error()));
                None
            }
        };
        if self.is(Flag::ActiveFired) {
            self.fire(Inbound::Inactive);
        }
        if self.set(Flag::Registered, false) {
            self.fire(Inbound::Unregistered);
        }
        self.phase.set(Phase::Terminated);
        Pipeline { core: self }.clear();
        if let Some(extras) = self.extras.get() {
            let closed = Err(self.closed_error());
            extras.linger_deadline.set(None);
            extras.await_writable.take().complete(&closed);
            extras.await_output_close.take().complete(if unsent == 0 { &Ok(()) } else { &closed });
            extras.await_deregistration.take().complete(&Ok(()));
            self.close_mailbox();
            extras.await_close.take().complete(&Ok(()));
        }
        stream
    }
}

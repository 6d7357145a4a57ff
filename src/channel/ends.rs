//! The two ends of a pipeline: the head carries out operations, and the tail reports what no
//! handler took.

use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use super::core::{Core, Flag, Phase};
use super::event::{Inbound, Operation};
use super::{Error, ErrorKind, Promise, Result, dispatch, log, stats};
use crate::runtime::time::Deadline;

impl Core {
    pub fn reach_head(self: &Rc<Self>, operation: Operation<'_>, promise: Promise) {
        if self.phase.get() == Phase::Gone {
            return promise.complete(operation.result_when_closed());
        }
        match operation {
            Operation::Write(message) => self.queue(message, promise),
            Operation::Flush => self.flush(),
            Operation::RequestRead => {
                self.set(Flag::ReadRequested, true);
                self.wake();
            }
            Operation::Bind(address) => match self.with_dialer(|dialer| dialer.bind(address)) {
                Ok(Ok(())) => promise.succeed(),
                Ok(Err(error)) | Err(error) => self.fail(promise, error),
            },
            Operation::Connect(address) => {
                match self.with_dialer(|dialer| dialer.connect(address, promise.clone())) {
                    Ok(()) => self.wake(),
                    Err(error) => self.fail(promise, error),
                }
            }
            Operation::CloseOutput if self.is(Flag::OutputClosed) => promise.succeed(),
            Operation::CloseOutput => {
                self.extras().await_output_close.borrow_mut().add(promise);
                self.stop_taking_writes();
            }
            Operation::Deregister => {
                self.extras().await_deregistration.borrow_mut().add(promise);
                self.set(Flag::Deregistered, true);
                self.wake();
            }
            Operation::Disconnect => self.close_from_tail(promise),
            Operation::Close => self.begin_close(promise),
        }
    }

    fn with_dialer<R>(&self, visit: impl FnOnce(&mut super::transport::Dialer) -> R) -> Result<R> {
        if self.phase.get() >= Phase::Closing {
            return Err(Error::closed());
        }
        let mut transport = self.transport.try_borrow_mut().ok();
        let idle = transport.as_mut().and_then(|it| it.dialer()).filter(|it| it.attempt.is_none());
        idle.map(visit).ok_or_else(|| "the channel is already connected, or connecting".into())
    }

    pub fn close_from_tail(self: &Rc<Self>, promise: Promise) {
        dispatch::outbound(self, &self.links, Operation::Close, promise);
    }

    pub fn begin_close(self: &Rc<Self>, promise: Promise) {
        if !promise.is_none() {
            self.extras().await_close.borrow_mut().add(promise);
        }
        match self.phase.get() {
            Phase::Unconnected => self.abort(None),
            Phase::Active => {
                self.enter(Phase::Closing);
                self.stop_taking_writes();
                if self.is(Flag::Blocked) {
                    self.renew_patience();
                }
            }
            _ => {}
        }
    }

    fn stop_taking_writes(self: &Rc<Self>) {
        self.set(Flag::OutputClosing, true);
        self.publish_status();
        self.wake();
        self.flush();
        if let Some(extras) = self.extras.get() {
            extras.await_writable.take().complete(&Err(Error::closed()));
        }
    }

    pub fn renew_patience(&self) {
        let give_up_at = Deadline::from(self.now()).after(self.options.get().patience());
        self.extras().give_up_at.set(Some(give_up_at));
    }

    /// Gives up on the socket. The channel's task does the rest, so that `inactive` never fires
    /// inside the handler that closed.
    pub fn abort(&self, cause: Option<Error>) {
        if self.phase.get() < Phase::Closed {
            cause.into_iter().for_each(|cause| self.blame(cause));
            self.enter(Phase::Closed);
        }
    }

    pub fn blame(&self, cause: Error) {
        self.extras().cause.get_or_init(|| cause);
    }

    /// Closes for a reason of the channel's own, which the `error` hooks hear of.
    #[cold]
    pub fn break_off(self: &Rc<Self>, cause: Error) {
        if self.phase.get() < Phase::Closed {
            self.abort(Some(cause.clone()));
            dispatch::inbound(self, &self.links, Inbound::Error(cause));
        }
    }

    /// Tells whoever can hear that an operation failed.
    #[cold]
    pub fn fail(self: &Rc<Self>, promise: Promise, error: Error) {
        if !promise.is_none() {
            promise.fail(error);
        } else if error.kind() != ErrorKind::Closed {
            dispatch::inbound(self, &self.links, Inbound::Error(error));
        }
    }

    #[cold]
    pub fn reach_tail(self: &Rc<Self>, event: Inbound<'_>) {
        match event {
            Inbound::Read(message) => {
                if let Some(peer) = self.transport.borrow().simulated() {
                    return peer.unhandled.borrow_mut().push_back(message.into_owned());
                }
                stats::UNHANDLED_MESSAGES.fetch_add(1, Ordering::Relaxed);
                if !self.extras().has_warned.replace(true) {
                    let (kind, pipeline) = (message.type_name(), super::Pipeline { core: self });
                    log::warn(format!(
                        "a channel's message ({kind}) reached the tail of {pipeline:?} unhandled, \
                         and was dropped"
                    ));
                }
            }
            Inbound::Error(error) => {
                self.report(error);
                if self.phase.get() < Phase::Closing {
                    self.close_from_tail(Promise::NONE);
                }
            }
            Inbound::Draining if self.phase.get() < Phase::Closing => {
                self.close_from_tail(Promise::NONE);
            }
            _ => {}
        }
    }

    /// Records an error that no handler took.
    pub fn report(&self, error: Error) {
        self.blame(error.clone());
        if let Some(peer) = self.transport.borrow().simulated() {
            return peer.errors.borrow_mut().push_back(error);
        }
        let peer = self.peer_addr();
        let hung_up = error.downcast_ref::<io::Error>().is_some_and(|error| {
            use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
            matches!(error.kind(), ConnectionReset | BrokenPipe | UnexpectedEof)
        });
        if hung_up {
            return tracing::debug!(?peer, ?error, "the peer hung up");
        }
        stats::UNHANDLED_ERRORS.fetch_add(1, Ordering::Relaxed);
        let peer = peer.map_or_else(String::new, |peer| format!(" to {peer}"));
        log::warn(format!("closing the channel{peer} after an unhandled error: {error}"));
    }
}

//! What happens at the two ends of a pipeline. The head carries out operations, and the tail deals
//! with events that no handler consumed.

use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use super::core::{Core, Flag, Phase};
use super::event::{Inbound, Operation};
use super::{Error, ErrorKind, Promise, Result, dispatch, log, stats};
use crate::runtime::time::Deadline;

impl Core {
    pub fn reach_head(self: &Rc<Self>, operation: Operation<'_>, promise: Promise) {
        if self.phase.get() == Phase::Terminated {
            return promise.complete(operation.result_when_closed());
        }
        match operation {
            Operation::Write(message) => self.queue(message, promise),
            Operation::Flush => self.flush(),
            Operation::RequestRead => {
                self.set(Flag::ReadRequested, true);
                self.wake();
            }
            Operation::Bind(address) => match self.with_pending_connect(|it| it.bind(address)) {
                Ok(Ok(())) => promise.succeed(),
                Ok(Err(error)) | Err(error) => self.fail(promise, error),
            },
            Operation::Connect(address) => {
                match self.with_pending_connect(|pending_connect| {
                    pending_connect.connect(address, promise.clone())
                }) {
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

    fn with_pending_connect<R>(
        &self,
        visit: impl FnOnce(&mut super::transport::PendingConnect) -> R,
    ) -> Result<R> {
        if self.phase.get() >= Phase::Closing {
            return Err(Error::closed());
        }
        let mut transport = self.transport.try_borrow_mut().ok();
        let idle = transport
            .as_mut()
            .and_then(|it| it.pending_connect())
            .filter(|it| it.attempt.is_none());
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
                self.set_phase(Phase::Closing);
                self.stop_taking_writes();
                if self.is(Flag::SocketFull) {
                    self.reset_linger_deadline();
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

    /// Restarts the time for which a closing channel waits for its peer.
    pub fn reset_linger_deadline(&self) {
        let linger_deadline = Deadline::from(self.now()).after(self.options.get().linger_timeout());
        self.extras().linger_deadline.set(Some(linger_deadline));
    }

    /// Marks the channel closed, without sending what is left. The channel's task fires the last
    /// events, so that `inactive` never fires inside the handler that closed it.
    pub fn abort(&self, cause: Option<Error>) {
        if self.phase.get() < Phase::Closed {
            cause.into_iter().for_each(|cause| self.set_close_cause(cause));
            self.set_phase(Phase::Closed);
        }
    }

    /// Records why the channel is closing. Only the first cause is kept.
    pub fn set_close_cause(&self, cause: Error) {
        self.extras().cause.get_or_init(|| cause);
    }

    /// Aborts because of a socket error or a limit, and passes the cause to the `error` hooks.
    #[cold]
    pub fn abort_with_error(self: &Rc<Self>, cause: Error) {
        if self.phase.get() < Phase::Closed {
            self.abort(Some(cause.clone()));
            dispatch::inbound(self, &self.links, Inbound::Error(cause));
        }
    }

    /// Reports a failed operation to its promise, or to the `error` hooks if it has none.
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
                self.report_unhandled(error);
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

    /// Counts and logs an error that no handler consumed.
    pub fn report_unhandled(&self, error: Error) {
        self.set_close_cause(error.clone());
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

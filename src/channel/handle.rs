//! Handles that reach a channel from any thread.
//!
//! On the channel's own loop, a call runs at once. From any other thread it is posted to the
//! channel's mailbox, and the channel's task runs it. A handle owns only the mailbox, so it keeps
//! neither the socket nor the handlers alive.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use super::core::Core;
use super::error::catch_panic;
use super::event::Operation;
use super::hook_names::Hook;
use super::mailbox::{ChannelMailbox, PostedCall};
use super::outbound::outbound_methods;
use super::{Completion, Context, Error, Message, Pipeline, Promise, Result};
use crate::runtime::LoopHandle;

/// A channel, from any thread. It is cheap to clone, and dropping it does not close the channel.
///
/// Operations start at the tail of the pipeline: at once on the channel's own loop, and otherwise
/// in the order given.
#[derive(Clone)]
pub struct Channel(Arc<ChannelMailbox>);

/// A handler's [`Context`], from any thread. Operations start at the previous handler, and keep
/// doing so after this one has been removed.
#[derive(Clone, Debug)]
pub struct ContextHandle {
    channel: Channel,
    /// Identifies the handler's node. The channel keeps that node for as long as this lives.
    token: Arc<()>,
}

impl Pipeline<'_> {
    /// A handle to the channel, which works from any thread.
    pub fn channel(&self) -> Channel {
        Channel::new(self.core)
    }
}

impl Context<'_> {
    /// A handle to the channel, which works from any thread.
    pub fn channel(&self) -> Channel {
        Channel::new(self.core)
    }

    /// This context in a form that can be kept, and used from any thread.
    pub fn handle(&self) -> ContextHandle {
        ContextHandle { channel: self.channel(), token: self.core.token_for(self.node) }
    }
}

impl Channel {
    pub(super) fn new(core: &Rc<Core>) -> Self {
        Self(core.receiver().mailbox.clone())
    }

    outbound_methods!();

    /// Runs `task` on the channel's loop, for example to edit the pipeline. The completion has its
    /// result.
    pub fn execute(
        &self,
        task: impl FnOnce(&Pipeline<'_>) -> Result + Send + 'static,
    ) -> Completion {
        self.run(|core, promise| promise.complete(catch_panic(|| task(&Pipeline { core }))))
    }

    /// Turns [`Options::auto_read`](super::Options::auto_read) on or off.
    pub fn set_auto_read(&self, on: bool) {
        self.run(move |core, _| Pipeline { core }.set_auto_read(on));
    }

    /// Closes at once. Writes that the kernel does not have yet fail.
    pub fn abort(&self) {
        self.run(|core, _| core.abort(None));
    }

    /// Completes once the channel is writable, after the writes that this thread has given it. It
    /// fails if the channel closes first.
    pub fn writable(&self) -> Completion {
        self.run(|core, promise| match (core.takes_writes(), core.is_writable()) {
            (_, true) => promise.succeed(),
            (true, false) => core.extras().await_writable.borrow_mut().add(promise),
            (false, _) => promise.fail(core.closed_error()),
        })
    }

    /// Completes once the channel has closed, with the error that closed it if one did.
    pub fn closed(&self) -> Completion {
        Promise::track(|promise| {
            let mut state = self.0.state.lock();
            match state.outcome.clone() {
                Some(outcome) => promise.complete(outcome),
                None => state.await_outcome.add(promise),
            }
        })
    }

    /// Whether the channel is connected and has not begun to close.
    pub fn is_active(&self) -> bool {
        self.0.state.lock().is_active
    }

    /// Whether the channel is open and within its water marks, with writes still on their way to
    /// its loop counted too. No event marks their arrival: wait with [`writable`](Self::writable).
    pub fn is_writable(&self) -> bool {
        let state = self.0.state.lock();
        state.is_writable && state.posted_bytes <= state.options.high_mark as usize
    }

    /// A number that no other channel of the process has had.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The channel's loop. An embedded channel has none.
    pub fn event_loop(&self) -> Option<&LoopHandle> {
        self.0.event_loop.as_ref()
    }

    /// This end's address, once the channel is connected over IP.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.0.state.lock().local
    }

    /// The other end's address, once the channel is connected over IP.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.0.state.lock().peer
    }

    fn run(&self, task: impl FnOnce(&Rc<Core>, Promise) + Send + 'static) -> Completion {
        Promise::track(|promise| match self.0.local_core() {
            Some(core) => task(&core, promise),
            None => self.0.post(PostedCall::Task(Box::new(task)), promise),
        })
    }

    fn submit(&self, operation: Operation<'_>, promise: Promise) {
        self.submit_from(None, operation, promise);
    }

    fn submit_write(&self, message: Message<'_>, promise: Promise) {
        self.submit(Operation::Write(message), promise);
    }

    fn submit_from(&self, token: Option<&Arc<()>>, operation: Operation<'_>, promise: Promise) {
        match self.0.local_core() {
            Some(core) => core.submit_from(token, operation, promise),
            None => {
                self.0.post(PostedCall::Operation(token.cloned(), operation.into_owned()), promise)
            }
        }
    }
}

impl ContextHandle {
    outbound_methods!();

    /// Runs `task` with the context, on the channel's loop. Its error goes to the handler's `error`
    /// hook as well as to the completion.
    pub fn execute(
        &self,
        task: impl FnOnce(&Context<'_>) -> Result + Send + 'static,
    ) -> Completion {
        let token = self.token.clone();
        self.channel.run(move |core, promise| {
            let Some(node) = core.node_for(&token) else { return promise.fail(Error::closed()) };
            let ctx = Context { core, node: &node };
            let result = ctx.run(Hook::Task, || task(&ctx));
            result.clone().unwrap_or_else(|error| ctx.raise(error));
            promise.complete(result);
        })
    }

    /// The channel.
    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    fn submit(&self, operation: Operation<'_>, promise: Promise) {
        self.channel.submit_from(Some(&self.token), operation, promise);
    }

    fn submit_write(&self, message: Message<'_>, promise: Promise) {
        self.submit(Operation::Write(message), promise);
    }
}

impl PartialEq for Channel {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Channel {}

impl Hash for Channel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Channel").field("id", &self.id()).field("peer", &self.peer_addr()).finish()
    }
}

//! Carries calls from other threads to a channel, and the channel's status back to them.
//!
//! The channel and its handles share the mailbox, under one mutex. The channel's task runs the
//! posted calls in order. A channel has no mailbox until its first handle is made.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::Waker;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::core::{Core, Phase};
use super::error::overflow;
use super::event::Operation;
use super::message::ENTRY_OVERHEAD;
use super::node::Node;
use super::promise::Waiters;
use super::{Error, Options, Promise, Result, dispatch};
use crate::runtime::LoopHandle;

/// How many posted calls a channel runs in one turn, so that it shares its loop.
const CALLS_PER_TURN: usize = 256;
/// The mailbox may always hold this many bytes, however low the limit on pending writes is.
const MIN_MAILBOX_LIMIT: usize = 16 << 20;

thread_local! {
    /// This thread's open channels that have a handle, by id.
    static LOCAL_CHANNELS: RefCell<HashMap<u64, Rc<Core>>> = RefCell::default();
}

/// The part of a channel that other threads can reach.
pub struct ChannelMailbox {
    pub id: u64,
    /// None for an embedded channel.
    pub event_loop: Option<LoopHandle>,
    pub state: Mutex<MailboxState>,
}

/// The posted calls, and a copy of the channel's status for other threads to read.
#[derive(Default)]
pub struct MailboxState {
    calls: VecDeque<(PostedCall, Promise)>,
    pub posted_bytes: usize,
    overflowed: bool,
    waker: Option<Waker>,
    pub options: Options,
    pub is_active: bool,
    pub is_writable: bool,
    pub local: Option<SocketAddr>,
    pub peer: Option<SocketAddr>,
    /// How the channel ended, once it has.
    pub outcome: Option<Result>,
    pub await_outcome: Waiters,
}

type Task = Box<dyn FnOnce(&Rc<Core>, Promise) + Send>;

/// A call that was posted from another thread.
pub enum PostedCall {
    /// An operation. It starts from the node that the token identifies, or else from the tail.
    Operation(Option<Arc<()>>, Operation<'static>),
    Task(Task),
}

impl PostedCall {
    fn queued_size(&self) -> usize {
        ENTRY_OVERHEAD
            + if let Self::Operation(_, operation) = self { operation.queued_size() } else { 0 }
    }

    fn refuse(self, promise: Promise) {
        promise.complete(match self {
            Self::Operation(_, operation) => operation.result_when_closed(),
            Self::Task(_) => Err(Error::closed()),
        });
    }
}

/// A channel's own reference to its mailbox, and the nodes that its context handles refer to.
pub struct MailboxReceiver {
    pub mailbox: Arc<ChannelMailbox>,
    context_nodes: RefCell<Vec<(Weak<()>, Rc<Node>)>>,
}

impl ChannelMailbox {
    /// Returns the channel's state, if the caller is on its loop and it is still open.
    pub fn local_core(&self) -> Option<Rc<Core>> {
        self.event_loop.as_ref().is_none_or(LoopHandle::is_current).then_some(())?;
        LOCAL_CHANNELS.try_with(|local| local.borrow().get(&self.id).cloned()).ok().flatten()
    }

    pub fn post(&self, call: PostedCall, promise: Promise) {
        let mut state = self.state.lock();
        if state.outcome.is_some() {
            drop(state);
            return call.refuse(promise);
        }
        let (limit, waker) =
            (state.options.pending_limit().max(MIN_MAILBOX_LIMIT), state.waker.take());
        state.overflowed |= state.posted_bytes > limit;
        if state.overflowed {
            drop(state);
            promise.fail(overflow(limit));
        } else {
            state.posted_bytes += call.queued_size();
            state.calls.push_back((call, promise));
            drop(state);
        }
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Core {
    /// Returns the channel's end of its mailbox, which is made on first use.
    pub fn receiver(self: &Rc<Self>) -> &MailboxReceiver {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        if let Some(receiver) = self.extras().receiver.get() {
            return receiver;
        }
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let event_loop = LoopHandle::current().filter(|_| !self.is_embedded());
        let mailbox = Arc::new(ChannelMailbox { id, event_loop, state: Mutex::default() });
        let receiver = MailboxReceiver { mailbox, context_nodes: RefCell::default() };
        let receiver = self.extras().receiver.get_or_init(|| receiver);
        let _ = LOCAL_CHANNELS.try_with(|local| local.borrow_mut().insert(id, self.clone()));
        self.publish_status();
        self.publish_addresses();
        // Poll the task again, so that it leaves its waker in the mailbox.
        self.wake();
        if self.phase.get() == Phase::Terminated {
            self.close_mailbox();
        }
        receiver
    }

    fn mailbox(&self) -> Option<&ChannelMailbox> {
        Some(&self.extras.get()?.receiver.get()?.mailbox)
    }

    /// Returns the token by which a context handle refers to `node` from any thread.
    pub fn token_for(self: &Rc<Self>, node: &Rc<Node>) -> Arc<()> {
        let mut context_nodes = self.receiver().context_nodes.borrow_mut();
        context_nodes.retain(|(token, _)| token.strong_count() > 0);
        let known = context_nodes.iter().find(|(_, other)| Rc::ptr_eq(other, node));
        known.and_then(|(token, _)| token.upgrade()).unwrap_or_else(|| {
            let token = Arc::new(());
            context_nodes.push((Arc::downgrade(&token), node.clone()));
            token
        })
    }

    pub fn node_for(self: &Rc<Self>, token: &Arc<()>) -> Option<Rc<Node>> {
        let context_nodes = self.receiver().context_nodes.borrow();
        let found = context_nodes.iter().find(|(known, _)| known.as_ptr() == Arc::as_ptr(token));
        found.map(|(_, node)| node.clone())
    }

    pub fn submit_from(
        self: &Rc<Self>,
        token: Option<&Arc<()>>,
        operation: Operation<'_>,
        promise: Promise,
    ) {
        let node = token.and_then(|token| self.node_for(token));
        let links = node.as_ref().map_or(&self.links, |node| &node.links);
        dispatch::outbound(self, links, operation, promise);
    }

    /// Copies the channel's status to the mailbox, if it has one, for its handles to read.
    pub fn publish_status(&self) {
        if let Some(mut state) = self.mailbox().map(|mailbox| mailbox.state.lock()) {
            (state.is_active, state.is_writable) = (self.is_active(), self.is_writable());
            state.options = self.options.get();
        }
    }

    pub fn publish_addresses(&self) {
        if let Some(mailbox) = self.mailbox() {
            let local = self.transport.borrow().local_addr();
            let mut state = mailbox.state.lock();
            (state.local, state.peer) = (local, self.peer_addr());
        }
    }

    pub fn run_posted_calls(self: &Rc<Self>, cx: &std::task::Context<'_>) {
        let Some(mailbox) = self.mailbox() else { return };
        let mut last_call_size = 0;
        for _ in 0..CALLS_PER_TURN {
            let mut state = mailbox.state.lock();
            // The last call's bytes are subtracted only now that they are in the write queue, so
            // that `is_writable` never misses them.
            state.posted_bytes -= std::mem::take(&mut last_call_size);
            let Some((call, promise)) = state.calls.pop_front() else {
                (state.calls, state.waker) = (VecDeque::new(), Some(cx.waker().clone()));
                let (overflowed, limit) = (state.overflowed, state.options.pending_limit());
                drop(state);
                return if overflowed {
                    self.abort_with_error(overflow(limit))
                };
            };
            drop(state);
            last_call_size = call.queued_size();
            match call {
                PostedCall::Operation(from, it) => self.submit_from(from.as_ref(), it, promise),
                PostedCall::Task(task) => task(self, promise),
            }
        }
        mailbox.state.lock().posted_bytes -= last_call_size;
        self.wake();
    }

    /// Tells the handles how the channel ended, and refuses their calls from now on.
    pub fn close_mailbox(&self) {
        let Some(mailbox) = self.mailbox() else { return };
        let _ = LOCAL_CHANNELS.try_with(|local| local.borrow_mut().remove(&mailbox.id));
        let outcome = self.extras().cause.get().cloned().map_or(Ok(()), Err);
        let mut state = mailbox.state.lock();
        (state.outcome, state.waker) = (Some(outcome.clone()), None);
        let calls = std::mem::take(&mut state.calls);
        let waiters = std::mem::take(&mut state.await_outcome);
        drop(state);
        calls.into_iter().for_each(|(call, promise)| call.refuse(promise));
        waiters.complete(&outcome);
    }
}

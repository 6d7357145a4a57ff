//! Handles that reach a channel from any thread.
//!
//! On the channel's own loop a call is made at once. From elsewhere it joins the channel's mail,
//! under one mutex, and the channel's task makes it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::Waker;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::core::{Core, Phase};
use super::error::guarded;
use super::event::Operation;
use super::message::ENTRY_WEIGHT;
use super::names::Hook;
use super::node::Node;
use super::promise::Waiters;
use super::sending::overflow;
use super::verbs::outbound_verbs;
use super::{Completion, Context, Error, Message, Options, Pipeline, Promise, Result};
use crate::runtime::LoopHandle;

/// Mail taken in one turn of a channel.
const MAIL_PER_TURN: usize = 256;
/// Mail may always weigh this much, however low the limit on pending writes is set.
const MIN_MAIL_LIMIT: usize = 16 << 20;

thread_local! {
    /// This thread's open channels that have a handle.
    static LOCAL: RefCell<HashMap<u64, Rc<Core>>> = RefCell::default();
}

/// A channel, from any thread. It is cheap to clone, and dropping it does not close the channel.
///
/// Operations start at the tail of the pipeline: at once on the channel's own loop, and otherwise
/// in the order given.
#[derive(Clone)]
pub struct Channel(Arc<Shared>);

/// A handler's [`Context`], from any thread. Operations start at the previous handler, and keep
/// doing so after this one has been removed.
#[derive(Clone, Debug)]
pub struct ContextHandle {
    channel: Channel,
    /// The channel keeps the handler's place for as long as this lives.
    anchor: Arc<()>,
}

struct Shared {
    id: u64,
    /// None for an embedded channel.
    home: Option<LoopHandle>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    mail: VecDeque<(Mail, Promise)>,
    mail_weight: usize,
    overflowed: bool,
    waker: Option<Waker>,
    options: Options,
    is_active: bool,
    is_writable: bool,
    local: Option<SocketAddr>,
    peer: Option<SocketAddr>,
    /// How the channel ended, once it has.
    outcome: Option<Result>,
    await_outcome: Waiters,
}

type Job = Box<dyn FnOnce(&Rc<Core>, Promise) + Send>;

enum Mail {
    Operation(Option<Arc<()>>, Operation<'static>),
    Job(Job),
}

impl Mail {
    fn weight(&self) -> usize {
        ENTRY_WEIGHT + if let Self::Operation(_, operation) = self { operation.weight() } else { 0 }
    }

    fn refuse(self, promise: Promise) {
        promise.complete(match self {
            Self::Operation(_, operation) => operation.result_when_closed(),
            Self::Job(_) => Err(Error::closed()),
        });
    }
}

/// A channel's own end of its handles.
pub(super) struct Attachment {
    channel: Channel,
    anchors: RefCell<Vec<(Weak<()>, Rc<Node>)>>,
}

impl Channel {
    outbound_verbs!();

    /// Runs `task` on the channel's loop, to edit the pipeline, say. The completion has its result.
    pub fn execute(
        &self,
        task: impl FnOnce(&Pipeline<'_>) -> Result + Send + 'static,
    ) -> Completion {
        self.run(|core, promise| promise.complete(guarded(|| task(&Pipeline { core }))))
    }

    /// Turns [`Options::auto_read`] on or off.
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
        state.is_writable && state.mail_weight <= state.options.high_mark as usize
    }

    /// A number that no other channel of the process has had.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The channel's loop. An embedded channel has none.
    pub fn event_loop(&self) -> Option<&LoopHandle> {
        self.0.home.as_ref()
    }

    /// This end's address, once the channel is connected over IP.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.0.state.lock().local
    }

    /// The other end's address, once the channel is connected over IP.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.0.state.lock().peer
    }

    fn here(&self) -> Option<Rc<Core>> {
        self.0.home.as_ref().is_none_or(LoopHandle::is_current).then_some(())?;
        LOCAL.try_with(|local| local.borrow().get(&self.0.id).cloned()).ok().flatten()
    }

    fn run(&self, job: impl FnOnce(&Rc<Core>, Promise) + Send + 'static) -> Completion {
        Promise::track(|promise| match self.here() {
            Some(core) => job(&core, promise),
            None => self.post(Mail::Job(Box::new(job)), promise),
        })
    }

    fn submit(&self, operation: Operation<'_>, promise: Promise) {
        self.submit_from(None, operation, promise);
    }

    fn submit_write(&self, message: Message<'_>, promise: Promise) {
        self.submit(Operation::Write(message), promise);
    }

    fn submit_from(&self, anchor: Option<&Arc<()>>, operation: Operation<'_>, promise: Promise) {
        match self.here() {
            Some(core) => core.submit_from(anchor, operation, promise),
            None => self.post(Mail::Operation(anchor.cloned(), operation.into_owned()), promise),
        }
    }

    fn post(&self, mail: Mail, promise: Promise) {
        let mut state = self.0.state.lock();
        if state.outcome.is_some() {
            drop(state);
            return mail.refuse(promise);
        }
        let (limit, waker) =
            (state.options.pending_limit().max(MIN_MAIL_LIMIT), state.waker.take());
        state.overflowed |= state.mail_weight > limit;
        if state.overflowed {
            drop(state);
            promise.fail(overflow(limit));
        } else {
            state.mail_weight += mail.weight();
            state.mail.push_back((mail, promise));
            drop(state);
        }
        waker.into_iter().for_each(Waker::wake);
    }
}

impl ContextHandle {
    pub(super) fn new(ctx: &Context<'_>) -> Self {
        let Attachment { channel, anchors } = ctx.core.attachment();
        let mut anchors = anchors.borrow_mut();
        anchors.retain(|(anchor, _)| anchor.strong_count() > 0);
        let known = anchors.iter().find(|(_, node)| Rc::ptr_eq(node, ctx.node));
        let anchor = known.and_then(|(anchor, _)| anchor.upgrade()).unwrap_or_else(|| {
            let anchor = Arc::new(());
            anchors.push((Arc::downgrade(&anchor), ctx.node.clone()));
            anchor
        });
        Self { channel: channel.clone(), anchor }
    }

    outbound_verbs!();

    /// Runs `task` with the context, on the channel's loop. Its error goes to the handler's `error`
    /// hook as well as to the completion.
    pub fn execute(
        &self,
        task: impl FnOnce(&Context<'_>) -> Result + Send + 'static,
    ) -> Completion {
        let anchor = self.anchor.clone();
        self.channel.run(move |core, promise| {
            let Some(node) = core.anchored(&anchor) else { return promise.fail(Error::closed()) };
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
        self.channel.submit_from(Some(&self.anchor), operation, promise);
    }

    fn submit_write(&self, message: Message<'_>, promise: Promise) {
        self.submit(Operation::Write(message), promise);
    }
}

impl Core {
    pub(super) fn handle(self: &Rc<Self>) -> &Channel {
        &self.attachment().channel
    }

    fn attachment(self: &Rc<Self>) -> &Attachment {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        if let Some(attachment) = self.extras().attachment.get() {
            return attachment;
        }
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let home = LoopHandle::current().filter(|_| !self.is_embedded());
        let channel = Channel(Arc::new(Shared { id, home, state: Mutex::default() }));
        let attachment = Attachment { channel, anchors: RefCell::default() };
        let attachment = self.extras().attachment.get_or_init(|| attachment);
        let _ = LOCAL.try_with(|local| local.borrow_mut().insert(id, self.clone()));
        self.publish_status();
        self.publish_addresses();
        // The task must leave its waker for the mail.
        self.wake();
        if self.phase.get() == Phase::Gone {
            self.detach();
        }
        attachment
    }

    fn shared(&self) -> Option<&Shared> {
        Some(&self.extras.get()?.attachment.get()?.channel.0)
    }

    fn anchored(self: &Rc<Self>, anchor: &Arc<()>) -> Option<Rc<Node>> {
        let anchors = self.attachment().anchors.borrow();
        let found = anchors.iter().find(|(known, _)| known.as_ptr() == Arc::as_ptr(anchor));
        found.map(|(_, node)| node.clone())
    }

    fn submit_from(
        self: &Rc<Self>,
        anchor: Option<&Arc<()>>,
        operation: Operation<'_>,
        promise: Promise,
    ) {
        let node = anchor.and_then(|anchor| self.anchored(anchor));
        let links = node.as_ref().map_or(&self.links, |node| &node.links);
        super::dispatch::outbound(self, links, operation, promise);
    }

    pub(super) fn publish_status(&self) {
        if let Some(mut state) = self.shared().map(|shared| shared.state.lock()) {
            (state.is_active, state.is_writable) = (self.is_active(), self.is_writable());
            state.options = self.options.get();
        }
    }

    pub(super) fn publish_addresses(&self) {
        if let Some(shared) = self.shared() {
            let local = self.transport.borrow().local_addr();
            let mut state = shared.state.lock();
            (state.local, state.peer) = (local, self.peer_addr());
        }
    }

    pub(super) fn read_mail(self: &Rc<Self>, cx: &std::task::Context<'_>) {
        let Some(shared) = self.shared() else { return };
        let mut delivered = 0;
        for _ in 0..MAIL_PER_TURN {
            let mut state = shared.state.lock();
            // It counts until it is in the outbox, so that `is_writable` never misses it.
            state.mail_weight -= std::mem::take(&mut delivered);
            let Some((mail, promise)) = state.mail.pop_front() else {
                (state.mail, state.waker) = (VecDeque::new(), Some(cx.waker().clone()));
                let (overflowed, limit) = (state.overflowed, state.options.pending_limit());
                drop(state);
                return if overflowed {
                    self.break_off(overflow(limit))
                };
            };
            drop(state);
            delivered = mail.weight();
            match mail {
                Mail::Operation(from, it) => self.submit_from(from.as_ref(), it, promise),
                Mail::Job(job) => job(self, promise),
            }
        }
        shared.state.lock().mail_weight -= delivered;
        self.wake();
    }

    /// Tells the handles how the channel ended, and refuses their mail from now on.
    pub(super) fn detach(&self) {
        let Some(shared) = self.shared() else { return };
        let _ = LOCAL.try_with(|local| local.borrow_mut().remove(&shared.id));
        let outcome = self.extras().cause.get().cloned().map_or(Ok(()), Err);
        let mut state = shared.state.lock();
        (state.outcome, state.waker) = (Some(outcome.clone()), None);
        let mail = std::mem::take(&mut state.mail);
        let waiters = std::mem::take(&mut state.await_outcome);
        drop(state);
        mail.into_iter().for_each(|(mail, promise)| mail.refuse(promise));
        waiters.complete(&outcome);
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

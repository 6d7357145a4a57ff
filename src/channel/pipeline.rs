//! A channel's list of handlers, and its edits.

use std::fmt;
use std::rc::Rc;

use super::core::{Core, Phase};
use super::event::{Inbound, Operation};
use super::local_methods::local_methods;
use super::node::{Links, Node};
use super::outbound::outbound_methods;
use super::{
    Completion, Context, Error, ErrorKind, Handler, IntoHandler, Message, Options, Promise, Result,
    dispatch,
};

/// There is a limit because a message uses one or two stack frames for each handler that it passes.
const MAX_HANDLERS: usize = 256;

/// A channel's handlers, from the head by the socket to the tail. Events fired here start at the
/// head, and operations at the tail. Edits take effect at once, even in the middle of an event.
///
/// ```
/// use loopwatch::channel::{EmbeddedChannel, IdleTimeout, Lines};
/// use std::time::Duration;
///
/// let channel = EmbeddedChannel::new(|pipeline| {
///     pipeline.add_last("lines", Lines::new())?;
///     pipeline.add_first("idle", IdleTimeout::reading(Duration::from_secs(60)))
/// })?;
/// assert_eq!(channel.pipeline().names(), ["idle", "lines"]);
/// # Ok::<(), loopwatch::channel::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Pipeline<'a> {
    pub(super) core: &'a Rc<Core>,
}

impl Pipeline<'_> {
    #[inline]
    fn links(&self) -> &Links {
        &self.core.links
    }

    local_methods!();

    /// Adds a handler next to the head.
    pub fn add_first<S>(&self, name: &str, handler: impl IntoHandler<S>) -> Result {
        self.insert(None, name, handler.into_handler())
    }

    /// Adds a handler next to the tail.
    pub fn add_last<S>(&self, name: &str, handler: impl IntoHandler<S>) -> Result {
        self.insert(self.links().nodes().last(), name, handler.into_handler())
    }

    /// Adds a handler on the head's side of `base`.
    pub fn add_before<S>(&self, base: &str, name: &str, handler: impl IntoHandler<S>) -> Result {
        self.insert(self.links().before(&self.node(base)?), name, handler.into_handler())
    }

    /// Adds a handler on the tail's side of `base`.
    pub fn add_after<S>(&self, base: &str, name: &str, handler: impl IntoHandler<S>) -> Result {
        self.insert(Some(self.node(base)?), name, handler.into_handler())
    }

    /// Removes a handler. See [`Context::remove`].
    pub fn remove(&self, name: &str) -> Result {
        self.with_context(name, |ctx| ctx.remove())
    }

    /// Puts a handler in the place of `old`, whose name it may take. The new handler's `added` runs
    /// before the old one's `removed`, and it receives the input that the old one had left over.
    pub fn replace<S>(&self, old: &str, name: &str, handler: impl IntoHandler<S>) -> Result {
        let node = self.node(old)?;
        if name != old {
            self.check_unused(name)?;
        }
        self.link(Some(node.clone()), name, handler.into_handler())?;
        Context { core: self.core, node: &node }.remove();
        Ok(())
    }

    /// Lends the context of the handler named `name`.
    pub fn with_context<R>(&self, name: &str, visit: impl FnOnce(&Context<'_>) -> R) -> Result<R> {
        Ok(visit(&Context { core: self.core, node: &self.node(name)? }))
    }

    /// Whether a handler has this name.
    pub fn contains(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    /// The handlers' names, from head to tail.
    pub fn names(&self) -> Vec<String> {
        self.live_nodes().map(|node| node.names.handler.to_string()).collect()
    }

    /// Removes every handler, from tail to head.
    pub(super) fn clear(&self) {
        while let Some(node) = self.live_nodes().last() {
            Context { core: self.core, node: &node }.remove();
        }
    }

    fn live_nodes(&self) -> impl Iterator<Item = Rc<Node>> {
        self.links().nodes().filter(|node| !node.removing.get())
    }

    fn find(&self, name: &str) -> Option<Rc<Node>> {
        self.live_nodes().find(|node| *node.names.handler == *name)
    }

    fn node(&self, name: &str) -> Result<Rc<Node>> {
        self.find(name).ok_or_else(|| {
            let cause = format!("the pipeline has no handler named {name:?}, only {self:?}");
            Error::new(ErrorKind::UnknownName, cause)
        })
    }

    fn check_unused(&self, name: &str) -> Result {
        if self.contains(name) {
            let cause = format!("the pipeline already has a handler named {name:?}");
            return Err(Error::new(ErrorKind::DuplicateName, cause));
        }
        Ok(())
    }

    fn insert(&self, previous: Option<Rc<Node>>, name: &str, handler: Handler) -> Result {
        self.check_unused(name)?;
        if self.live_nodes().count() >= MAX_HANDLERS {
            let cause = format!("the pipeline already has {MAX_HANDLERS} handlers");
            return Err(Error::new(ErrorKind::Full, cause));
        }
        self.link(previous, name, handler)
    }

    fn link(&self, previous: Option<Rc<Node>>, name: &str, handler: Handler) -> Result {
        if self.core.phase.get() == Phase::Terminated {
            return Err(Error::closed());
        }
        let node = Node::new(name, handler);
        self.links().insert(previous.as_deref(), &node);
        Context { core: self.core, node: &node }.call_added()
    }
}

impl fmt::Debug for Pipeline<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.names().fmt(f)
    }
}

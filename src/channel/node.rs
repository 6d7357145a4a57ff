//! The linked list that holds a pipeline's handlers, one node for each name.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::rc::Rc;

use super::boxed_handler::{BoxedHandler, Handler};
use super::event::Deferred;
use super::handler::StatelessEncoder;
use super::hook_names::HookNames;
use super::{InboundHandler, OutboundHandler};

type DeferredQueue = ((*const Node, HandlerSlot), VecDeque<Deferred>);

thread_local! {
    /// The queues of deferred events. An event waits only for a handler that is on this thread's
    /// stack, so there are few queues, and keeping them here saves room in every node. It has no
    /// destructor, so it still works while the thread exits.
    static DEFERRED: RefCell<ManuallyDrop<Vec<DeferredQueue>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

/// One of a node's two places for a handler. The first holds an inbound or duplex handler, and the
/// second an outbound one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HandlerSlot {
    First = 1,
    Second = 2,
}

pub type BoxedInbound = Box<dyn InboundHandler>;

#[derive(Default)]
pub struct Link(Cell<Option<Rc<Node>>>);

impl Link {
    #[inline]
    pub fn get(&self) -> Option<Rc<Node>> {
        let node = self.0.take();
        // The cell was just emptied, so there is nothing to drop.
        std::mem::forget(self.0.replace(node.clone()));
        node
    }

    #[inline(always)]
    pub fn is_none(&self) -> bool {
        self.peek(|node| node.is_none())
    }

    #[inline(always)]
    pub fn leads_to(&self, other: &Node) -> bool {
        self.peek(|node| node.is_some_and(|node| std::ptr::eq(node, other)))
    }

    /// Lends the next node without touching its reference count. The link is empty meanwhile, so
    /// `look` must not use it.
    #[inline(always)]
    pub fn peek<R>(&self, look: impl FnOnce(Option<&Node>) -> R) -> R {
        let node = self.0.take();
        let seen = look(node.as_deref());
        // The cell was just emptied, so there is nothing to drop.
        std::mem::forget(self.0.replace(node));
        seen
    }

    fn set(&self, node: Option<Rc<Node>>) {
        self.0.set(node);
    }
}

/// A node's next neighbour in the list, and the next node that handles each direction. A channel
/// has links too, for events that start at either end of its pipeline.
///
/// A removed node keeps its inbound and outbound links, so that its context still works. They lead
/// only to nodes that are removed later, so no reference cycle outlives the pipeline.
#[derive(Default)]
pub struct Links {
    next: Link,
    pub inbound: Link,
    pub outbound: Link,
}

/// One named entry of a pipeline. Every connection has several, so it is kept small.
pub struct Node {
    pub links: Links,
    pub names: Rc<HookNames>,
    /// A handler is taken out of its slot while it runs. An event that finds the slot empty waits.
    first: Cell<Option<BoxedInbound>>,
    second: Cell<Option<Box<dyn OutboundHandler>>>,
    /// One bit for each slot that has deferred events.
    deferring: Cell<u8>,
    /// Set while the outbound handler is one of the library's stateless encoders.
    pub encoder: Cell<Option<StatelessEncoder>>,
    pub is_inbound: bool,
    pub outbound_slot: Option<HandlerSlot>,
    /// How many of the node's handlers have yet to run their `removed` hook.
    pub live_handlers: Cell<u8>,
    /// Removal has begun. The name is free, and the node is unlinked once its hooks have run.
    pub removing: Cell<bool>,
    pub pauses_reads: Cell<bool>,
    /// The node's decoder holds input, and must be given an empty read when reading resumes.
    pub holds_input: Cell<bool>,
}

impl Node {
    pub fn new(name: &str, Handler(mut handlers): Handler) -> Rc<Self> {
        let outbound_slot = match &handlers {
            [_, Some(_)] => Some(HandlerSlot::Second),
            [Some(BoxedHandler::Duplex(_)), _] => Some(HandlerSlot::First),
            _ => None,
        };
        let encoder = handlers[1].as_mut().and_then(|it| it.outbound()?.stateless_encoder());
        let node = Rc::new(Self {
            links: Links::default(),
            names: HookNames::of(name),
            first: Cell::new(None),
            second: Cell::new(None),
            deferring: Cell::new(0),
            encoder: Cell::new(encoder),
            is_inbound: handlers[0].is_some(),
            outbound_slot,
            live_handlers: Cell::new(handlers.iter().flatten().count() as u8),
            removing: Cell::new(false),
            pauses_reads: Cell::new(false),
            holds_input: Cell::new(false),
        });
        handlers.into_iter().flatten().for_each(|boxed| node.put_back(boxed));
        node
    }

    pub fn slots(&self) -> impl DoubleEndedIterator<Item = HandlerSlot> + use<> {
        let second = self.outbound_slot.filter(|&slot| slot == HandlerSlot::Second);
        self.is_inbound.then_some(HandlerSlot::First).into_iter().chain(second)
    }

    /// Takes a handler out of its slot. Returns None while that handler is running.
    #[inline]
    pub fn take(&self, slot: HandlerSlot) -> Option<BoxedHandler> {
        match slot {
            HandlerSlot::First => self.take_inbound().map(|inbound| self.unwrap_inbound(inbound)),
            HandlerSlot::Second => self.second.take().map(BoxedHandler::Outbound),
        }
    }

    /// Takes the first slot's handler without unwrapping a duplex one, which is enough for a read.
    #[inline(always)]
    pub fn take_inbound(&self) -> Option<BoxedInbound> {
        self.first.take()
    }

    #[inline]
    pub fn unwrap_inbound(&self, inbound: BoxedInbound) -> BoxedHandler {
        if self.outbound_slot != Some(HandlerSlot::First) {
            return BoxedHandler::Inbound(inbound);
        }
        BoxedHandler::Duplex(
            (inbound as Box<dyn Any>).downcast().expect("a duplex handler is wrapped"),
        )
    }

    #[inline(always)]
    pub fn put_back_inbound(&self, inbound: BoxedInbound) {
        // The slot is empty while its handler is out, so there is nothing to drop.
        std::mem::forget(self.first.replace(Some(inbound)));
    }

    #[inline]
    pub fn put_back(&self, boxed: BoxedHandler) {
        match boxed {
            BoxedHandler::Inbound(handler) => self.put_back_inbound(handler),
            BoxedHandler::Duplex(handler) => self.put_back_inbound(handler),
            BoxedHandler::Outbound(handler) => std::mem::forget(self.second.replace(Some(handler))),
        }
    }

    #[inline]
    pub fn has_deferred(&self, slot: HandlerSlot) -> bool {
        self.deferring.get() & slot as u8 != 0
    }

    pub fn defer(&self, slot: HandlerSlot, event: Deferred) {
        let key = (std::ptr::from_ref(self), slot);
        DEFERRED.with_borrow_mut(|waiting| match waiting.iter_mut().rfind(|it| it.0 == key) {
            Some((_, queue)) => queue.push_back(event),
            None => waiting.push((key, [event].into())),
        });
        self.deferring.update(|slots| slots | slot as u8);
    }

    pub fn next_deferred(&self, slot: HandlerSlot) -> Option<Deferred> {
        let key = (std::ptr::from_ref(self), slot);
        DEFERRED.with_borrow_mut(|waiting| {
            let index = waiting.iter().rposition(|it| it.0 == key)?;
            let event = waiting[index].1.pop_front();
            if waiting[index].1.is_empty() {
                self.deferring.update(|slots| slots & !(slot as u8));
                waiting.remove(index);
            }
            if waiting.is_empty() {
                waiting.shrink_to_fit();
            }
            event
        })
    }
}

/// These methods are for a channel's own links, where the list starts.
impl Links {
    /// Iterates over the nodes from head to tail, including those that are being removed.
    pub fn nodes(&self) -> impl Iterator<Item = Rc<Node>> + use<> {
        std::iter::successors(self.next.get(), |node| node.links.next.get())
    }

    /// Puts `node` after `previous`, or else first.
    pub fn insert(&self, previous: Option<&Node>, node: &Rc<Node>) {
        let link = &previous.map_or(self, |previous| &previous.links).next;
        node.links.next.set(link.get());
        link.set(Some(node.clone()));
        self.reroute();
    }

    pub fn before(&self, node: &Rc<Node>) -> Option<Rc<Node>> {
        self.nodes().take_while(|other| !Rc::ptr_eq(other, node)).last()
    }

    pub fn unlink(&self, node: &Rc<Node>) {
        if self.nodes().any(|other| Rc::ptr_eq(&other, node)) {
            let previous = self.before(node);
            let link = &previous.as_ref().map_or(self, |previous| &previous.links).next;
            link.set(node.links.next.0.take());
            self.reroute();
        }
    }

    /// Points each node's inbound and outbound links at the next node that handles that direction.
    fn reroute(&self) {
        let (mut inbound, mut outbound) = (self.nodes().find(|node| node.is_inbound), None);
        self.inbound.set(inbound.clone());
        for node in self.nodes() {
            if node.is_inbound {
                inbound = node.links.nodes().find(|later| later.is_inbound);
            }
            node.links.inbound.set(inbound.clone());
            node.links.outbound.set(outbound.clone());
            if node.outbound_slot.is_some() {
                outbound = Some(node);
            }
        }
        self.outbound.set(outbound);
    }
}

//! The context through which a handler passes events on, and reaches its channel.
//!
//! A context owns nothing. It borrows the channel's core and the handler's node for one call.

use std::fmt;
use std::rc::Rc;
use std::time::Instant;

use super::buffer::Buffer;
use super::core::Core;
use super::event::{Inbound, Operation};
use super::local_methods::local_methods;
use super::node::{Links, Node};
use super::outbound::outbound_methods;
use super::{Completion, Error, Message, Options, Pipeline, Promise, dispatch};

/// A handler's place in its pipeline. Events fired here go to the next inbound handler, and
/// operations started here go to the previous outbound one.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub(super) core: &'a Rc<Core>,
    pub(super) node: &'a Rc<Node>,
}

impl<'a> Context<'a> {
    #[inline]
    fn links(&self) -> &Links {
        &self.node.links
    }

    local_methods!();

    /// Writes several slices as one message, such as a header and its body. Next to the head they
    /// go straight into the write queue, without being joined first.
    #[inline(always)]
    pub fn write_parts<const N: usize>(&self, parts: [&[u8]; N], promise: Promise) {
        if !(promise.is_none()
            && self.links().outbound.is_none()
            && self.core.try_queue_fast(parts))
        {
            self.write_parts_slowly(parts, promise);
        }
    }

    #[inline(never)]
    fn write_parts_slowly<const N: usize>(&self, parts: [&[u8]; N], promise: Promise) {
        if self.is_next_to_socket() {
            return self.core.queue_parts(parts, promise);
        }
        let mut joined = Buffer::with_capacity(parts.iter().map(|part| part.len()).sum());
        parts.iter().for_each(|part| joined.extend(part));
        self.write_with(&*joined, promise);
    }

    #[inline]
    pub(super) fn is_next_to_socket(&self) -> bool {
        self.links().outbound.is_none() && !self.core.is_embedded()
    }

    /// The handler's name.
    pub fn name(&self) -> &'a str {
        &self.node.names.handler
    }

    /// The whole pipeline, to edit it or to start an event at one of its ends.
    pub fn pipeline(&self) -> Pipeline<'a> {
        Pipeline { core: self.core }
    }

    /// Whether the handler has been removed, or will be as soon as its running hook returns.
    #[inline]
    pub fn is_removed(&self) -> bool {
        self.node.removing.get()
    }

    /// Pauses or resumes input on this handler's behalf. The channel reads only while no handler
    /// pauses it, whatever auto-read says, and decoders stop between frames.
    pub fn pause_reads(&self, paused: bool) {
        let paused = paused && self.node.live_handlers.get() > 0;
        if self.node.pauses_reads.replace(paused) != paused {
            self.core.update_paused();
        }
    }

    /// The time on the channel's clock, which is virtual in an embedded channel.
    pub fn now(&self) -> Instant {
        self.core.now()
    }
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(&self.name()).finish()
    }
}

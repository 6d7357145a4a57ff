//! A handler's view of its pipeline.

use std::fmt;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::buffer::Buffer;
use super::core::Core;
use super::event::{Inbound, Operation};
use super::node::{Links, Node};
use super::tasks::Repeat;
use super::verbs::{local_verbs, outbound_verbs};
use super::{
    Channel, Completion, ContextHandle, Error, Message, Options, Pipeline, Promise, Result, Timer,
    dispatch,
};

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

    local_verbs!();

    /// Writes several slices as one message, such as a header and its body. Next to the head they
    /// go straight into the write queue, without being joined first.
    #[inline(always)]
    pub fn write_parts<const N: usize>(&self, parts: [&[u8]; N], promise: Promise) {
        if !(promise.is_none() && self.links().outbound.is_none() && self.core.queue_quickly(parts))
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

    /// This context in a form that can be kept, and used from any thread.
    pub fn handle(&self) -> ContextHandle {
        ContextHandle::new(self)
    }

    /// Whether the handler has been told to leave the pipeline.
    #[inline]
    pub fn is_removed(&self) -> bool {
        self.node.leaving.get()
    }

    /// Stops the flow of input on this handler's behalf, or lets it go on. The channel reads only
    /// while no handler pauses it, whatever auto-read says, and decoders stop between frames.
    pub fn pause_reads(&self, paused: bool) {
        let paused = paused && self.node.present.get() > 0;
        if self.node.pauses_reads.replace(paused) != paused {
            self.core.review_pauses();
        }
    }

    /// The time on the channel's clock, which is virtual in an embedded channel.
    pub fn now(&self) -> Instant {
        self.core.now()
    }

    /// Runs `task` once, after `delay`. A handler's timers end when it is removed.
    ///
    /// ```
    /// use std::time::Duration;
    /// use loopwatch::channel::{Context, InboundHandler, Result};
    ///
    /// struct Login {
    ///     done: bool,
    /// }
    ///
    /// impl InboundHandler for Login {
    ///     fn added(&mut self, ctx: &Context<'_>) -> Result {
    ///         ctx.schedule(Duration::from_secs(5), |ctx| {
    ///             let done = ctx.with_handler(|login: &mut Self| login.done);
    ///             if done == Some(true) { Ok(()) } else { Err("no login in 5 s".into()) }
    ///         });
    ///         Ok(())
    ///     }
    /// }
    /// ```
    pub fn schedule(
        &self,
        delay: Duration,
        task: impl FnOnce(&Context<'_>) -> Result + 'static,
    ) -> Timer {
        let mut task = Some(task);
        self.start_timer(delay, Repeat::FixedDelay(Duration::MAX), move |ctx| {
            task.take().map_or(Ok(()), |task| task(ctx)).map(ControlFlow::Break)
        })
    }

    /// Runs `task` after `delay`, and then every `period` from that first deadline, until it
    /// breaks or fails. Runs that were missed are made up.
    pub fn schedule_at_fixed_rate(
        &self,
        delay: Duration,
        period: Duration,
        task: impl FnMut(&Context<'_>) -> Result<ControlFlow<()>> + 'static,
    ) -> Timer {
        self.start_timer(delay, Repeat::FixedRate(period), task)
    }

    /// Runs `task` after `delay`, and then `pause` after each run ends, until it breaks or fails.
    pub fn schedule_with_fixed_delay(
        &self,
        delay: Duration,
        pause: Duration,
        task: impl FnMut(&Context<'_>) -> Result<ControlFlow<()>> + 'static,
    ) -> Timer {
        self.start_timer(delay, Repeat::FixedDelay(pause), task)
    }
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(&self.name()).finish()
    }
}

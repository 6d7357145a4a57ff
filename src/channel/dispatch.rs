//! Carries an event to the next handler, or queues it there if that handler is still running.
//!
//! Reads, writes and `read_complete` have fast paths of their own, which build no event value and
//! allocate nothing.

use std::rc::Rc;

use super::boxed_handler::BoxedHandler;
use super::core::Core;
use super::error::catch_panic;
use super::event::{Deferred, Inbound, Operation};
use super::handler::StatelessEncoder;
use super::hook_names::Hook;
use super::message::Content;
use super::node::{BoxedInbound, HandlerSlot, Links};
use super::{Context, Error, InboundHandler, Message, Promise, Result};
use crate::heartbeat::label;

/// Passes a message to the next inbound handler. A borrowed slice takes a separate path so that it
/// travels in registers, and becomes a `Message` only where the hook is called.
#[inline(always)]
pub fn read(core: &Rc<Core>, from: &Links, message: Message<'_>) {
    match message.0 {
        Content::Slice(bytes) => read_slice(core, from, bytes),
        other => read_other(core, from, Message(other)),
    }
}

#[inline(never)]
fn read_slice(core: &Rc<Core>, from: &Links, bytes: &[u8]) {
    read_any(core, from, bytes);
}

#[inline(never)]
fn read_other(core: &Rc<Core>, from: &Links, message: Message<'_>) {
    read_any(core, from, message);
}

#[inline(always)]
fn read_any<'m>(core: &Rc<Core>, from: &Links, message: impl Into<Message<'m>>) {
    let Some(node) = from.inbound.get() else {
        return core.reach_tail(Inbound::Read(message.into()));
    };
    let ctx = Context { core, node: &node };
    match node.take_inbound() {
        Some(inbound) => {
            ctx.call_inbound_fast(inbound, Hook::Read, |it| it.read(&ctx, message.into()))
        }
        None => ctx.deliver(Inbound::Read(message.into())),
    }
}

/// Calls the next `read_complete` hook. That usually flushes, and the CPU mispredicts every return
/// after a system call, so this path uses only one stack frame.
#[inline(never)]
pub fn read_complete(core: &Rc<Core>, from: &Links) {
    let Some(node) = from.inbound.get() else { return };
    let ctx = Context { core, node: &node };
    match node.take_inbound() {
        Some(inbound) => {
            ctx.call_inbound_fast(inbound, Hook::ReadComplete, |it| it.read_complete(&ctx))
        }
        None => ctx.deliver(Inbound::ReadComplete),
    }
}

/// Passes `first`, and then each frame that `next` gives, to the next handler, which is taken out
/// of its node only once. It stops early if an event is queued for that handler or the pipeline
/// changes. `next` must not run user code.
#[inline(always)]
pub fn read_each<'m>(
    core: &Rc<Core>,
    from: &Links,
    first: &'m [u8],
    mut next: impl FnMut() -> Option<&'m [u8]>,
) {
    let Some((inbound, node)) = from.inbound.get().and_then(|it| Some((it.take_inbound()?, it)))
    else {
        return read_slice(core, from, first);
    };
    let ctx = Context { core, node: &node };
    ctx.call_inbound_fast(inbound, Hook::Read, |handler| {
        handler.read(&ctx, first.into())?;
        while !node.has_deferred(HandlerSlot::First)
            && from.inbound.leads_to(&node)
            && let Some(frame) = next()
        {
            handler.read(&ctx, frame.into())?;
        }
        Ok(())
    });
}

#[inline(always)]
pub fn write(core: &Rc<Core>, from: &Links, message: Message<'_>, promise: Promise) {
    match message.0 {
        Content::Slice(bytes) if promise.is_none() => write_slice(core, from, bytes),
        other => write_other(core, from, Message(other), promise),
    }
}

/// Returns `Ok` if no outbound handler lies between `from` and the head, or only one of the
/// library's stateless encoders. The caller can then do that encoder's work without calling it.
#[inline(always)]
fn skippable_encoder(from: &Links) -> std::result::Result<Option<StatelessEncoder>, ()> {
    from.outbound.peek(|node| match node {
        None => Ok(None),
        Some(node) if node.has_deferred(HandlerSlot::Second) || !node.links.outbound.is_none() => {
            Err(())
        }
        Some(node) => node.encoder.get().map(Some).ok_or(()),
    })
}

#[inline]
pub fn flush(core: &Rc<Core>, from: &Links) {
    match skippable_encoder(from) {
        Ok(_) => core.flush(),
        Err(()) => outbound(core, from, Operation::Flush, Promise::NONE),
    }
}

#[inline(never)]
fn write_slice(core: &Rc<Core>, from: &Links, bytes: &[u8]) {
    let queued = match skippable_encoder(from) {
        Ok(None) => core.try_queue_fast([bytes]),
        Ok(Some(StatelessEncoder::Lf)) => core.try_queue_fast([bytes, b"\n"]),
        Ok(Some(StatelessEncoder::CrLf)) => core.try_queue_fast([bytes, b"\r\n"]),
        Ok(Some(StatelessEncoder::LengthField)) | Err(()) => false,
    };
    if !queued {
        pass_slice(core, from, bytes);
    }
}

#[inline(never)]
fn pass_slice(core: &Rc<Core>, from: &Links, bytes: &[u8]) {
    write_any(core, from, bytes, Promise::NONE);
}

#[inline(never)]
fn write_other(core: &Rc<Core>, from: &Links, message: Message<'_>, promise: Promise) {
    write_any(core, from, message, promise);
}

#[inline(always)]
fn write_any<'m>(core: &Rc<Core>, from: &Links, message: impl Into<Message<'m>>, promise: Promise) {
    let Some(node) = from.outbound.get() else { return core.queue(message.into(), promise) };
    let (ctx, slot) =
        (Context { core, node: &node }, node.outbound_slot.unwrap_or(HandlerSlot::Second));
    let Some(mut boxed) = node.take(slot) else {
        return ctx.defer_operation(slot, Operation::Write(message.into()), promise);
    };
    let promise_copy = promise.clone();
    if let Some(handler) = boxed.outbound()
        && let Err(error) = ctx.run(Hook::Write, || handler.write(&ctx, message.into(), promise))
    {
        core.fail(promise_copy, error);
    }
    ctx.release(slot, boxed);
}

pub fn inbound(core: &Rc<Core>, from: &Links, event: Inbound<'_>) {
    match from.inbound.get() {
        Some(node) => Context { core, node: &node }.deliver(event),
        None => core.reach_tail(event),
    }
}

pub fn outbound(core: &Rc<Core>, from: &Links, operation: Operation<'_>, promise: Promise) {
    let Some(node) = from.outbound.get() else { return core.reach_head(operation, promise) };
    let (ctx, slot) =
        (Context { core, node: &node }, node.outbound_slot.unwrap_or(HandlerSlot::Second));
    match node.take(slot) {
        Some(mut boxed) => {
            ctx.call_outbound(&mut boxed, operation, promise);
            ctx.release(slot, boxed);
        }
        None => ctx.defer_operation(slot, operation, promise),
    }
}

impl Context<'_> {
    /// Runs a handler's code, and labels the heartbeat so that a stall there has the hook's name.
    #[inline(always)]
    pub(super) fn run<T>(&self, hook: Hook, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let _label =
            self.core.heartbeat.as_deref().and_then(|it| label(it, self.node.names.hook(hook)));
        catch_panic(call)
    }

    #[inline(always)]
    fn call_inbound_fast(
        &self,
        mut inbound: BoxedInbound,
        hook: Hook,
        call: impl FnOnce(&mut dyn InboundHandler) -> Result,
    ) {
        match self.run(hook, || call(&mut *inbound)) {
            Ok(()) if !self.node.has_deferred(HandlerSlot::First) => {
                self.node.put_back_inbound(inbound)
            }
            outcome => self.finish_inbound_slowly(inbound, outcome),
        }
    }

    /// Delivers the error of a hook that `call_inbound_fast` ran, and any deferred events.
    #[cold]
    fn finish_inbound_slowly(&self, inbound: BoxedInbound, outcome: Result) {
        let mut boxed = self.node.unwrap_inbound(inbound);
        if let Err(error) = outcome {
            self.call_inbound(&mut boxed, Inbound::Error(error));
        }
        self.release(HandlerSlot::First, boxed);
    }

    /// Gives an event to this context's own handler.
    pub(super) fn deliver(&self, event: Inbound<'_>) {
        match self.node.take(HandlerSlot::First) {
            Some(mut boxed) => {
                self.call_inbound(&mut boxed, event);
                self.release(HandlerSlot::First, boxed);
            }
            None => self.node.defer(HandlerSlot::First, Deferred::Inbound(event.into_owned())),
        }
    }

    /// Gives an error to this handler's `error` hook, or to the next inbound handler's if this one
    /// is outbound only.
    pub(super) fn raise(&self, error: Error) {
        if self.node.is_inbound {
            self.deliver(Inbound::Error(error));
        } else {
            self.fire_error(error);
        }
    }

    fn call_inbound(&self, boxed: &mut BoxedHandler, event: Inbound<'_>) {
        let (Some(handler), hook) = (boxed.inbound(), event.hook()) else { return };
        match (self.run(hook, || event.call(handler, self)), hook) {
            (Ok(()), _) => {}
            // An error from the `error` hook moves on, since the same hook could fail for ever.
            (Err(error), Hook::Error) => self.fire_error(error),
            (Err(error), _) => self.call_inbound(boxed, Inbound::Error(error)),
        }
    }

    fn call_outbound(&self, boxed: &mut BoxedHandler, operation: Operation<'_>, promise: Promise) {
        let Some(handler) = boxed.outbound() else { return };
        let (hook, promise_copy) = (operation.hook(), promise.clone());
        match (self.run(hook, || operation.call(handler, self, promise)), hook) {
            (Ok(()), _) => {}
            // A faulty handler must not keep a socket open.
            (Err(error), Hook::Close) => {
                promise_copy.fail(error.clone());
                self.core.report_unhandled(error);
                self.core.begin_close(Promise::NONE);
            }
            (Err(error), _) => self.core.fail(promise_copy, error),
        }
    }

    #[cold]
    fn defer_operation(&self, slot: HandlerSlot, operation: Operation<'_>, promise: Promise) {
        // A deferred write counts as pending. Otherwise a handler that writes for as long as the
        // channel is writable would never stop.
        let queued_size = operation.queued_size();
        if queued_size > 0
            && let Err(error) = self.core.admit_write()
        {
            return promise.fail(error);
        }
        self.node.defer(slot, Deferred::Operation(operation.into_owned(), promise, queued_size));
        self.core.add_pending(queued_size);
    }

    /// Puts a handler back in its slot, after delivering the events that were deferred while it
    /// ran.
    #[inline(always)]
    pub(super) fn release(&self, slot: HandlerSlot, boxed: BoxedHandler) {
        if self.node.has_deferred(slot) {
            self.run_deferred(slot, boxed);
        } else {
            self.node.put_back(boxed);
        }
    }

    #[cold]
    fn run_deferred(&self, slot: HandlerSlot, mut boxed: BoxedHandler) {
        while let Some(event) = self.node.next_deferred(slot) {
            match event {
                Deferred::Inbound(event) => self.call_inbound(&mut boxed, event),
                Deferred::Operation(operation, promise, queued_size) => {
                    self.call_outbound(&mut boxed, operation, promise);
                    self.core.remove_pending(queued_size);
                }
                Deferred::Removal => self.call_removed(&mut boxed),
            }
        }
        self.node.put_back(boxed);
        if self.node.live_handlers.get() == 0 {
            self.pause_reads(false);
            self.core.links.unlink(self.node);
            self.core.cancel_timers_of(self.node);
        }
    }

    fn call_removed(&self, boxed: &mut BoxedHandler) {
        let handler = std::mem::replace(boxed, boxed.vacant());
        if let Err(error) = self.run(Hook::Removed, || handler.removed(self)) {
            self.fire_error(error);
        }
        self.node.live_handlers.set(self.node.live_handlers.get() - 1);
    }

    /// Runs the `added` hooks. Both handlers of a combined pair stay out of their slots meanwhile,
    /// so neither sees an event until both hooks have run.
    pub(super) fn call_added(&self) -> Result {
        let mut handlers =
            [HandlerSlot::Second, HandlerSlot::First].map(|slot| (slot, self.node.take(slot)));
        let result = handlers
            .iter_mut()
            .filter_map(|(_, boxed)| boxed.as_mut())
            .try_for_each(|boxed| self.run(Hook::Added, || boxed.added(self)));
        if result.is_err() {
            self.remove();
        }
        for (slot, boxed) in handlers {
            boxed.into_iter().for_each(|boxed| self.release(slot, boxed));
        }
        result
    }

    /// Takes this handler out of the pipeline. If it is running, its `removed` hook runs when it
    /// has returned and has had the events that were already waiting for it.
    pub fn remove(&self) {
        if self.node.removing.replace(true) {
            return;
        }
        self.node.encoder.set(None);
        self.node.slots().for_each(|slot| self.node.defer(slot, Deferred::Removal));
        for slot in self.node.slots() {
            if let Some(boxed) = self.node.take(slot) {
                self.release(slot, boxed);
            }
        }
    }

    /// Lends this context's handler to `visit`, so that a timer or another handler can reach its
    /// state. Returns None if the handler is running, has been removed or is not an `H`.
    pub fn with_handler<H: 'static, R>(&self, visit: impl FnOnce(&mut H) -> R) -> Option<R> {
        let mut visit = Some(visit);
        let outcome = self.node.slots().find_map(|slot| {
            let mut boxed = self.node.take(slot)?;
            let outcome = boxed.as_any().downcast_mut().and_then(|handler| {
                let visit = visit.take()?;
                Some(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| visit(handler))))
            });
            self.release(slot, boxed);
            outcome
        })?;
        Some(outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }
}

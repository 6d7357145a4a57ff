//! Carries an event to the next handler, or queues it there if that handler is still running.
//!
//! Reads, writes and the end of a batch have paths of their own, which build no event value and allocate nothing.

use std::rc::Rc;

use super::core::Core;
use super::error::guarded;
use super::event::{Deferred, Inbound, Operation};
use super::message::Content;
use super::names::Hook;
use super::node::{Encoder, Links, Reader, Side};
use super::parts::Part;
use super::{Context, Error, InboundHandler, Message, Promise, Result};
use crate::heartbeat::label;

/// A borrowed slice travels in registers, and becomes a message only where the hook is called.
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
    match node.take_reader() {
        Some(reader) => ctx.call_reader(reader, Hook::Read, |it| it.read(&ctx, message.into())),
        None => ctx.deliver(Inbound::Read(message.into())),
    }
}

/// Each return after the flush's system call is mispredicted, so this takes one frame.
#[inline(never)]
pub fn read_complete(core: &Rc<Core>, from: &Links) {
    let Some(node) = from.inbound.get() else { return };
    let ctx = Context { core, node: &node };
    match node.take_reader() {
        Some(reader) => ctx.call_reader(reader, Hook::ReadComplete, |it| it.read_complete(&ctx)),
        None => ctx.deliver(Inbound::ReadComplete),
    }
}

/// Passes on `first` and then the frames that `next` gives, in one turn of the next handler. It
/// stops asking once anything else must happen first. `next` must run no user code.
#[inline(always)]
pub fn read_each<'m>(
    core: &Rc<Core>,
    from: &Links,
    first: &'m [u8],
    mut next: impl FnMut() -> Option<&'m [u8]>,
) {
    let Some((reader, node)) = from.inbound.get().and_then(|it| Some((it.take_reader()?, it)))
    else {
        return read_slice(core, from, first);
    };
    let ctx = Context { core, node: &node };
    ctx.call_reader(reader, Hook::Read, |handler| {
        handler.read(&ctx, first.into())?;
        while !node.has_deferred(Side::First)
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

/// Ok if all that lies between `from` and the head is at most one of the library's encoders. Its
/// work can then be done without visiting it.
#[inline(always)]
fn only_encoder(from: &Links) -> std::result::Result<Option<Encoder>, ()> {
    from.outbound.peek(|node| match node {
        None => Ok(None),
        Some(node) if node.has_deferred(Side::Second) || !node.links.outbound.is_none() => Err(()),
        Some(node) => node.encoder.get().map(Some).ok_or(()),
    })
}

#[inline]
pub fn flush(core: &Rc<Core>, from: &Links) {
    match only_encoder(from) {
        Ok(_) => core.flush(),
        Err(()) => outbound(core, from, Operation::Flush, Promise::NONE),
    }
}

#[inline(never)]
fn write_slice(core: &Rc<Core>, from: &Links, bytes: &[u8]) {
    let queued = match only_encoder(from) {
        Ok(None) => core.queue_quickly([bytes]),
        Ok(Some(Encoder::Lf)) => core.queue_quickly([bytes, b"\n"]),
        Ok(Some(Encoder::CrLf)) => core.queue_quickly([bytes, b"\r\n"]),
        Ok(Some(Encoder::LengthField)) | Err(()) => false,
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
    let (ctx, side) = (Context { core, node: &node }, node.outbound_side.unwrap_or(Side::Second));
    let Some(mut part) = node.take(side) else {
        return ctx.defer_operation(side, Operation::Write(message.into()), promise);
    };
    let spare = promise.clone();
    if let Some(handler) = part.outbound()
        && let Err(error) = ctx.run(Hook::Write, || handler.write(&ctx, message.into(), promise))
    {
        core.fail(spare, error);
    }
    ctx.release(side, part);
}

pub fn inbound(core: &Rc<Core>, from: &Links, event: Inbound<'_>) {
    match from.inbound.get() {
        Some(node) => Context { core, node: &node }.deliver(event),
        None => core.reach_tail(event),
    }
}

pub fn outbound(core: &Rc<Core>, from: &Links, operation: Operation<'_>, promise: Promise) {
    let Some(node) = from.outbound.get() else { return core.reach_head(operation, promise) };
    let (ctx, side) = (Context { core, node: &node }, node.outbound_side.unwrap_or(Side::Second));
    match node.take(side) {
        Some(mut part) => {
            ctx.call_outbound(&mut part, operation, promise);
            ctx.release(side, part);
        }
        None => ctx.defer_operation(side, operation, promise),
    }
}

impl Context<'_> {
    /// Runs the handler's code under the name that a stall in it will have.
    #[inline(always)]
    pub(super) fn run<T>(&self, hook: Hook, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let _label =
            self.core.writer.as_deref().and_then(|it| label(it, self.node.names.hook(hook)));
        guarded(call)
    }

    #[inline(always)]
    fn call_reader(
        &self,
        mut reader: Reader,
        hook: Hook,
        call: impl FnOnce(&mut dyn InboundHandler) -> Result,
    ) {
        match self.run(hook, || call(&mut *reader)) {
            Ok(()) if !self.node.has_deferred(Side::First) => self.node.put_back_reader(reader),
            outcome => self.follow_up(reader, outcome),
        }
    }

    #[cold]
    fn follow_up(&self, reader: Reader, outcome: Result) {
        let mut part = self.node.unwrap_reader(reader);
        if let Err(error) = outcome {
            self.call_inbound(&mut part, Inbound::Error(error));
        }
        self.release(Side::First, part);
    }

    /// Gives an event to this context's own handler.
    pub(super) fn deliver(&self, event: Inbound<'_>) {
        match self.node.take(Side::First) {
            Some(mut part) => {
                self.call_inbound(&mut part, event);
                self.release(Side::First, part);
            }
            None => self.node.defer(Side::First, Deferred::Inbound(event.into_owned())),
        }
    }

    /// Gives an error to this handler's `error` hook, or to the next one's if it has none.
    pub(super) fn raise(&self, error: Error) {
        if self.node.is_inbound {
            self.deliver(Inbound::Error(error));
        } else {
            self.fire_error(error);
        }
    }

    fn call_inbound(&self, part: &mut Part, event: Inbound<'_>) {
        let (Some(handler), hook) = (part.inbound(), event.hook()) else { return };
        match (self.run(hook, || event.call(handler, self)), hook) {
            (Ok(()), _) => {}
            // Giving it to the same hook could go on for ever.
            (Err(error), Hook::Error) => self.fire_error(error),
            (Err(error), _) => self.call_inbound(part, Inbound::Error(error)),
        }
    }

    fn call_outbound(&self, part: &mut Part, operation: Operation<'_>, promise: Promise) {
        let Some(handler) = part.outbound() else { return };
        let (hook, spare) = (operation.hook(), promise.clone());
        match (self.run(hook, || operation.call(handler, self, promise)), hook) {
            (Ok(()), _) => {}
            // A faulty handler must not keep a socket open.
            (Err(error), Hook::Close) => {
                spare.fail(error.clone());
                self.core.report(error);
                self.core.begin_close(Promise::NONE);
            }
            (Err(error), _) => self.core.fail(spare, error),
        }
    }

    #[cold]
    fn defer_operation(&self, side: Side, operation: Operation<'_>, promise: Promise) {
        // A waiting write counts, or a handler that writes while writable would never stop.
        let weight = operation.weight();
        if weight > 0
            && let Err(error) = self.core.admit_write()
        {
            return promise.fail(error);
        }
        self.node.defer(side, Deferred::Operation(operation.into_owned(), promise, weight));
        self.core.add_pending(weight);
    }

    /// Ends a part's turn, once it has had the events that waited for it.
    #[inline(always)]
    pub(super) fn release(&self, side: Side, part: Part) {
        if self.node.has_deferred(side) {
            self.catch_up(side, part);
        } else {
            self.node.put_back(part);
        }
    }

    #[cold]
    fn catch_up(&self, side: Side, mut part: Part) {
        while let Some(event) = self.node.next_deferred(side) {
            match event {
                Deferred::Inbound(event) => self.call_inbound(&mut part, event),
                Deferred::Operation(operation, promise, weight) => {
                    self.call_outbound(&mut part, operation, promise);
                    self.core.remove_pending(weight);
                }
                Deferred::Removal => self.call_removed(&mut part),
            }
        }
        self.node.put_back(part);
        if self.node.present.get() == 0 {
            self.pause_reads(false);
            self.core.links.unlink(self.node);
            self.core.cancel_timers_of(self.node);
        }
    }

    fn call_removed(&self, part: &mut Part) {
        let leaving = std::mem::replace(part, part.vacant());
        if let Err(error) = self.run(Hook::Removed, || leaving.removed(self)) {
            self.fire_error(error);
        }
        self.node.present.set(self.node.present.get() - 1);
    }

    /// Runs the `added` hooks. Neither part sees an event until both have.
    pub(super) fn join(&self) -> Result {
        let mut parts = [Side::Second, Side::First].map(|side| (side, self.node.take(side)));
        let result = parts
            .iter_mut()
            .filter_map(|(_, part)| part.as_mut())
            .try_for_each(|part| self.run(Hook::Added, || part.added(self)));
        if result.is_err() {
            self.remove();
        }
        for (side, part) in parts {
            part.into_iter().for_each(|part| self.release(side, part));
        }
        result
    }

    /// Takes this handler out of the pipeline. If it is running, its `removed` hook runs when it
    /// has returned and has had the events that were already waiting for it.
    pub fn remove(&self) {
        if self.node.leaving.replace(true) {
            return;
        }
        self.node.encoder.set(None);
        self.node.sides().for_each(|side| self.node.defer(side, Deferred::Removal));
        for side in self.node.sides() {
            if let Some(part) = self.node.take(side) {
                self.release(side, part);
            }
        }
    }

    /// Lends this context's handler to `visit`, for a timer or another handler to reach its state.
    /// None if it is running, has been removed or is not an `H`.
    pub fn with_handler<H: 'static, R>(&self, visit: impl FnOnce(&mut H) -> R) -> Option<R> {
        let mut visit = Some(visit);
        let outcome = self.node.sides().find_map(|side| {
            let mut part = self.node.take(side)?;
            let outcome = part.as_any().downcast_mut().and_then(|handler| {
                let visit = visit.take()?;
                Some(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| visit(handler))))
            });
            self.release(side, part);
            outcome
        })?;
        Some(outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }
}

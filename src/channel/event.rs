//! Each hook's call as a value, so that it can wait in a queue.

use std::net::SocketAddr;

use super::names::Hook;
use super::parts::Part;
use super::{Context, Error, InboundHandler, Message, OutboundHandler, Promise, Result};

pub enum Inbound<'a> {
    Registered,
    Active,
    Read(Message<'a>),
    ReadComplete,
    Writability(bool),
    User(Message<'a>),
    InputClosed,
    Draining,
    Error(Error),
    Inactive,
    Unregistered,
}

/// An outbound event, less its promise.
pub enum Operation<'a> {
    Bind(SocketAddr),
    Connect(SocketAddr),
    Write(Message<'a>),
    Flush,
    RequestRead,
    CloseOutput,
    Disconnect,
    Deregister,
    Close,
}

/// What waits for a handler that is running.
pub enum Deferred {
    Inbound(Inbound<'static>),
    /// With the bytes that count as pending meanwhile.
    Operation(Operation<'static>, Promise, usize),
    Removal,
}

impl Inbound<'_> {
    #[inline(always)]
    pub fn hook(&self) -> Hook {
        match self {
            Self::Registered => Hook::Registered,
            Self::Active => Hook::Active,
            Self::Read(_) => Hook::Read,
            Self::ReadComplete => Hook::ReadComplete,
            Self::Writability(_) => Hook::Writability,
            Self::User(_) => Hook::User,
            Self::InputClosed => Hook::InputClosed,
            Self::Draining => Hook::Draining,
            Self::Error(_) => Hook::Error,
            Self::Inactive => Hook::Inactive,
            Self::Unregistered => Hook::Unregistered,
        }
    }

    #[inline(always)]
    pub fn call(self, handler: &mut dyn InboundHandler, ctx: &Context<'_>) -> Result {
        match self {
            Self::Registered => handler.registered(ctx),
            Self::Active => handler.active(ctx),
            Self::Read(message) => handler.read(ctx, message),
            Self::ReadComplete => handler.read_complete(ctx),
            Self::Writability(writable) => handler.writability_changed(ctx, writable),
            Self::User(event) => handler.user_event(ctx, event),
            Self::InputClosed => handler.input_closed(ctx),
            Self::Draining => handler.draining(ctx),
            Self::Error(error) => handler.error(ctx, error),
            Self::Inactive => handler.inactive(ctx),
            Self::Unregistered => handler.unregistered(ctx),
        }
    }

    pub fn into_owned(self) -> Inbound<'static> {
        match self {
            Self::Registered => Inbound::Registered,
            Self::Active => Inbound::Active,
            Self::Read(message) => Inbound::Read(message.into_owned()),
            Self::ReadComplete => Inbound::ReadComplete,
            Self::Writability(writable) => Inbound::Writability(writable),
            Self::User(event) => Inbound::User(event.into_owned()),
            Self::InputClosed => Inbound::InputClosed,
            Self::Draining => Inbound::Draining,
            Self::Error(error) => Inbound::Error(error),
            Self::Inactive => Inbound::Inactive,
            Self::Unregistered => Inbound::Unregistered,
        }
    }
}

impl Operation<'_> {
    pub fn hook(&self) -> Hook {
        match self {
            Self::Bind(_) => Hook::Bind,
            Self::Connect(_) => Hook::Connect,
            Self::Write(_) => Hook::Write,
            Self::Flush => Hook::Flush,
            Self::RequestRead => Hook::RequestRead,
            Self::CloseOutput => Hook::CloseOutput,
            Self::Disconnect => Hook::Disconnect,
            Self::Deregister => Hook::Deregister,
            Self::Close => Hook::Close,
        }
    }

    pub fn call(
        self,
        handler: &mut dyn OutboundHandler,
        ctx: &Context<'_>,
        promise: Promise,
    ) -> Result {
        match self {
            Self::Bind(address) => handler.bind(ctx, address, promise),
            Self::Connect(address) => handler.connect(ctx, address, promise),
            Self::Write(message) => handler.write(ctx, message, promise),
            Self::Flush => handler.flush(ctx),
            Self::RequestRead => handler.request_read(ctx),
            Self::CloseOutput => handler.close_output(ctx, promise),
            Self::Disconnect => handler.disconnect(ctx, promise),
            Self::Deregister => handler.deregister(ctx, promise),
            Self::Close => handler.close(ctx, promise),
        }
    }

    pub fn into_owned(self) -> Operation<'static> {
        match self {
            Self::Bind(address) => Operation::Bind(address),
            Self::Connect(address) => Operation::Connect(address),
            Self::Write(message) => Operation::Write(message.into_owned()),
            Self::Flush => Operation::Flush,
            Self::RequestRead => Operation::RequestRead,
            Self::CloseOutput => Operation::CloseOutput,
            Self::Disconnect => Operation::Disconnect,
            Self::Deregister => Operation::Deregister,
            Self::Close => Operation::Close,
        }
    }

    /// The bytes that count as pending while this waits.
    pub fn weight(&self) -> usize {
        if let Self::Write(message) = self { message.weight() } else { 0 }
    }

    /// How this ends on a channel that is already closed.
    pub fn result_when_closed(&self) -> Result {
        match self {
            Self::Close | Self::Disconnect | Self::Deregister => Ok(()),
            _ => Err(Error::closed()),
        }
    }
}

impl Part {
    pub fn added(&mut self, ctx: &Context<'_>) -> Result {
        self.inbound().map_or(Ok(()), |handler| handler.added(ctx))?;
        self.outbound().map_or(Ok(()), |handler| handler.added(ctx))
    }

    pub fn removed(mut self, ctx: &Context<'_>) -> Result {
        let inbound = self.inbound().map_or(Ok(()), |handler| handler.removed(ctx));
        inbound.and(self.outbound().map_or(Ok(()), |handler| handler.removed(ctx)))
    }
}

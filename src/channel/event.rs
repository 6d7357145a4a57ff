//! Represents each call of a hook as a value, so that it can wait in a queue.

use std::net::SocketAddr;

use super::hook_names::Hook;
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

/// An outbound operation, without its promise.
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

/// An event that waits for a running handler to return.
pub enum Deferred {
    Inbound(Inbound<'static>),
    /// The number is how many bytes count as pending while the operation waits.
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

    /// Returns how many bytes count as pending while this operation waits.
    pub fn queued_size(&self) -> usize {
        if let Self::Write(message) = self { message.queued_size() } else { 0 }
    }

    /// Returns the result of this operation on a channel that is already closed.
    pub fn result_when_closed(&self) -> Result {
        match self {
            Self::Close | Self::Disconnect | Self::Deregister => Ok(()),
            _ => Err(Error::closed()),
        }
    }
}

//! Boxes handlers of any type, so that a pipeline can hold them.

use std::any::Any;
use std::fmt;

use super::{Context, InboundHandler, Message, OutboundHandler, Result};

trait DuplexHandler: InboundHandler + OutboundHandler {}

impl<H: InboundHandler + OutboundHandler> DuplexHandler for H {}

/// Wraps a duplex handler as an inbound one, so that a node's first slot can hold either without an
/// enum tag. It forwards only the two hooks that every read calls, and is unwrapped for the rest.
pub(super) struct Duplex(Box<dyn DuplexHandler>);

impl InboundHandler for Duplex {
    fn read(&mut self, ctx: &Context<'_>, message: Message<'_>) -> Result {
        self.0.read(ctx, message)
    }

    fn read_complete(&mut self, ctx: &Context<'_>) -> Result {
        self.0.read_complete(ctx)
    }
}

/// One handler object, whose hooks run one at a time.
pub(super) enum BoxedHandler {
    Inbound(Box<dyn InboundHandler>),
    Outbound(Box<dyn OutboundHandler>),
    Duplex(Box<Duplex>),
}

impl BoxedHandler {
    /// Returns a placeholder of the same kind, which passes every event on. It takes the slot of a
    /// handler that was removed.
    pub fn vacant(&self) -> Self {
        struct Vacant;
        impl InboundHandler for Vacant {}
        impl OutboundHandler for Vacant {}
        match self {
            Self::Inbound(_) => Self::Inbound(Box::new(Vacant)),
            Self::Outbound(_) => Self::Outbound(Box::new(Vacant)),
            Self::Duplex(_) => Self::duplex(Vacant),
        }
    }

    fn duplex(handler: impl DuplexHandler) -> Self {
        Self::Duplex(Box::new(Duplex(Box::new(handler))))
    }

    #[inline]
    pub fn inbound(&mut self) -> Option<&mut dyn InboundHandler> {
        match self {
            Self::Inbound(handler) => Some(&mut **handler),
            Self::Duplex(handler) => Some(&mut *handler.0),
            Self::Outbound(_) => None,
        }
    }

    #[inline]
    pub fn outbound(&mut self) -> Option<&mut dyn OutboundHandler> {
        match self {
            Self::Outbound(handler) => Some(&mut **handler),
            Self::Duplex(handler) => Some(&mut *handler.0),
            Self::Inbound(_) => None,
        }
    }

    pub fn added(&mut self, ctx: &Context<'_>) -> Result {
        self.inbound().map_or(Ok(()), |handler| handler.added(ctx))?;
        self.outbound().map_or(Ok(()), |handler| handler.added(ctx))
    }

    pub fn removed(mut self, ctx: &Context<'_>) -> Result {
        let inbound = self.inbound().map_or(Ok(()), |handler| handler.removed(ctx));
        inbound.and(self.outbound().map_or(Ok(()), |handler| handler.removed(ctx)))
    }

    pub fn as_any(&mut self) -> &mut dyn Any {
        match self {
            Self::Inbound(handler) => &mut **handler,
            Self::Outbound(handler) => &mut **handler,
            Self::Duplex(handler) => &mut *handler.0,
        }
    }
}

/// A handler of any type, ready to join a pipeline.
pub struct Handler(pub(super) [Option<BoxedHandler>; 2]);

impl Handler {
    /// One object that handles both directions. While any of its hooks runs, events of either
    /// direction wait for it.
    pub fn duplex(handler: impl InboundHandler + OutboundHandler) -> Self {
        Self([Some(BoxedHandler::duplex(handler)), None])
    }

    /// Two objects under one name. A reply passes through `outbound` while `inbound` is still
    /// running, with no queueing, which suits a codec.
    pub fn combined(inbound: impl InboundHandler, outbound: impl OutboundHandler) -> Self {
        Self([
            Some(BoxedHandler::Inbound(Box::new(inbound))),
            Some(BoxedHandler::Outbound(Box::new(outbound))),
        ])
    }
}

impl fmt::Debug for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handler").finish_non_exhaustive()
    }
}

/// What a pipeline accepts: an [`InboundHandler`], an [`OutboundHandler`], a
/// [`Decoder`](super::Decoder), a [`Handler`], or one of the handlers in this module.
///
/// The compiler infers `Shape`. It cannot for a type that implements both handler traits: wrap that
/// in [`Handler::duplex`].
pub trait IntoHandler<Shape = ()> {
    /// Boxes the handler.
    fn into_handler(self) -> Handler;
}

impl IntoHandler for Handler {
    fn into_handler(self) -> Handler {
        self
    }
}

impl<H: InboundHandler> IntoHandler<&dyn InboundHandler> for H {
    fn into_handler(self) -> Handler {
        Handler([Some(BoxedHandler::Inbound(Box::new(self))), None])
    }
}

impl<H: OutboundHandler> IntoHandler<&dyn OutboundHandler> for H {
    fn into_handler(self) -> Handler {
        Handler([None, Some(BoxedHandler::Outbound(Box::new(self)))])
    }
}

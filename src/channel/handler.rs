//! The hooks that a handler may implement. Each passes its event on unless overridden.

use std::any::Any;
use std::net::SocketAddr;

use super::buffer::Buffer;
use super::{Context, Error, Message, Promise, Result};

/// Handles what comes from the peer, on its way from the head of the pipeline to the tail.
///
/// A hook's error or panic goes to the same handler's [`error`](Self::error).
///
/// ```
/// use loopwatch::channel::{Context, InboundHandler, Message, Result};
///
/// struct Echo;
///
/// impl InboundHandler for Echo {
///     fn read(&mut self, ctx: &Context<'_>, message: Message<'_>) -> Result {
///         ctx.write(message);
///         Ok(())
///     }
///
///     fn read_complete(&mut self, ctx: &Context<'_>) -> Result {
///         ctx.flush();
///         Ok(())
///     }
/// }
/// ```
pub trait InboundHandler: Any {
    /// The handler has joined a pipeline. An error removes it again.
    fn added(&mut self, _ctx: &Context<'_>) -> Result {
        Ok(())
    }

    /// The handler is leaving its pipeline, and is dropped next. It can still pass on what it holds.
    fn removed(&mut self, _ctx: &Context<'_>) -> Result {
        Ok(())
    }

    /// The channel has joined its loop.
    fn registered(&mut self, ctx: &Context<'_>) -> Result {
        ctx.fire_registered();
        Ok(())
    }

    /// The channel is connected.
    fn active(&mut self, ctx: &Context<'_>) -> Result {
        ctx.fire_active();
        Ok(())
    }

    /// A message has arrived.
    fn read(&mut self, ctx: &Context<'_>, message: Message<'_>) -> Result {
        ctx.fire_read(message);
        Ok(())
    }

    /// Used by the library's decoders. Returns the buffer of an unfinished large frame, and how
    /// many bytes the socket may read straight into it. An empty read then announces those bytes.
    #[doc(hidden)]
    fn large_frame(&mut self) -> Option<(&mut Buffer, usize)> {
        None
    }

    /// A batch of reads has ended, which is the time to flush the replies.
    fn read_complete(&mut self, ctx: &Context<'_>) -> Result {
        ctx.fire_read_complete();
        Ok(())
    }

    /// Pending writes have passed the high water mark, or fallen below the low one.
    fn writability_changed(&mut self, ctx: &Context<'_>, writable: bool) -> Result {
        ctx.fire_writability_changed(writable);
        Ok(())
    }

    /// An earlier handler has fired an event of its own, such as [`Idle`](super::Idle).
    fn user_event(&mut self, ctx: &Context<'_>, event: Message<'_>) -> Result {
        ctx.fire_user_event(event);
        Ok(())
    }

    /// The peer has finished sending. The channel closes next, unless
    /// [`Options::half_close`](super::Options::half_close) is on.
    fn input_closed(&mut self, ctx: &Context<'_>) -> Result {
        ctx.fire_input_closed();
        Ok(())
    }

    /// The server is shutting down. If this reaches the tail, the channel closes. A handler with
    /// work in progress holds the event back, and passes it on or closes when it is done.
    fn draining(&mut self, ctx: &Context<'_>) -> Result {
        ctx.fire_draining();
        Ok(())
    }

    /// One of this handler's hooks failed or panicked, or an earlier handler passed an error on. If
    /// it reaches the tail, it is logged and the channel closes.
    fn error(&mut self, ctx: &Context<'_>, error: Error) -> Result {
        ctx.fire_error(error);
        Ok(())
    }

    /// The channel is no longer connected.
    fn inactive(&mut self, ctx: &Context<'_>) -> Result {
        ctx.fire_inactive();
        Ok(())
    }

    /// The channel has left its loop.
    fn unregistered(&mut self, ctx: &Context<'_>) -> Result {
        ctx.fire_unregistered();
        Ok(())
    }
}

/// Handles operations, on their way from the tail of the pipeline to the head.
///
/// A hook's error or panic fails that operation's promise, or with [`Promise::NONE`] goes to the
/// inbound handlers' `error` hooks.
///
/// ```
/// use loopwatch::channel::{Context, Message, OutboundHandler, Promise, Result};
///
/// struct Shout;
///
/// impl OutboundHandler for Shout {
///     fn write(&mut self, ctx: &Context<'_>, message: Message<'_>, promise: Promise) -> Result {
///         ctx.write_with(message.text()?.to_uppercase(), promise);
///         Ok(())
///     }
/// }
/// ```
pub trait OutboundHandler: Any {
    /// The handler has joined a pipeline. An error removes it again.
    fn added(&mut self, _ctx: &Context<'_>) -> Result {
        Ok(())
    }

    /// The handler is leaving its pipeline, and is dropped next. It can still pass on what it holds.
    fn removed(&mut self, _ctx: &Context<'_>) -> Result {
        Ok(())
    }

    /// Chooses the local address, before connecting.
    fn bind(&mut self, ctx: &Context<'_>, address: SocketAddr, promise: Promise) -> Result {
        ctx.bind_with(address, promise);
        Ok(())
    }

    /// Connects.
    fn connect(&mut self, ctx: &Context<'_>, address: SocketAddr, promise: Promise) -> Result {
        ctx.connect_with(address, promise);
        Ok(())
    }

    /// Queues a message.
    fn write(&mut self, ctx: &Context<'_>, message: Message<'_>, promise: Promise) -> Result {
        ctx.write_with(message, promise);
        Ok(())
    }

    /// Used by the library's encoders, to say which one they are.
    #[doc(hidden)]
    fn stateless_encoder(&self) -> Option<StatelessEncoder> {
        None
    }

    /// Sends what is queued.
    fn flush(&mut self, ctx: &Context<'_>) -> Result {
        ctx.flush();
        Ok(())
    }

    /// Asks for a batch of reads, when auto-read is off.
    fn request_read(&mut self, ctx: &Context<'_>) -> Result {
        ctx.read();
        Ok(())
    }

    /// Ends the sending half.
    fn close_output(&mut self, ctx: &Context<'_>, promise: Promise) -> Result {
        ctx.close_output_with(promise);
        Ok(())
    }

    /// Disconnects. At the head this becomes a close, since a stream cannot connect again.
    fn disconnect(&mut self, ctx: &Context<'_>, promise: Promise) -> Result {
        ctx.disconnect_with(promise);
        Ok(())
    }

    /// Stops reading for good, and leaves the channel open.
    fn deregister(&mut self, ctx: &Context<'_>, promise: Promise) -> Result {
        ctx.deregister_with(promise);
        Ok(())
    }

    /// Closes.
    fn close(&mut self, ctx: &Context<'_>, promise: Promise) -> Result {
        ctx.close_with(promise);
        Ok(())
    }
}

/// Identifies one of the library's encoders. They have no state and only pass a flush on, so
/// dispatch can do their work without calling them.
#[derive(Clone, Copy)]
pub enum StatelessEncoder {
    Lf,
    CrLf,
    LengthField,
}

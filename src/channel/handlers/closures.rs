//! Handlers made of one closure.

use crate::channel::error::catch_panic;
use crate::channel::message::Content;
use crate::channel::{Context, InboundHandler, Message, Pipeline, Result};

/// A handler that gives each message to `read`, and flushes at the end of each batch.
///
/// ```
/// use loopwatch::channel::{EmbeddedChannel, on_read};
///
/// let echo = on_read(|ctx, message| Ok(ctx.write(message)));
/// let mut channel = EmbeddedChannel::new(|pipeline| pipeline.add_last("echo", echo))?;
/// channel.write_inbound("ping")?;
/// assert_eq!(channel.outbound_bytes(), b"ping");
/// # Ok::<(), loopwatch::channel::Error>(())
/// ```
pub fn on_read(
    read: impl FnMut(&Context<'_>, Message<'_>) -> Result + 'static,
) -> impl InboundHandler {
    struct OnRead<F>(F);

    impl<F: FnMut(&Context<'_>, Message<'_>) -> Result + 'static> InboundHandler for OnRead<F> {
        fn read(&mut self, ctx: &Context<'_>, message: Message<'_>) -> Result {
            // An opaque call gives the closure a stack frame of its own. In a build with no debug
            // information, only that frame can name it in a stall.
            let read: &mut dyn FnMut(&Context<'_>, Message<'_>) -> Result = &mut self.0;
            let read = std::hint::black_box(read);
            // Rebuild the message field by field. Copying it whole, just after its fields were
            // written, stalls the CPU.
            match message.0 {
                Content::Slice(bytes) => read(ctx, bytes.into()),
                other => read(ctx, Message(other)),
            }
        }

        fn read_complete(&mut self, ctx: &Context<'_>) -> Result {
            ctx.flush();
            ctx.fire_read_complete();
            Ok(())
        }
    }

    OnRead(read)
}

/// A handler that runs `init` as soon as it is added, and then removes itself. If `init` fails, the
/// channel closes, and adding the initialiser returns the error.
pub fn initializer(init: impl FnOnce(&Pipeline<'_>) -> Result + 'static) -> impl InboundHandler {
    struct Initializer<F>(Option<F>);

    impl<F: FnOnce(&Pipeline<'_>) -> Result + 'static> InboundHandler for Initializer<F> {
        fn added(&mut self, ctx: &Context<'_>) -> Result {
            let result = catch_panic(|| self.0.take().map_or(Ok(()), |init| init(&ctx.pipeline())));
            ctx.remove();
            // Abort on failure, because a half-built pipeline may lack the handler that
            // authenticates the peer.
            result.inspect_err(|error| ctx.core.abort(Some(error.clone())))
        }
    }

    Initializer(Some(init))
}

//! Any tokio-util codec as a handler.

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;

use bytes::BytesMut;
use tokio_util::codec::{Decoder, Encoder};

use super::decoder::{fail_and_close, must_stop, too_much_buffered};
use crate::channel::write_queue::MIN_ZERO_COPY;
use crate::channel::{
    Context, Error, Handler, InboundHandler, IntoHandler, Message, OutboundHandler, Promise,
    Result, stats,
};

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A tokio-util codec as a handler. It fires each decoded item as a value, and encodes each value
/// of type `Item` that is written. Other messages pass by.
///
/// As with `Framed`, a decoding error ends the stream: the channel closes.
///
/// ```
/// use loopwatch::channel::{Codec, EmbeddedChannel, Message};
/// use tokio_util::codec::LinesCodec;
///
/// let codec = Codec::<_, String>::new(LinesCodec::new());
/// let mut channel = EmbeddedChannel::new(|pipeline| pipeline.add_last("lines", codec))?;
/// channel.write_inbound("ping\n")?;
/// assert_eq!(channel.read_inbound().unwrap().take::<String>()?, "ping");
/// channel.write_outbound(Message::value("pong".to_string()))?;
/// assert_eq!(channel.outbound_bytes(), b"pong\n");
/// # Ok::<(), loopwatch::channel::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Codec<C, Item = <C as Decoder>::Item> {
    codec: C,
    max_buffered: usize,
    item: PhantomData<fn(Item)>,
}

struct DecodeHalf<C> {
    codec: Rc<RefCell<C>>,
    max_buffered: usize,
    cumulation: BytesMut,
    /// How many bytes of `cumulation` the gauge of held bytes includes.
    counted: usize,
    /// Whether the last read gave no frame.
    needs_input: bool,
    /// Whether a `draining` event is held back until the current frame is complete.
    draining: bool,
}

struct EncodeHalf<C, Item>(Rc<RefCell<C>>, PhantomData<fn(Item)>);

impl<C, Item> Codec<C, Item> {
    /// Wraps `codec`.
    pub fn new(codec: C) -> Self {
        Self { codec, max_buffered: 64 << 20, item: PhantomData }
    }

    /// The most bytes that may wait for the rest of their frame, past which the channel closes with
    /// an error. Many codecs have no limit of their own. The default is 64 MiB.
    pub fn max_buffered(self, max_buffered: usize) -> Self {
        Self { max_buffered, ..self }
    }

    fn decode_half(self) -> DecodeHalf<C> {
        DecodeHalf {
            codec: Rc::new(RefCell::new(self.codec)),
            max_buffered: self.max_buffered,
            cumulation: BytesMut::new(),
            counted: 0,
            needs_input: false,
            draining: false,
        }
    }
}

impl<C: Decoder<Item: Any + Send, Error: Into<Cause>> + 'static> Codec<C> {
    /// The inbound half alone, for a type that only decodes.
    pub fn decoder(self) -> impl InboundHandler {
        self.decode_half()
    }
}

impl<C: Encoder<Item, Error: Into<Cause>> + 'static, Item: Any> Codec<C, Item> {
    /// The outbound half alone, for a type that only encodes.
    pub fn encoder(self) -> impl OutboundHandler {
        EncodeHalf(Rc::new(RefCell::new(self.codec)), self.item)
    }
}

impl<C, Item: Any> IntoHandler for Codec<C, Item>
where
    C: Decoder<Item: Any + Send, Error: Into<Cause>> + 'static,
    C: Encoder<Item, Error: Into<Cause>>,
{
    fn into_handler(self) -> Handler {
        let decode_half = self.decode_half();
        let encode_half = EncodeHalf::<C, Item>(decode_half.codec.clone(), PhantomData);
        Handler::combined(decode_half, encode_half)
    }
}

impl<C> DecodeHalf<C> {
    fn recount(&mut self) {
        let counted = std::mem::replace(&mut self.counted, self.cumulation.len());
        stats::adjust(|gauges| &gauges.held_bytes, self.counted as isize - counted as isize);
    }
}

impl<C: Decoder<Item: Any + Send, Error: Into<Cause>>> DecodeHalf<C> {
    fn run(&mut self, ctx: &Context<'_>, at_end: bool) {
        self.needs_input = true;
        let mut held = true;
        while !must_stop(ctx, !at_end && !self.needs_input) {
            let decode = if at_end { C::decode_eof } else { C::decode };
            let decoded = decode(&mut self.codec.borrow_mut(), &mut self.cumulation);
            let error = match decoded {
                Ok(Some(item)) => {
                    self.needs_input = false;
                    ctx.fire_value(item);
                    continue;
                }
                Ok(None) if self.cumulation.len() <= self.max_buffered => None,
                Ok(None) => Some(too_much_buffered(self.max_buffered)),
                Err(error) => Some(Error::other(error)),
            };
            if let Some(error) = error {
                self.cumulation.clear();
                fail_and_close(ctx, error);
            }
            held = false;
            break;
        }
        if self.cumulation.is_empty() {
            self.cumulation = BytesMut::new();
        }
        self.recount();
        if !held
            && (!self.needs_input || self.cumulation.is_empty())
            && std::mem::take(&mut self.draining)
        {
            ctx.fire_draining();
        }
    }
}

impl<C: Decoder<Item: Any + Send, Error: Into<Cause>> + 'static> InboundHandler for DecodeHalf<C> {
    fn read(&mut self, ctx: &Context<'_>, message: Message<'_>) -> Result {
        if let Some(bytes) = message.as_slice() {
            self.cumulation.extend_from_slice(bytes);
            self.run(ctx, false);
        } else {
            ctx.fire_read(message);
        }
        Ok(())
    }

    fn read_complete(&mut self, ctx: &Context<'_>) -> Result {
        if std::mem::take(&mut self.needs_input) && !ctx.options().is_auto_read() {
            ctx.read();
        }
        ctx.fire_read_complete();
        Ok(())
    }

    fn input_closed(&mut self, ctx: &Context<'_>) -> Result {
        self.run(ctx, true);
        if !self.needs_input {
            ctx.fire_read_complete();
        }
        ctx.fire_input_closed();
        Ok(())
    }

    fn draining(&mut self, ctx: &Context<'_>) -> Result {
        self.draining = !self.cumulation.is_empty();
        if !self.draining {
            ctx.fire_draining();
        }
        Ok(())
    }

    fn removed(&mut self, ctx: &Context<'_>) -> Result {
        let cumulation = std::mem::take(&mut self.cumulation);
        self.recount();
        if ctx.is_active() && !cumulation.is_empty() {
            ctx.fire_read(cumulation);
            ctx.fire_read_complete();
            self.draining.then(|| ctx.fire_draining());
        }
        Ok(())
    }
}

impl<C: Encoder<Item, Error: Into<Cause>> + 'static, Item: Any> OutboundHandler
    for EncodeHalf<C, Item>
{
    fn write(&mut self, ctx: &Context<'_>, message: Message<'_>, promise: Promise) -> Result {
        thread_local! {
            static SPARE: std::cell::Cell<Option<BytesMut>> = const { std::cell::Cell::new(None) };
        }
        let item = match message.downcast::<Item>() {
            Ok(item) => item,
            Err(other) => {
                ctx.write_with(other, promise);
                return Ok(());
            }
        };
        let mut encoded = SPARE.try_with(|spare| spare.take()).ok().flatten().unwrap_or_default();
        self.0.borrow_mut().encode(item, &mut encoded).map_err(Error::other)?;
        if encoded.capacity() > 16 * MIN_ZERO_COPY {
            ctx.write_with(encoded, promise);
        } else {
            ctx.write_with(&encoded[..], promise);
            encoded.clear();
            let _ = SPARE.try_with(|spare| spare.set(Some(encoded)));
        }
        Ok(())
    }
}

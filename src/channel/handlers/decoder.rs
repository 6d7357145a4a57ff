//! Turns a stream of bytes into frames, however the reads split it.

use super::cumulation::Cumulation;
use crate::channel::buffer::{Buffer, FrozenBuffer};
use crate::channel::core::Flag;
use crate::channel::error::catch_panic;
use crate::channel::{
    Context, Error, ErrorKind, Handler, InboundHandler, IntoHandler, Message, Result, dispatch,
};

/// Cuts frames out of a stream. A pipeline takes any decoder as a handler, and keeps for it the
/// bytes of an unfinished frame.
///
/// Decoding stops between frames while the channel pushes back on its peer, and for good when the
/// channel closes. When the decoder is removed, the bytes that it had not used are passed on.
///
/// ```
/// use loopwatch::channel::{Context, Decoder, EmbeddedChannel, Message, Result};
///
/// struct Pairs;
///
/// impl Decoder for Pairs {
///     fn decode<'a>(
///         &mut self,
///         _: &Context<'_>,
///         input: &mut &'a [u8],
///     ) -> Result<Option<Message<'a>>> {
///         Ok(input.split_off(..2).map(Message::from))
///     }
/// }
///
/// let mut channel = EmbeddedChannel::new(|pipeline| pipeline.add_last("pairs", Pairs))?;
/// channel.write_inbound("a")?;
/// channel.write_inbound("bc")?;
/// assert_eq!(channel.read_inbound().unwrap().text()?, "ab");
/// # Ok::<(), loopwatch::channel::Error>(())
/// ```
pub trait Decoder: 'static {
    /// Takes one frame off the front of `input`, which is never empty, or returns None if it needs
    /// more. Bytes that it leaves are offered again, with those that have arrived since.
    ///
    /// An error goes to the next handlers' `error` hooks. If the decoder moved `input` on, decoding
    /// goes on from there; if not, the stream is lost and the channel closes.
    fn decode<'a>(
        &mut self,
        ctx: &Context<'_>,
        input: &mut &'a [u8],
    ) -> Result<Option<Message<'a>>>;

    /// A fast path for the library's own decoders. It takes one complete, valid frame off `input`,
    /// and leaves anything else to `decode`. It is called only straight after a frame.
    #[doc(hidden)]
    #[inline(always)]
    fn cut_plain<'a>(&self, _input: &mut &'a [u8]) -> Option<&'a [u8]> {
        None
    }

    /// The whole length of the unfinished frame that `input` starts with, if its header tells. A
    /// large frame is then received in place, and not copied as it grows.
    fn frame_length(&self, _input: &[u8]) -> Option<usize> {
        None
    }

    /// Called once the peer has finished sending, if bytes are left. By default they are an error.
    fn decode_last<'a>(
        &mut self,
        _ctx: &Context<'_>,
        input: &'a [u8],
    ) -> Result<Option<Message<'a>>> {
        let cause = format!("the stream ended {} bytes into a frame", input.len());
        Err(Error::new(ErrorKind::Corrupt, cause))
    }

    /// The most bytes that may wait for the rest of their frame, past which the channel closes with
    /// an error. The default is 64 MiB.
    fn max_buffered(&self) -> usize {
        64 << 20
    }
}

impl<D: Decoder> IntoHandler<&dyn Decoder> for D {
    fn into_handler(self) -> Handler {
        DecoderHandler::new(self).into_handler()
    }
}

/// Runs a [`Decoder`] as an inbound handler.
pub(super) struct DecoderHandler<D> {
    decoder: D,
    cumulation: Option<Box<Cumulation>>,
}

/// How a run of decoding ended.
#[derive(Clone, Copy, PartialEq)]
enum DecodeOutcome {
    /// It gave no frame, and needs more input.
    NeedsInput,
    /// It gave at least one frame or error.
    Decoded,
    /// It had to stop before it had used all the input that it could.
    Stopped,
}

/// Whether a decoder must stop before its next frame. If the reason is a pause or back-pressure,
/// this arranges an empty read for when the decoder may resume.
#[inline]
pub(super) fn must_stop(ctx: &Context<'_>, may_hold: bool) -> bool {
    let hold = may_hold && ctx.core.wants_input_held();
    if hold {
        ctx.node.holds_input.set(true);
        ctx.core.set(Flag::InputHeld, true);
        ctx.core.wake();
    }
    hold || ctx.is_removed() || !ctx.is_active()
}

/// Fires an error and closes the channel, even if a handler consumes the error.
#[cold]
pub(super) fn fail_and_close(ctx: &Context<'_>, error: Error) {
    ctx.fire_error(error);
    if ctx.is_active() {
        ctx.pipeline().close();
    }
}

pub(super) fn too_much_buffered(limit: usize) -> Error {
    Error::new(
        ErrorKind::TooLong,
        format!("more than {limit} bytes arrived without ending a frame"),
    )
}

impl<D: Decoder> DecoderHandler<D> {
    pub fn new(decoder: D) -> Self {
        Self { decoder, cumulation: None }
    }

    /// Decodes and fires frames until it needs more input or must stop. A pause never holds back
    /// the first frame, so every resumption makes progress.
    #[inline]
    fn decode_frames(
        &mut self,
        ctx: &Context<'_>,
        input: &mut &[u8],
        may_hold: bool,
        source: Option<&FrozenBuffer>,
    ) -> DecodeOutcome {
        let mut outcome = DecodeOutcome::NeedsInput;
        while !input.is_empty() {
            if must_stop(ctx, may_hold && outcome == DecodeOutcome::Decoded) {
                return DecodeOutcome::Stopped;
            }
            let before = input.len();
            match catch_panic(|| self.decoder.decode(ctx, input)) {
                Ok(None) if input.len() == before => break,
                Ok(None) => {}
                Ok(Some(frame)) if input.len() < before => {
                    outcome = DecodeOutcome::Decoded;
                    match source.and_then(|source| source.share(frame.as_slice()?)) {
                        Some(shared) => ctx.fire_read(shared),
                        None => ctx.fire_read(frame),
                    }
                    self.decode_fast(ctx, input);
                }
                Err(error) if input.len() < before => {
                    outcome = DecodeOutcome::Decoded;
                    ctx.fire_error(error);
                }
                stuck => {
                    *input = &[];
                    let endless = || "a decoder gave a frame without using any input".into();
                    fail_and_close(ctx, stuck.err().unwrap_or_else(endless));
                }
            }
        }
        if input.len() > self.decoder.max_buffered() {
            *input = &[];
            fail_and_close(ctx, too_much_buffered(self.decoder.max_buffered()));
        }
        outcome
    }

    #[inline(always)]
    fn decode_fast(&self, ctx: &Context<'_>, input: &mut &[u8]) {
        let mut rest = *input;
        let mut next = std::convert::identity(
            #[inline(always)]
            || {
                let may_go_on =
                    ctx.is_active() && !ctx.is_removed() && !ctx.core.wants_input_held();
                if may_go_on { self.decoder.cut_plain(&mut rest) } else { None }
            },
        );
        if let Some(first) = next() {
            dispatch::read_each(ctx.core, &ctx.node.links, first, next);
            *input = rest;
        }
    }

    fn resume(&mut self, ctx: &Context<'_>, mut cumulation: Box<Cumulation>, may_hold: bool) {
        let outcome =
            cumulation.offer(|input, source| self.decode_frames(ctx, input, may_hold, source));
        let is_used_up = cumulation.bytes().is_empty();
        cumulation.needs_input = outcome == DecodeOutcome::NeedsInput;
        let drained = (outcome == DecodeOutcome::Decoded || is_used_up)
            && std::mem::take(&mut cumulation.draining);
        if !is_used_up {
            cumulation.reserve_frame(frame_length(&self.decoder, cumulation.bytes(), outcome), 0);
            self.cumulation = Some(cumulation);
        }
        if drained {
            ctx.fire_draining();
        }
    }
}

/// Returns the length of the unfinished frame at the start of `input`, or 0 if it is unknown.
fn frame_length(decoder: &impl Decoder, input: &[u8], outcome: DecodeOutcome) -> usize {
    let length = (outcome != DecodeOutcome::Stopped)
        .then(|| catch_panic(|| Ok(decoder.frame_length(input))).ok()?);
    length.flatten().filter(|&length| length <= decoder.max_buffered()).unwrap_or(0)
}

impl<D: Decoder> InboundHandler for DecoderHandler<D> {
    fn read(&mut self, ctx: &Context<'_>, message: Message<'_>) -> Result {
        let Some(mut input) = message.as_slice() else {
            ctx.fire_read(message);
            return Ok(());
        };
        if let Some(mut cumulation) = self.cumulation.take() {
            cumulation.extend(input);
            self.resume(ctx, cumulation, true);
            return Ok(());
        }
        let outcome = self.decode_frames(ctx, &mut input, true, None);
        if !input.is_empty() {
            let cumulation = self.cumulation.insert(Box::default());
            cumulation.needs_input = outcome == DecodeOutcome::NeedsInput;
            cumulation.reserve_frame(frame_length(&self.decoder, input, outcome), input.len());
            cumulation.extend(input);
        } else if outcome == DecodeOutcome::NeedsInput && !ctx.options().is_auto_read() {
            ctx.read();
        }
        Ok(())
    }

    fn large_frame(&mut self) -> Option<(&mut Buffer, usize)> {
        self.cumulation.as_mut()?.large_frame()
    }

    fn read_complete(&mut self, ctx: &Context<'_>) -> Result {
        // With auto-read off, whoever asked for this read wants a frame, so ask for another read.
        if self.cumulation.as_ref().is_some_and(|it| it.needs_input)
            && !ctx.options().is_auto_read()
        {
            ctx.read();
        }
        ctx.fire_read_complete();
        Ok(())
    }

    fn input_closed(&mut self, ctx: &Context<'_>) -> Result {
        if let Some(cumulation) = self.cumulation.take() {
            self.resume(ctx, cumulation, false);
            if let Some(last) = self.cumulation.take_if(|_| !must_stop(ctx, false)) {
                match catch_panic(|| self.decoder.decode_last(ctx, last.bytes())) {
                    Ok(frame) => frame.into_iter().for_each(|frame| ctx.fire_read(frame)),
                    Err(error) => ctx.fire_error(error),
                }
                last.draining.then(|| ctx.fire_draining());
            }
            ctx.fire_read_complete();
        }
        ctx.fire_input_closed();
        Ok(())
    }

    fn draining(&mut self, ctx: &Context<'_>) -> Result {
        match &mut self.cumulation {
            Some(cumulation) => cumulation.draining = true,
            None => ctx.fire_draining(),
        }
        Ok(())
    }

    fn removed(&mut self, ctx: &Context<'_>) -> Result {
        if let Some(cumulation) = self.cumulation.take().filter(|_| ctx.is_active()) {
            ctx.fire_read(cumulation.bytes());
            ctx.fire_read_complete();
            cumulation.draining.then(|| ctx.fire_draining());
        }
        Ok(())
    }
}

//! Frames whose header gives their length.

use super::decoder::DecoderHandler;
use crate::channel::handler::StatelessEncoder;
use crate::channel::message::Content;
use crate::channel::write_queue::MIN_ZERO_COPY;
use crate::channel::{
    Context, Decoder, Error, ErrorKind, Handler, IntoHandler, Message, OutboundHandler, Promise,
    Result,
};

/// The layout of frames that carry their own length. As a handler it works both ways; for one way,
/// use [`decoder`](Self::decoder) or [`encoder`](Self::encoder).
///
/// ```text
/// | offset bytes | length field | as many bytes as the field's value plus the adjustment |
/// ```
///
/// ```
/// use loopwatch::channel::{EmbeddedChannel, LengthField};
///
/// let mut channel = EmbeddedChannel::new(|it| it.add_last("frames", LengthField::new(2)))?;
/// channel.write_inbound(b"\0\x02hi")?;
/// assert_eq!(channel.read_inbound().unwrap().text()?, "hi");
/// channel.write_outbound("bye")?;
/// assert_eq!(channel.outbound_bytes(), b"\0\x03bye");
/// # Ok::<(), loopwatch::channel::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct LengthField {
    width: u8,
    little_endian: bool,
    offset: usize,
    adjustment: i64,
    strip: Option<usize>,
    max_length: usize,
}

/// Cuts out the frames that a [`LengthField`] describes.
///
/// A frame that is too long gives one [`ErrorKind::TooLong`], from its header alone, and is skipped
/// without being stored. If a handler takes the error, the next frame is decoded.
#[derive(Clone, Debug)]
pub struct LengthFieldDecoder {
    layout: LengthField,
    /// How many bytes of an overlong frame are still to be discarded.
    to_skip: u64,
}

/// Inserts a length field into each message, after its first `offset` bytes.
#[derive(Clone, Debug)]
pub struct LengthFieldEncoder(LengthField);

impl LengthField {
    /// A big-endian field of `width` bytes at the start of each frame, which counts the bytes after
    /// it and is stripped.
    ///
    /// # Panics
    /// Unless `width` is from 1 to 8.
    #[track_caller]
    pub fn new(width: usize) -> Self {
        assert!((1..=8).contains(&width), "a length field has 1 to 8 bytes, not {width}");
        let (width, max_length) = (width as u8, 16 << 20);
        Self { width, little_endian: false, offset: 0, adjustment: 0, strip: None, max_length }
    }

    /// The number of bytes before the field.
    pub fn offset(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    /// What to add to the field's value to get the number of bytes after it. For a field that
    /// counts itself, this is minus its width.
    pub fn adjustment(self, adjustment: i64) -> Self {
        Self { adjustment, ..self }
    }

    /// The number of bytes to take off the start of each frame that is received. By default that is
    /// the field and everything before it.
    pub fn strip(self, bytes: usize) -> Self {
        Self { strip: Some(bytes), ..self }
    }

    /// The most bytes after the field in a frame that is received. The default is 16 MiB.
    pub fn max_length(self, max_length: usize) -> Self {
        Self { max_length, ..self }
    }

    /// Puts the least significant byte first.
    pub fn little_endian(self) -> Self {
        Self { little_endian: true, ..self }
    }

    /// The inbound half alone.
    pub fn decoder(self) -> LengthFieldDecoder {
        LengthFieldDecoder { layout: self, to_skip: 0 }
    }

    /// The outbound half alone.
    pub fn encoder(self) -> LengthFieldEncoder {
        LengthFieldEncoder(self)
    }

    #[inline(always)]
    fn value(&self, input: &[u8]) -> Option<u64> {
        let field = input.get(self.offset..self.header())?.iter();
        let push = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
        Some(if self.little_endian { field.rfold(0, push) } else { field.fold(0, push) })
    }

    #[inline]
    fn header(&self) -> usize {
        self.offset.saturating_add(self.width.into())
    }
}

impl IntoHandler for LengthField {
    fn into_handler(self) -> Handler {
        Handler::combined(DecoderHandler::new(self.decoder()), self.encoder())
    }
}

impl LengthFieldDecoder {
    fn skip(&mut self, input: &mut &[u8]) {
        let skipped = input.len().min(self.to_skip.try_into().unwrap_or(usize::MAX));
        self.to_skip -= skipped as u64;
        *input = &input[skipped..];
    }
}

impl Decoder for LengthFieldDecoder {
    #[inline]
    fn decode<'a>(&mut self, _: &Context<'_>, input: &mut &'a [u8]) -> Result<Option<Message<'a>>> {
        if self.to_skip > 0 {
            self.skip(input);
            return Ok(None);
        }
        let (layout, header) = (self.layout, self.layout.header());
        let Some(value) = layout.value(input) else { return Ok(None) };
        let length = i128::from(value) + i128::from(layout.adjustment);
        if length < 0 {
            let cause = format!("a frame's length field ({value}) ends it inside its own header");
            return Err(Error::new(ErrorKind::Corrupt, cause));
        }
        if length > layout.max_length as i128 {
            self.to_skip = (length + header as i128).try_into().unwrap_or(u64::MAX);
            self.skip(input);
            let limit = layout.max_length;
            let cause = format!("a frame declares {length} bytes, and the limit is {limit}");
            return Err(Error::new(ErrorKind::TooLong, cause));
        }
        let Some(frame) = input.split_off(..header.saturating_add(length as usize)) else {
            return Ok(None);
        };
        let strip = layout.strip.unwrap_or(header);
        frame.get(strip..).map(|frame| Some(frame.into())).ok_or_else(|| {
            let cause = format!("a frame of {} bytes has not {strip} to strip", frame.len());
            Error::new(ErrorKind::Corrupt, cause)
        })
    }

    #[inline(always)]
    fn cut_plain<'a>(&self, input: &mut &'a [u8]) -> Option<&'a [u8]> {
        let end = self.frame_length(input)?;
        let frame = input.get(self.layout.strip.unwrap_or(self.layout.header())..end)?;
        *input = &input[end..];
        Some(frame)
    }

    #[inline(always)]
    fn frame_length(&self, input: &[u8]) -> Option<usize> {
        let layout = &self.layout;
        let length = layout.value(input)?.checked_add_signed(layout.adjustment)? as usize;
        layout.header().checked_add(length).filter(|_| length <= layout.max_length)
    }

    fn max_buffered(&self) -> usize {
        self.layout.max_length.saturating_add(self.layout.header())
    }
}

impl OutboundHandler for LengthFieldEncoder {
    fn write(&mut self, ctx: &Context<'_>, message: Message<'_>, promise: Promise) -> Result {
        let LengthField { width, little_endian, offset, adjustment, .. } = self.0;
        let (bytes, width) = (message.bytes()?, usize::from(width));
        let value = bytes.len() as i128 - offset as i128 - i128::from(adjustment);
        if bytes.len() < offset || value < 0 || value >> (8 * width) != 0 {
            let kind = if value > 0 { ErrorKind::TooLong } else { ErrorKind::Corrupt };
            let length = bytes.len();
            let cause =
                format!("a message of {length} bytes does not fit its {width}-byte length field");
            return Err(Error::new(kind, cause));
        }
        let (little, big) = ((value as u64).to_le_bytes(), (value as u64).to_be_bytes());
        let field = if little_endian { &little[..width] } else { &big[8 - width..] };
        match &message.0 {
            // Send the body without a copy. This needs the socket to be next, because a handler in
            // between would see two messages.
            Content::Shared(body) if body.len() >= MIN_ZERO_COPY && ctx.is_next_to_socket() => {
                ctx.core.queue_with_header(
                    [&bytes[..offset], field],
                    body.slice(offset..),
                    promise,
                );
            }
            _ if offset == 0 => ctx.write_parts([field, bytes], promise),
            _ => ctx.write_parts([&bytes[..offset], field, &bytes[offset..]], promise),
        }
        Ok(())
    }

    fn stateless_encoder(&self) -> Option<StatelessEncoder> {
        Some(StatelessEncoder::LengthField)
    }
}

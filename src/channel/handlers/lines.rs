//! Frames that end in LF or CRLF.

use super::decoder::DecoderHandler;
use crate::channel::handler::StatelessEncoder;
use crate::channel::{
    Context, Decoder, Error, ErrorKind, Handler, IntoHandler, Message, OutboundHandler, Promise,
    Result,
};
use crate::sys::arch;

/// Lines in both directions: a [`LineDecoder`] and a [`LineEncoder`] under one name.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Lines {
    decoder: LineDecoder,
    crlf: bool,
}

/// Gives each line without its LF or CRLF, and at the end of input a last line that has neither.
///
/// A line that is too long gives one [`ErrorKind::TooLong`], as soon as that is known, and is
/// skipped without being stored. If a handler takes the error, the next line is decoded.
#[derive(Clone, Debug)]
pub struct LineDecoder {
    max_length: u32,
    /// How many bytes at the start of the input are known to hold no LF. It is `SKIPPING` while an
    /// overlong line is being discarded.
    searched: u32,
}

/// Ends each message with LF, or with CRLF if `CRLF` is true.
#[derive(Clone, Copy, Debug, Default)]
pub struct LineEncoder<const CRLF: bool = false>;

const SKIPPING: u32 = u32::MAX;
const MAX_LINE_LENGTH: usize = 1 << 31;

impl Lines {
    /// Lines of up to 1 MiB, written with LF.
    pub fn new() -> Self {
        Self::default()
    }

    /// The longest line that is received, not counting its ending. The most is 2 GiB.
    pub fn max_length(self, bytes: usize) -> Self {
        Self { decoder: LineDecoder::new(bytes), ..self }
    }

    /// Writes CRLF in place of LF.
    pub fn crlf(self) -> Self {
        Self { crlf: true, ..self }
    }
}

impl IntoHandler for Lines {
    fn into_handler(self) -> Handler {
        let decoding = DecoderHandler::new(self.decoder);
        if self.crlf {
            Handler::combined(decoding, LineEncoder::<true>)
        } else {
            Handler::combined(decoding, LineEncoder::<false>)
        }
    }
}

impl LineDecoder {
    /// For lines of up to `max_length` bytes, not counting their endings. The most is 2 GiB.
    pub fn new(max_length: usize) -> Self {
        Self { max_length: max_length.min(MAX_LINE_LENGTH) as u32, searched: 0 }
    }

    #[inline]
    fn check<'a>(&self, line: &'a [u8]) -> Result<Option<Message<'a>>> {
        if line.len() > self.max_length as usize {
            return Err(self.too_long());
        }
        Ok(Some(line.into()))
    }

    #[cold]
    fn too_long(&self) -> Error {
        Error::new(ErrorKind::TooLong, format!("a line is longer than {} bytes", self.max_length))
    }
}

impl Default for LineDecoder {
    fn default() -> Self {
        Self::new(1 << 20)
    }
}

#[inline]
fn without_cr(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r").unwrap_or(line)
}

impl Decoder for LineDecoder {
    #[inline]
    fn decode<'a>(&mut self, _: &Context<'_>, input: &mut &'a [u8]) -> Result<Option<Message<'a>>> {
        let skipping = self.searched == SKIPPING;
        let from = if skipping { 0 } else { self.searched as usize };
        if let Some(end) = memchr::memchr(b'\n', &input[from..]).map(|found| from + found) {
            let line = without_cr(&input[..end]);
            (*input, self.searched) = (&input[end + 1..], 0);
            return if skipping { Ok(None) } else { self.check(line) };
        }
        if !skipping && without_cr(input).len() <= self.max_length as usize {
            self.searched = input.len() as u32;
            return Ok(None);
        }
        (*input, self.searched) = (&[], SKIPPING);
        if skipping { Ok(None) } else { Err(self.too_long()) }
    }

    #[inline(always)]
    fn cut_plain<'a>(&self, input: &mut &'a [u8]) -> Option<&'a [u8]> {
        let end = arch::find_line_feed(input)?;
        let line = Some(&input[..end]).filter(|_| end <= self.max_length as usize)?;
        *input = &input[end + 1..];
        Some(without_cr(line))
    }

    fn decode_last<'a>(&mut self, _: &Context<'_>, input: &'a [u8]) -> Result<Option<Message<'a>>> {
        self.searched = 0;
        self.check(without_cr(input))
    }

    fn max_buffered(&self) -> usize {
        self.max_length as usize + 1
    }
}

impl<const CRLF: bool> OutboundHandler for LineEncoder<CRLF> {
    fn write(&mut self, ctx: &Context<'_>, message: Message<'_>, promise: Promise) -> Result {
        ctx.write_parts([message.bytes()?, if CRLF { b"\r\n" } else { b"\n" }], promise);
        Ok(())
    }

    fn stateless_encoder(&self) -> Option<StatelessEncoder> {
        Some(if CRLF { StatelessEncoder::CrLf } else { StatelessEncoder::Lf })
    }
}

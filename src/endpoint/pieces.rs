//! A response's body that is made a piece at a time, as the client reads it.

use std::convert::Infallible;
use std::io::Write;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use hyper::body::{Body, Frame, SizeHint};

use crate::runtime::yield_now;

/// A body up to this length is kept when it is first made, and not made again.
const MAX_KEPT: usize = 256 << 10;
/// About what a compressor's tables take.
const COMPRESSOR_BYTES: usize = 384 << 10;

type Source = Box<dyn Iterator<Item = Vec<u8>>>;

pub struct Pieces {
    source: Source,
    remaining: u64,
    /// The most memory that it needs at one time.
    pub held_bytes: u64,
}

impl Pieces {
    /// Goes through `pieces` once to learn the length. With that in the response's head, any client
    /// can tell an answer that was cut off.
    pub async fn measure(
        pieces: impl Iterator<Item = Vec<u8>> + Clone + 'static,
        compresses: bool,
    ) -> Self {
        let source = || -> Source {
            if compresses { Box::new(gzip(pieces.clone())) } else { Box::new(pieces.clone()) }
        };
        let (mut length, mut largest, mut kept) = (0, 0, Some(Vec::new()));
        for piece in source() {
            (length, largest) = (length + piece.len(), largest.max(piece.capacity()));
            kept = kept.filter(|_| length <= MAX_KEPT);
            kept.iter_mut().for_each(|kept| kept.extend_from_slice(&piece));
            drop(piece);
            // A long answer must not hold up a health check.
            yield_now().await;
        }
        let (source, held): (Source, _) = match kept {
            Some(whole) => (Box::new(std::iter::once(whole)), length),
            None => (source(), largest + if compresses { COMPRESSOR_BYTES } else { 0 }),
        };
        Self { source, remaining: length as u64, held_bytes: held as u64 }
    }
}

fn gzip(mut pieces: impl Iterator<Item = Vec<u8>>) -> impl Iterator<Item = Vec<u8>> {
    let mut encoder = Some(GzEncoder::new(Vec::new(), Compression::fast()));
    std::iter::from_fn(move || {
        let output = match pieces.next() {
            Some(piece) => {
                let encoder = encoder.as_mut()?;
                encoder.write_all(&piece).map(|()| std::mem::take(encoder.get_mut()))
            }
            None => encoder.take()?.finish(),
        };
        Some(output.expect("a Vec takes any write"))
    })
}

impl Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let piece = self.source.find(|piece| !piece.is_empty());
        self.remaining -= piece.as_ref().map_or(0, |piece| piece.len() as u64);
        Poll::Ready(piece.map(|piece| Ok(Frame::data(piece.into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.remaining == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.remaining)
    }
}

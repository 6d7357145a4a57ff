//! Inflates a compressed section, a piece at a time.

use std::io::{self, Read, Write};

use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZFlush, MZStatus};
use object::{CompressedData, CompressionFormat};
use ruzstd::decoding::StreamingDecoder;

const PIECE_BYTES: usize = 128 << 10;
/// zstd's decoder holds its window on the heap. This is enough for every level but the `--ultra` ones.
const MAX_WINDOW_BYTES: u64 = 8 << 20;

/// Writes exactly the section's stated size, or fails. `release` is called after each piece.
pub fn inflate_to(
    section: CompressedData<'_>,
    output: &mut dyn Write,
    release: &dyn Fn(),
) -> io::Result<()> {
    let wrong_size = || io::Error::other("a section does not have its stated size");
    let (mut input, mut left) = (section.data, section.uncompressed_size);
    let mut buffer = vec![0; PIECE_BYTES];
    let mut emit = |piece: &[u8]| {
        left = left.checked_sub(piece.len() as u64).ok_or_else(wrong_size)?;
        release();
        output.write_all(piece)
    };
    if section.format == CompressionFormat::Zlib {
        let mut state = InflateState::new_boxed(DataFormat::Zlib);
        loop {
            let step = inflate(&mut state, input, &mut buffer, MZFlush::None);
            let status = step.status.map_err(|_| io::Error::other("its zlib data is damaged"))?;
            input = &input[step.bytes_consumed..];
            emit(&buffer[..step.bytes_written])?;
            if status != MZStatus::Ok {
                break;
            }
        }
    } else {
        // A linker that compresses in parallel writes several frames.
        while !input.is_empty() {
            let frame = StreamingDecoder::new_with_max_window_size(&mut input, MAX_WINDOW_BYTES);
            let mut frame = frame.map_err(io::Error::other)?;
            while let count @ 1.. = frame.read(&mut buffer)? {
                emit(&buffer[..count])?;
            }
        }
    }
    if left == 0 { Ok(()) } else { Err(wrong_size()) }
}

#[cfg(test)]
mod tests {
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    #[test]
    fn a_section_comes_out_whole_or_is_an_error() {
        let text = Vec::from_iter((0..300_000).map(|it: u32| (it % 251) as u8));
        let frames = text.chunks(200_000).map(|it| compress_to_vec(it, CompressionLevel::Fastest));
        for (format, data) in [
            (CompressionFormat::Zlib, miniz_oxide::deflate::compress_to_vec_zlib(&text, 1)),
            (CompressionFormat::Zstandard, frames.flatten().collect()),
        ] {
            let inflated = |data, size: usize| {
                let section = CompressedData { format, data, uncompressed_size: size as u64 };
                let mut output = Vec::new();
                inflate_to(section, &mut output, &|| {}).ok().map(|()| output)
            };
            assert!(inflated(&data, text.len()).as_ref() == Some(&text), "{format:?}");
            for (data, size) in
                [(&data[..data.len() / 2], 300_000), (&data, 299_999), (&data, 300_001)]
            {
                assert!(inflated(data, size).is_none(), "{format:?} {size}");
            }
        }
    }
}

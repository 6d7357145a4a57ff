//! Reads the kernel's text files with no allocation, since a handler may hold the allocator's lock.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::{Mode, OFlags};

/// This holds all of a usual `status` file, so that one read gives one moment.
const BUFFER_BYTES: usize = 8192;

pub fn open(path: &CStr) -> io::Result<File> {
    Ok(rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// Calls `visit` with each line. A line that is longer than the buffer is left out.
pub fn for_each(file: &File, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    let (mut buffer, mut offset, mut is_too_long) = ([0; BUFFER_BYTES], 0, false);
    loop {
        let length = file.read_at(&mut buffer, offset)?;
        let last_break = memchr::memrchr(b'\n', &buffer[..length]);
        let whole = if length < BUFFER_BYTES { length } else { last_break.unwrap_or(0) };
        let lines = buffer[..whole].split(|&byte| byte == b'\n').skip(is_too_long.into());
        lines.filter(|line| !line.is_empty()).for_each(&mut visit);
        if length < BUFFER_BYTES {
            return Ok(());
        }
        is_too_long = last_break.is_none();
        offset += last_break.map_or(length, |at| at + 1) as u64;
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn only_lines_that_are_too_long_are_left_out() {
        for length in (BUFFER_BYTES - 4..BUFFER_BYTES + 4).chain([BUFFER_BYTES * 2, 50_000]) {
            let (mut file, mut lengths) = (tempfile::tempfile().unwrap(), vec![]);
            write!(file, "a\n{}\nbb\nccc", "x".repeat(length)).unwrap();
            for_each(&file, |line| lengths.push(line.len())).unwrap();
            let expected = [1, length, 2, 3].into_iter().filter(|&it| it < BUFFER_BYTES);
            assert_eq!(lengths, Vec::from_iter(expected));
        }
    }
}

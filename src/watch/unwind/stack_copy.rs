//! The stack memory that a walk reads.

use std::borrow::Cow;

use crate::sys::memory;

/// Most of a blocked thread's stack, in one read.
const CHUNK: usize = 24 << 10;

pub struct StackCopy<'a> {
    start: u64,
    bytes: Cow<'a, [u8]>,
    /// For a blocked thread: the last chunk read from beyond the copy, and its address.
    further: Option<(u64, Vec<u8>)>,
}

impl<'a> StackCopy<'a> {
    /// A copy that was made while the thread ran, and is all there is.
    pub fn fixed(start: u64, bytes: &'a [u8]) -> Self {
        Self { start, bytes: bytes.into(), further: None }
    }

    /// Copies the top of a blocked thread's stack now, and more of it if the walk goes there.
    pub fn of_blocked(sp: u64) -> Self {
        Self {
            start: sp,
            bytes: memory::read_vec(sp, CHUNK).into(),
            further: Some((0, Vec::new())),
        }
    }

    /// Whether the thread's stack still reads as the copy does.
    pub fn is_current(&self) -> bool {
        memory::read_vec(self.start, self.bytes.len()) == *self.bytes
    }

    /// Whether memory was read after the first copy, when the thread may have moved.
    pub fn read_further(&self) -> bool {
        self.further.as_ref().is_some_and(|(start, _)| *start != 0)
    }

    pub fn stop_reading(&mut self) {
        self.further = None;
    }

    pub fn word(&mut self, address: u64) -> Option<u64> {
        let within = |start: u64, bytes: &[u8]| {
            Some(u64::from_ne_bytes(
                *bytes.get(address.checked_sub(start)? as usize..)?.first_chunk()?,
            ))
        };
        within(self.start, &self.bytes).or_else(|| {
            let further =
                self.further.as_mut().filter(|_| address > self.start && (address as i64) > 0)?;
            within(further.0, &further.1).or_else(|| {
                *further = (address, memory::read_vec(address, CHUNK / 3));
                within(further.0, &further.1)
            })
        })
    }
}

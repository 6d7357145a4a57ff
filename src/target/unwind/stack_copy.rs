//! The stack memory that a walk reads.

use crate::sys::snapshot::MAX_STACK_BYTES;
use crate::target::Target;

/// One read of this size holds most blocked threads' stacks.
const CHUNK: usize = 24 << 10;

pub struct StackCopy<'a> {
    start: u64,
    bytes: &'a [u8],
    /// Where more of the stack can be read, if the thread is blocked.
    target: Option<&'a dyn Target>,
    /// The last chunk that was read from beyond the copy, and its address.
    further: (u64, Vec<u8>),
    /// How many bytes from the start would hold every word that was asked for.
    wanted: usize,
}

impl<'a> StackCopy<'a> {
    /// Room for the first copy of a blocked thread's stack.
    pub fn buffer() -> [u8; CHUNK] {
        [0; CHUNK]
    }

    /// A copy that was made while the thread ran, and is all there is.
    pub fn fixed(start: u64, bytes: &'a [u8]) -> Self {
        Self { start, bytes, target: None, further: Default::default(), wanted: 0 }
    }

    /// Copies the top of a blocked thread's stack now, and more of it if the walk goes there.
    pub fn of_blocked(target: &'a dyn Target, sp: u64, buffer: &'a mut [u8]) -> Self {
        let length = target.read_memory(sp, buffer);
        Self { target: Some(target), ..Self::fixed(sp, &buffer[..length]) }
    }

    /// Whether the thread's stack still reads as the copy does.
    pub fn is_current(&self) -> bool {
        self.target.is_some_and(|it| it.holds(self.start, self.bytes))
    }

    /// Whether memory was read after the first copy, when the thread may have moved.
    pub fn read_further(&self) -> bool {
        self.further.0 != 0
    }

    /// How long a copy the walk has asked for, if this one was too short.
    pub fn wanted_length(&self) -> Option<usize> {
        Some(self.wanted).filter(|&wanted| wanted > self.bytes.len())
    }

    pub fn stop_reading(&mut self) {
        self.target = None;
    }

    pub fn word(&mut self, address: u64) -> Option<u64> {
        let within = |start: u64, bytes: &[u8]| {
            Some(u64::from_ne_bytes(
                *bytes.get(address.checked_sub(start)? as usize..)?.first_chunk()?,
            ))
        };
        within(self.start, self.bytes).or_else(|| {
            let offset = address.checked_sub(self.start).filter(|&it| it < MAX_STACK_BYTES as u64);
            self.wanted = self.wanted.max(offset.map_or(0, |offset| offset as usize + 8));
            let target = self.target.filter(|_| address > self.start && (address as i64) > 0)?;
            let further = &mut self.further;
            within(further.0, &further.1).or_else(|| {
                *further = (address, target.read_vec(address, CHUNK / 3));
                within(further.0, &further.1)
            })
        })
    }
}

//! Accumulates the bytes that a decoder has not used yet, as Netty's cumulation does.

use crate::channel::buffer::{Buffer, FrozenBuffer};

/// A frame this long is received in place, and passed on without a copy.
const MIN_LARGE_FRAME: usize = 96 << 10;
/// The room reserved for a frame is at most about this many times the bytes that have arrived, so
/// that a header alone cannot make the channel allocate much.
const MAX_GROWTH: usize = 16;

#[derive(Default)]
pub struct Cumulation {
    buffer: Buffer,
    start: usize,
    /// The length of the unfinished frame if it is known to be large, and otherwise 0.
    frame_length: usize,
    /// Whether the last read gave no frame.
    pub needs_input: bool,
    /// Whether a `draining` event is held back until the current frame is complete.
    pub draining: bool,
}

impl Cumulation {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.buffer.extend(bytes);
    }

    /// Lets `decode` take bytes from the front. If the buffer is large, `decode` also gets it
    /// frozen, so that it can share a frame without a copy.
    #[inline]
    pub fn offer<R>(&mut self, decode: impl FnOnce(&mut &[u8], Option<&FrozenBuffer>) -> R) -> R {
        let is_large = self.bytes().len() >= MIN_LARGE_FRAME;
        let mut frozen = is_large.then(|| std::mem::take(&mut self.buffer).freeze());
        let all = frozen.as_ref().map_or(&*self.buffer, FrozenBuffer::as_ref);
        let mut input = &all[self.start..];
        let outcome = decode(&mut input, frozen.as_ref());
        self.start = all.len() - input.len();
        if let Some(frozen) = &mut frozen {
            match frozen.try_unfreeze() {
                Some(buffer) => self.buffer = buffer,
                None => self.buffer.extend(&frozen.as_ref()[std::mem::take(&mut self.start)..]),
            }
        }
        outcome
    }

    /// Makes room for a frame of `length` bytes, of which `coming` are about to be added.
    pub fn reserve_frame(&mut self, length: usize, coming: usize) {
        let arrived = self.bytes().len() + coming;
        self.frame_length = if length >= MIN_LARGE_FRAME { length } else { 0 };
        // The room grows by this factor at each step, so all the moves together copy only a
        // fraction of the frame.
        let mut room = self.frame_length;
        while room / MAX_GROWTH > arrived {
            room /= MAX_GROWTH;
        }
        // Also move when more has been used than remains. That copy is cheap, and frees a large
        // buffer that holds little.
        if self.start + room > self.buffer.capacity() || self.start > arrived {
            let old = std::mem::replace(&mut self.buffer, Buffer::with_capacity(room.max(arrived)));
            self.buffer.extend(&old[std::mem::take(&mut self.start)..]);
        }
    }

    /// Returns the buffer of an unfinished large frame, and how many more of its bytes fit in it.
    pub fn large_frame(&mut self) -> Option<(&mut Buffer, usize)> {
        let wanted = self.frame_length.saturating_sub(self.bytes().len()).min(self.buffer.room());
        (wanted > 0).then_some((&mut self.buffer, wanted))
    }
}

//! Folds recursion, so that a stack of any depth fits in a few frames.
//!
//! Of the frames at one address, the innermost and the outermost are kept. So every line that was
//! on the stack is still there, and whoever started the recursion is still beside what it called.

use foldhash::HashMap;

use super::Frames;

/// The first and the last position of each address. It is kept only to save allocations.
#[derive(Default)]
pub struct Folder(HashMap<(u64, u64), [usize; 2]>);

impl Folder {
    /// Folds the frames from `start` on, and leaves at most `limit` of them if it can.
    pub fn fold(&mut self, frames: &mut Frames, start: usize, limit: usize) {
        self.0.clear();
        for (index, (address, _)) in frames.iter().enumerate().skip(start) {
            self.0.entry(address.key()).or_insert([index; 2])[1] = index;
        }
        // If there is no room for all the outermost frames, those nearest the root come first.
        let mut repeats = self.0.values().filter(|[first, last]| first != last).count();
        let (room, mut positions) = (limit.saturating_sub(self.0.len()), 0..);
        frames.retain(|(address, _)| {
            let Some(index) = positions.next().filter(|&index| index >= start) else { return true };
            let [first, last] = self.0[&address.key()];
            let is_repeat = index == last && index != first;
            repeats -= usize::from(is_repeat);
            index == first || (is_repeat && repeats < room)
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::super::{CodeAddress, Unwinder};
    use super::*;
    use crate::target::ThisProcess;

    /// Each letter is a frame, with the innermost first.
    fn folded(stack: &str, start: usize, limit: usize) -> String {
        let module = Unwinder::new(Arc::new(ThisProcess::default())).executable().unwrap();
        let frame = |letter: u8| (CodeAddress { module: module.clone(), offset: letter.into() }, 0);
        let mut frames = stack.bytes().map(frame).collect();
        Folder::default().fold(&mut frames, start, limit);
        frames.iter().map(|frame| frame.0.offset as u8 as char).collect()
    }

    #[test]
    fn both_ends_of_a_recursion_stay_and_so_does_a_frame_in_its_middle() {
        assert_eq!(folded("xaaaaaay", 0, 99), "xaay");
        assert_eq!(folded("xabababay", 0, 99), "xabbay");
        assert_eq!(folded("aaaaUaaaay", 0, 99), "aUay");
        assert_eq!(folded("aaaaaaay", 3, 99), "aaaaay");
    }

    #[test]
    fn with_little_room_each_address_stays_once() {
        assert_eq!(folded("abcabcaby", 0, 5), "abcby");
        assert_eq!(folded("abcabcaby", 0, 2), "abcy");
    }
}

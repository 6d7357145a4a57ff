//! Looks for a lock's address on a thread's stack, where a guard leaves it, and in the thread's code.

use std::sync::Arc;

use crate::sys::arch;
use crate::target::Target;
use crate::target::unwind::{CodeAddress, RawStack};

/// How much of a stack is read, and how many of its pointers are kept, from the innermost frame.
const STACK_BYTES: usize = 32 << 10;
const MAX_POINTERS: usize = 512;
/// A pointer this far before a lock may be to the structure that contains it.
const MAX_OFFSET: u64 = 256;
/// The counts that an `Arc` keeps before its value.
const ARC_HEADER: u64 = 16;
/// How many frames have their code searched, and how far before and after each one's call.
const MAX_FRAMES: usize = 24;
const CODE_AROUND: [u64; 2] = [512, 256];

/// How a thread refers to a lock. A later one is better evidence that it holds the lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mention {
    #[default]
    None,
    /// Its stack points a little before the lock.
    Nearby,
    /// Its stack points to where an `Arc` of the lock would begin.
    Shared,
    /// Its code has the address. An optimised guard of a static lock leaves nothing on the stack.
    InCode,
    /// Its stack has the very address.
    Exact,
}

/// The words of a stack, and the registers, that may be addresses, innermost first.
#[derive(Clone, Debug, Default)]
pub struct Pointers(Arc<[u64]>);

impl Pointers {
    pub fn read(target: &dyn Target, sp: u64) -> Self {
        let mut bytes = [0; STACK_BYTES];
        let length = target.read_memory(sp, &mut bytes);
        Self::among(&[], &bytes[..length])
    }

    pub fn among(registers: &[u64], stack: &[u8]) -> Self {
        let words = stack.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
        let words = registers.iter().copied().chain(words);
        Self(words.filter(|word| (1 << 16..1 << 56).contains(word)).take(MAX_POINTERS).collect())
    }

    /// Leaves out what lies beyond the handler's frames. The thread's own storage is there, which
    /// remembers the last lock that it parked on.
    pub fn within(&self, stack: &RawStack) -> Self {
        let root = stack.addresses.last().filter(|_| !stack.truncated);
        let end = stack.addresses.get(stack.handler_depth).or(root).map(|it| in_memory(it) + 1);
        Self(
            self.0
                .iter()
                .copied()
                .take_while(|&word| Some(arch::without_signature(word)) != end)
                .collect(),
        )
    }

    pub fn mention(&self, lock: u64) -> Mention {
        match self.0.iter().map(|&word| lock.wrapping_sub(word)).min() {
            Some(0) => Mention::Exact,
            Some(..=ARC_HEADER) => Mention::Shared,
            Some(..=MAX_OFFSET) => Mention::Nearby,
            _ => Mention::None,
        }
    }
}

fn in_memory(address: &CodeAddress) -> u64 {
    address.offset.wrapping_add(address.module.bias)
}

/// Whether the executable's code near one of the stack's calls has the lock's address.
pub fn is_in_code(target: &dyn Target, stack: &RawStack, lock: u64) -> bool {
    let calls = stack.addresses.iter().take(stack.handler_depth.min(MAX_FRAMES)).map(in_memory);
    calls.filter(|call| call.abs_diff(lock) < arch::MAX_CODE_REACH).any(|call| {
        let start = call.saturating_sub(CODE_AROUND[0]);
        let code = target.borrow_memory(start..call + CODE_AROUND[1]);
        code.is_some_and(|code| arch::refers_to(code, start, lock))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_pointer_at_or_before_the_lock_counts() {
        const LOCK: u64 = 0x7000_0000;
        let mention = |words: &[u64]| {
            let bytes: Vec<_> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
            Pointers::among(&[], &bytes).mention(LOCK)
        };
        assert_eq!(mention(&[LOCK - 48, LOCK, 3]), Mention::Exact);
        assert_eq!(mention(&[LOCK - 48, LOCK - 16]), Mention::Shared);
        assert_eq!(mention(&[LOCK - 48, LOCK + 8]), Mention::Nearby);
        assert_eq!(mention(&[LOCK - 4096, LOCK + 8]), Mention::None);
    }
}

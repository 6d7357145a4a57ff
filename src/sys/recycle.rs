//! Keeps the memory of small tasks for the next ones, since the allocator is half the cost of a task.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr::NonNull;

/// Sizes are an odd multiple of the alignment, which fills malloc's chunks exactly.
const ALIGN: usize = 8;
const STEP: usize = 16;
const CLASSES: usize = 32;
/// What one thread may keep.
const MAX_BYTES: usize = 256 << 10;

/// A free block, which starts with the address of the next of its size.
type Link = Option<NonNull<u8>>;

struct Spare {
    lists: [Cell<Link>; CLASSES],
    bytes: Cell<usize>,
}

thread_local! {
    static SPARE: Spare = const { Spare { lists: [const { Cell::new(None) }; CLASSES], bytes: Cell::new(0) } };
}

const fn layout_of(class: usize) -> Layout {
    match Layout::from_size_align(class * STEP + ALIGN, ALIGN) {
        Ok(layout) => layout,
        Err(_) => unreachable!(),
    }
}

/// The class of `T` if it has one, and the layout that it is allocated with.
const fn place_of<T>() -> (Option<usize>, Layout) {
    assert!(size_of::<T>() > 0);
    let class = (size_of::<T>() - 1 + ALIGN) / STEP;
    if class < CLASSES && align_of::<T>() <= ALIGN {
        (Some(class), layout_of(class))
    } else {
        (None, Layout::new::<T>())
    }
}

/// Room for a `T`, which must have a size.
#[inline]
pub fn allocate<T>() -> NonNull<T> {
    let (class, layout) = const { place_of::<T>() };
    let spare = class.and_then(|class| SPARE.try_with(|spare| spare.pop(class)).ok()?);
    // SAFETY: the layout's size is not zero, or `place_of` would not have compiled.
    let block = spare.or_else(|| NonNull::new(unsafe { alloc::alloc(layout) }));
    block.unwrap_or_else(|| alloc::handle_alloc_error(layout)).cast()
}

/// Drops the value and frees its room, on any thread. If the drop panics, the room is still freed.
///
/// # Safety
/// `value` came from [`allocate`], holds a `T`, and is not used again.
#[inline]
pub unsafe fn free<T>(value: NonNull<T>) {
    struct Room<T>(NonNull<T>);
    impl<T> Drop for Room<T> {
        #[inline]
        fn drop(&mut self) {
            let ((class, layout), block) = (const { place_of::<T>() }, self.0.cast());
            // SAFETY: the block has this layout, and nothing refers to it any more.
            unsafe {
                if !class.is_some_and(|class| {
                    SPARE.try_with(|spare| spare.push(class, block)) == Ok(true)
                }) {
                    alloc::dealloc(block.as_ptr(), layout);
                }
            }
        }
    }
    let _room = Room(value);
    // SAFETY: the caller's promise.
    unsafe { value.drop_in_place() };
}

impl Spare {
    #[inline]
    fn pop(&self, class: usize) -> Link {
        let block = self.lists[class].get()?;
        // SAFETY: a block in a list is ours, and starts with a link.
        self.lists[class].set(unsafe { block.cast::<Link>().read() });
        self.bytes.set(self.bytes.get() - layout_of(class).size());
        Some(block)
    }

    /// Returns whether there was room.
    ///
    /// # Safety
    /// The block has the class's layout, and nothing refers to it.
    #[inline]
    unsafe fn push(&self, class: usize, block: NonNull<u8>) -> bool {
        let bytes = self.bytes.get() + layout_of(class).size();
        if bytes <= MAX_BYTES {
            // SAFETY: the caller's promise. Every class has room for a link.
            unsafe { block.cast::<Link>().write(self.lists[class].replace(Some(block))) };
            self.bytes.set(bytes);
        }
        bytes <= MAX_BYTES
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        for class in 0..CLASSES {
            while let Some(block) = self.pop(class) {
                // SAFETY: the block was allocated with its class's layout.
                unsafe { alloc::dealloc(block.as_ptr(), layout_of(class)) };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_is_reused_within_its_class_and_only_so_much_is_kept() {
        let filled = || {
            let room = allocate::<[u8; 50]>();
            // SAFETY: it is room for this type.
            unsafe { room.write([0xff; 50]) };
            room
        };
        let all: Vec<_> = (0..10_000).map(|_| filled()).collect();
        // SAFETY: each was allocated and filled above.
        all.iter().for_each(|&room| unsafe { free(room) });
        assert_eq!(SPARE.with(|spare| spare.bytes.get()), MAX_BYTES / 56 * 56);
        let again = filled();
        assert_eq!(again, all[MAX_BYTES / 56 - 1]);
        // SAFETY: as above.
        unsafe { free(again) };
    }
}

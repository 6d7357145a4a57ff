//! Reuses the memory of small tasks, since the allocator would be half the cost of a task.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr::NonNull;

/// Block sizes are odd multiples of this alignment, so that they fill malloc's chunks exactly.
const ALIGN: usize = 8;
const STEP: usize = 16;
const CLASSES: usize = 32;
/// The most free memory that one thread keeps.
const MAX_BYTES: usize = 256 << 10;

/// The address of a free block. Each free block starts with the link to the next of its size.
type Link = Option<NonNull<u8>>;

struct FreeLists {
    lists: [Cell<Link>; CLASSES],
    bytes: Cell<usize>,
}

thread_local! {
    static FREE: FreeLists = const { FreeLists { lists: [const { Cell::new(None) }; CLASSES], bytes: Cell::new(0) } };
}

const fn layout_of(class: usize) -> Layout {
    match Layout::from_size_align(class * STEP + ALIGN, ALIGN) {
        Ok(layout) => layout,
        Err(_) => unreachable!(),
    }
}

/// Returns the size class of `T`, if it is small enough to have one, and the layout to allocate.
const fn class_of<T>() -> (Option<usize>, Layout) {
    assert!(size_of::<T>() > 0);
    let class = (size_of::<T>() - 1 + ALIGN) / STEP;
    if class < CLASSES && align_of::<T>() <= ALIGN {
        (Some(class), layout_of(class))
    } else {
        (None, Layout::new::<T>())
    }
}

/// Allocates uninitialised memory for a `T`, which must not be zero-sized.
#[inline]
pub fn allocate<T>() -> NonNull<T> {
    let (class, layout) = const { class_of::<T>() };
    let reused = class.and_then(|class| FREE.try_with(|lists| lists.pop(class)).ok()?);
    // SAFETY: the layout's size is not zero, or `class_of` would not have compiled.
    let block = reused.or_else(|| NonNull::new(unsafe { alloc::alloc(layout) }));
    block.unwrap_or_else(|| alloc::handle_alloc_error(layout)).cast()
}

/// Drops the value and frees its memory, on any thread. The memory is freed even if the drop
/// panics.
///
/// # Safety
/// `value` came from [`allocate`], holds a `T`, and is not used again.
#[inline]
pub unsafe fn free<T>(value: NonNull<T>) {
    struct FreeOnDrop<T>(NonNull<T>);
    impl<T> Drop for FreeOnDrop<T> {
        #[inline]
        fn drop(&mut self) {
            let ((class, layout), block) = (const { class_of::<T>() }, self.0.cast());
            // SAFETY: the block has this layout, and nothing refers to it any more.
            unsafe {
                if !class.is_some_and(|class| {
                    FREE.try_with(|lists| lists.push(class, block)) == Ok(true)
                }) {
                    alloc::dealloc(block.as_ptr(), layout);
                }
            }
        }
    }
    let _guard = FreeOnDrop(value);
    // SAFETY: the caller's promise.
    unsafe { value.drop_in_place() };
}

impl FreeLists {
    #[inline]
    fn pop(&self, class: usize) -> Link {
        let block = self.lists[class].get()?;
        // SAFETY: a block in a list is ours, and starts with a link.
        self.lists[class].set(unsafe { block.cast::<Link>().read() });
        self.bytes.set(self.bytes.get() - layout_of(class).size());
        Some(block)
    }

    /// Keeps the block, unless the thread already keeps `MAX_BYTES`. Returns whether it did.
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

impl Drop for FreeLists {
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
    fn memory_is_reused_within_its_class_and_only_so_much_is_kept() {
        let filled = || {
            let block = allocate::<[u8; 50]>();
            // SAFETY: it was allocated for this type.
            unsafe { block.write([0xff; 50]) };
            block
        };
        let all: Vec<_> = (0..10_000).map(|_| filled()).collect();
        // SAFETY: each was allocated and filled above.
        all.iter().for_each(|&block| unsafe { free(block) });
        assert_eq!(FREE.with(|lists| lists.bytes.get()), MAX_BYTES / 56 * 56);
        let again = filled();
        assert_eq!(again, all[MAX_BYTES / 56 - 1]);
        // SAFETY: as above.
        unsafe { free(again) };
    }
}

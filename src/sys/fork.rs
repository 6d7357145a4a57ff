//! Tells a process from the children that it forks.
//!
//! A child has copies of our values but none of our threads. Their locks may be held for good, and
//! their descriptors are shared with the parent. So a child must leave those values alone.

use std::mem::ManuallyDrop;
use std::ops::Deref;

/// The process in which a value was made.
#[derive(Clone, Copy, Debug)]
pub struct Origin(u32);

impl Origin {
    pub fn here() -> Self {
        Self(std::process::id())
    }

    pub fn is_here(self) -> bool {
        self.0 == std::process::id()
    }
}

/// A value that is dropped only in the process that made it. A child of `fork` leaks its copy.
pub struct ParentOwned<T> {
    value: ManuallyDrop<T>,
    pub origin: Origin,
}

impl<T> ParentOwned<T> {
    pub fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), origin: Origin::here() }
    }
}

impl<T> Deref for ParentOwned<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for ParentOwned<T> {
    fn drop(&mut self) {
        if self.origin.is_here() {
            // SAFETY: the value is not used again.
            unsafe { ManuallyDrop::drop(&mut self.value) };
        }
    }
}

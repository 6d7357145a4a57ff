//! Models of the cross-thread protocols. Each protocol's own file is compiled here against loom's
//! primitives, and loom tries every order that the memory model allows.

#![allow(unsafe_code, dead_code, reason = "the protocols' files are included whole")]

mod heartbeat;
mod mailbox;
mod readiness;
mod slot;
mod task;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Wake, Waker};

/// Stands in for the library's `sys`.
#[path = "../../src/sys"]
mod sys {
    mod recycle;
    pub mod slot;
    pub mod task;

    pub mod sync {
        pub use loom::cell::UnsafeCell;
        pub use loom::sync::atomic::*;

        /// loom's mutex with parking_lot's interface.
        #[derive(Debug)]
        pub struct Mutex<T>(loom::sync::Mutex<T>);

        impl<T> Mutex<T> {
            pub fn new(value: T) -> Self {
                Self(loom::sync::Mutex::new(value))
            }

            pub fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
                self.0.lock().unwrap()
            }
        }
    }
}

/// For a model with a loop in it, which would take many seconds in full.
fn with_preemptions(most: usize) -> loom::model::Builder {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(most);
    model
}

/// Counts wake-ups. loom does not see it, so it adds no ordering that could hide a fault.
#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

impl Wakes {
    fn new() -> (Arc<Self>, Waker) {
        let wakes = Arc::new(Self::default());
        (wakes.clone(), wakes.into())
    }

    fn count(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

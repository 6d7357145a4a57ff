//! Models of the cross-thread protocols. Each protocol's own file is compiled here against loom's
//! primitives, and loom tries every order that the memory model allows.

#![allow(unsafe_code, dead_code, reason = "the protocols' files are included whole")]
#![allow(clippy::duplicate_mod, reason = "a heartbeat's parts are also modelled alone")]

mod heartbeat;
mod mailbox;
mod readiness;
mod shutdown;
mod slot;
mod task;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Wake, Waker};

/// Stands in for the library's `runtime`.
mod runtime {
    pub use crate::shutdown::time;
}

/// Stands in for the library's `sys`.
#[path = "../../src/sys"]
mod sys {
    #[path = "../../tests/loom/clock.rs"]
    pub mod clock;
    pub mod future_cell;
    mod recycle;
    pub mod slot;
    #[path = "../../tests/loom/sync.rs"]
    pub mod sync;

    #[path = "../../tests/loom/kernel.rs"]
    mod kernel;
    pub use kernel::{descriptors, epoll, procfs, signal_stack, thread, usage};
}

/// Bounds the preemptions of a model that has a loop in it, which would otherwise take many
/// seconds.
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

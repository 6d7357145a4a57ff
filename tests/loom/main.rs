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

    pub mod thread {
        #[derive(Debug, PartialEq)]
        pub struct Tid;

        impl Tid {
            pub fn current() -> Self {
                Self
            }
        }
    }

    pub mod procfs {
        use super::thread::Tid;

        #[derive(Debug)]
        pub struct ThreadFiles {
            pub tid: Tid,
        }

        impl ThreadFiles {
            pub fn keep_current() -> Self {
                Self { tid: Tid }
            }

            pub fn run_queue_if_kept(&self) -> Option<std::time::Duration> {
                None
            }

            pub fn on_demand(tid: Tid) -> Self {
                Self { tid }
            }
        }
    }

    pub mod usage {
        /// No model's thread times itself.
        #[derive(Clone, Copy, Default)]
        pub struct Usage {
            pub cpu: f64,
            pub blocked: f64,
        }

        impl Usage {
            pub fn read_again(&self, _: &super::procfs::ThreadFiles) -> Self {
                *self
            }

            pub fn split_since(&self, _: &Self) -> Self {
                *self
            }
        }
    }

    pub mod signal_stack {
        pub struct SignalStack;

        impl SignalStack {
            pub fn install() -> Option<Self> {
                None
            }
        }
    }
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

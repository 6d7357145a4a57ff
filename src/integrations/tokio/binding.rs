//! Binds the calling thread to one of a runtime's workers.
//!
//! A worker is not a thread: `block_in_place` hands it to another, and a current-thread runtime's
//! is whichever thread calls `block_on`. A heartbeat has one writer, so the new thread gets a new
//! heartbeat, and the old one is retired while its thread may still be using it.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use ::tokio::runtime::{self, Handle};

use crate::heartbeat::{Activity, Entered, Heartbeat, HeartbeatWriter};
use crate::sys::fork::ParentOwned;

thread_local! {
    static BINDING: RefCell<Option<ParentOwned<WorkerBinding>>> = const { RefCell::new(None) };
}

/// The owner of a runtime's heartbeats, which has one slot for each worker.
pub trait WorkerSlots {
    /// Makes a new heartbeat for worker `index`, and retires the one that it had.
    fn occupy(&self, index: usize) -> Option<Arc<Heartbeat>>;

    /// Retires `heartbeat`, if worker `index` still has it.
    fn vacate(&self, index: usize, heartbeat: &Arc<Heartbeat>);
}

struct WorkerBinding {
    slots: Weak<dyn WorkerSlots>,
    index: usize,
    /// This is set if the thread is the application's own, and so may run another runtime next.
    borrowed_by: Option<runtime::Id>,
    writer: Rc<HeartbeatWriter>,
    _entered: Entered,
}

impl WorkerBinding {
    fn is_for(&self, index: usize) -> bool {
        self.index == index
            && !self.writer.heartbeat().is_retired()
            && self.borrowed_by.is_none_or(|id| Handle::try_current().is_ok_and(|it| it.id() == id))
    }

    #[inline]
    fn publish(&self, activity: Activity) {
        if activity != Activity::IDLE {
            self.writer.start(activity);
        } else if self.writer.activity() != Activity::IDLE {
            self.writer.idle();
        }
    }
}

impl Drop for WorkerBinding {
    fn drop(&mut self) {
        if let Some(slots) = self.slots.upgrade() {
            slots.vacate(self.index, self.writer.heartbeat());
        }
    }
}

/// Says what the calling thread does from now on. Returns false if it is not bound to worker `index`.
#[inline]
pub fn publish(index: usize, activity: Activity) -> bool {
    with_binding(|binding| binding.is_for(index).then(|| binding.publish(activity)).is_some())
}

/// Marks the end of a poll. It never binds the thread, which may have handed its worker over.
#[cfg(tokio_unstable)]
#[inline]
pub fn end_poll() {
    with_binding(|binding| {
        binding.writer.activity() != Activity::IDLE && binding.writer.begin(Activity::UNNAMED)
    });
}

#[inline]
fn with_binding(action: impl FnOnce(&WorkerBinding) -> bool) -> bool {
    BINDING
        .try_with(|binding| binding.borrow().as_ref().is_some_and(|it| action(it)))
        .unwrap_or(false)
}

/// Makes the calling thread worker `index`, unless it is watched as something else.
pub fn bind(
    slots: Weak<dyn WorkerSlots>,
    index: usize,
    borrowed_by: Option<runtime::Id>,
    activity: Activity,
) {
    let _ = BINDING.try_with(|binding| {
        let mut binding = binding.borrow_mut();
        let is_ours = |writer: &HeartbeatWriter| {
            binding.as_ref().is_some_and(|it| std::ptr::eq(&*it.writer, writer))
        };
        if HeartbeatWriter::with_current(is_ours) == Some(false) {
            return;
        }
        *binding = None;
        let Some(heartbeat) = slots.upgrade().and_then(|slots| slots.occupy(index)) else { return };
        let writer = HeartbeatWriter::new(heartbeat);
        let _entered = writer.enter(u64::MAX);
        binding
            .insert(ParentOwned::new(WorkerBinding { slots, index, borrowed_by, writer, _entered }))
            .publish(activity);
    });
}

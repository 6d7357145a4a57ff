//! The calling thread's place as one of a runtime's workers.
//!
//! A worker is not a thread: `block_in_place` hands it to another, and a current-thread runtime's
//! is whichever thread calls `block_on`. A heartbeat has one writer, so the newcomer gets a new one,
//! and the old one is retired under the thread that had it.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use ::tokio::runtime::{self, Handle};

use super::crew::Crew;
use crate::heartbeat::{Activity, Entered, HeartbeatWriter};

thread_local! {
    static SEAT: RefCell<Option<Seat>> = const { RefCell::new(None) };
}

struct Seat {
    crew: Weak<Crew>,
    index: usize,
    /// Set if the thread is the caller's own, and so may run another runtime next.
    visitor_of: Option<runtime::Id>,
    writer: Rc<HeartbeatWriter>,
    _entered: Entered,
}

impl Seat {
    fn is_for(&self, index: usize) -> bool {
        self.index == index
            && !self.writer.heartbeat().is_retired()
            && self.visitor_of.is_none_or(|id| Handle::try_current().is_ok_and(|it| it.id() == id))
    }

    #[inline]
    fn mark(&self, activity: Activity) {
        if activity != Activity::IDLE {
            self.writer.start(activity);
        } else if self.writer.activity() != Activity::IDLE {
            self.writer.idle();
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if let Some(crew) = self.crew.upgrade() {
            crew.vacate(self.index, self.writer.heartbeat());
        }
    }
}

/// Says what the calling worker does from now on, and starts watching it if it is new.
#[inline]
pub fn mark(activity: Activity) {
    let Some(index) = runtime::worker_index() else { return };
    if !with_seat(|seat| seat.is_for(index).then(|| seat.mark(activity)).is_some()) {
        take_in_current_runtime(index, activity);
    }
}

/// After a poll the thread may no longer be the worker, so it must not take the seat back.
#[cfg(tokio_unstable)]
#[inline]
pub fn end_poll() {
    with_seat(|seat| {
        seat.writer.activity() != Activity::IDLE && seat.writer.begin(Activity::UNNAMED)
    });
}

#[inline]
fn with_seat(action: impl FnOnce(&Seat) -> bool) -> bool {
    SEAT.try_with(|seat| seat.borrow().as_ref().is_some_and(action)).unwrap_or(false)
}

#[cold]
fn take_in_current_runtime(index: usize, activity: Activity) {
    if let Some(crew) = Handle::try_current().ok().and_then(|handle| Crew::of(&handle)) {
        take(&crew, index, activity);
    }
}

/// Makes the calling thread the crew's worker `index`, unless it is watched as something else.
pub fn take(crew: &Arc<Crew>, index: usize, activity: Activity) {
    let _ = SEAT.try_with(|seat| {
        let mut seat = seat.borrow_mut();
        let is_ours = |writer: &HeartbeatWriter| {
            seat.as_ref().is_some_and(|it| std::ptr::eq(&*it.writer, writer))
        };
        if HeartbeatWriter::with_current(is_ours) == Some(false) {
            return;
        }
        *seat = None;
        let Some(heartbeat) = crew.fill(index) else { return };
        let writer = HeartbeatWriter::new(heartbeat);
        let (visitor_of, _entered) =
            (crew.is_current_thread().then(|| crew.id()), writer.enter(u64::MAX));
        seat.insert(Seat { crew: Arc::downgrade(crew), index, visitor_of, writer, _entered })
            .mark(activity);
    });
}

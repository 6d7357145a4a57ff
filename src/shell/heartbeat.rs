//! Handlers' names, and a heartbeat that times dispatches by the wall clock. Only a thread under
//! `testing` has one.

#[path = "../heartbeat/name.rs"]
mod name;
#[path = "../heartbeat/own_frame.rs"]
mod own_frame;
#[path = "../heartbeat/scope.rs"]
mod scope;
#[path = "../heartbeat/threshold.rs"]
mod threshold;

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

pub use name::{Activity, HandlerName};
use own_frame::poll_in_own_frame;
pub use scope::{Named, expect_blocking, named, set_handler_name};
pub use threshold::MIN_THRESHOLD;

thread_local! {
    static CURRENT: RefCell<Option<HeartbeatWriter>> = const { RefCell::new(None) };
}

pub struct HeartbeatWriter {
    activity: Cell<Activity>,
    since: Cell<Instant>,
    /// The last name that was given inside the dispatch, which a long one is reported under.
    inner: Cell<Option<HandlerName>>,
    /// Is told of each dispatch as it ends, unless its blocking was expected.
    on_dispatch: Box<dyn Fn(HandlerName, Duration)>,
}

impl HeartbeatWriter {
    /// Times the calling thread's dispatches during `work`. The thread starts idle.
    pub fn during<T>(
        on_dispatch: impl Fn(HandlerName, Duration) + 'static,
        work: impl FnOnce() -> T,
    ) -> T {
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                CURRENT.set(None);
            }
        }
        CURRENT.set(Some(Self {
            activity: Activity::IDLE.into(),
            since: Instant::now().into(),
            inner: None.into(),
            on_dispatch: Box::new(on_dispatch),
        }));
        let _leave = Leave;
        work()
    }

    #[inline]
    pub fn with_current<R>(action: impl FnOnce(&Self) -> R) -> Option<R> {
        CURRENT.try_with(|current| current.borrow().as_ref().map(action)).ok().flatten()
    }

    pub fn is_watched() -> bool {
        Self::with_current(|_| ()).is_some()
    }

    pub fn activity(&self) -> Activity {
        self.activity.get()
    }

    /// Ends the dispatch, and begins the next.
    pub fn begin(&self, next: Activity) {
        let (ended, inner) = (self.activity.replace(next), self.inner.take());
        if ended != Activity::IDLE && !ended.is_expected() {
            (self.on_dispatch)(inner.unwrap_or(ended.name()), self.since.get().elapsed());
        }
        self.since.set(Instant::now());
    }

    fn rename(&self, activity: Activity) {
        self.inner.set(Some(activity.name()));
        self.activity.set(activity);
    }

    fn restore_name(&self, activity: Activity) {
        self.activity.set(activity);
    }

    fn relabel(&self, activity: Activity) {
        self.activity.set(activity);
    }

    fn reset_backlog(&self) {}
}

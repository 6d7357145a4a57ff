//! The loop that the calling thread is running.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::rc::Rc;

use super::event_loop::EventLoop;
use super::shared::{Address, Mail, Shared};

thread_local! {
    /// It has no destructor, so reaching it needs no check. A guard always empties it.
    static CURRENT: ManuallyDrop<RefCell<Option<Rc<EventLoop>>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

/// Keeps a loop as its thread's current one.
pub struct Current {
    previous: Option<Rc<EventLoop>>,
}

pub fn enter(event_loop: &Rc<EventLoop>) -> Current {
    Current { previous: CURRENT.with(|current| current.replace(Some(event_loop.clone()))) }
}

impl Drop for Current {
    fn drop(&mut self) {
        CURRENT.with(|current| current.replace(self.previous.take()));
    }
}

/// Runs `action` on the calling thread's loop, if it has one. It must not call user code.
#[inline]
pub fn with_loop<R>(action: impl FnOnce(&EventLoop) -> R) -> Option<R> {
    CURRENT.try_with(|current| current.borrow().as_deref().map(action)).ok().flatten()
}

#[cold]
#[track_caller]
pub fn off_loop(what: &str) -> ! {
    panic!("{what} needs a loopwatch loop: use it inside `Runtime::block_on` or a loopwatch task")
}

/// Queues a task, from any thread.
#[inline]
pub fn wake(task: Address) {
    // A loop that is shutting down may already have passed its id on to a new one.
    let woken_here =
        with_loop(|current| current.id == task.home() && current.tasks.borrow_mut().wake(task));
    if woken_here != Some(true) {
        wake_from_afar(task);
    }
}

#[inline(never)]
fn wake_from_afar(task: Address) {
    if let Some(home) = Shared::find(task.home()) {
        home.send(Mail::Wake(task));
    }
}

//! The loop that the calling thread is running.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::rc::Rc;

use super::event_loop::EventLoop;
use super::remote::{Mail, Remote, TaskAddress};

thread_local! {
    /// `ManuallyDrop` spares each access the check for a destroyed thread-local. Nothing leaks,
    /// since `Current` always takes the loop out again.
    static CURRENT: ManuallyDrop<RefCell<Option<Rc<EventLoop>>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

/// Keeps a loop as its thread's current one until this is dropped.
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

/// Runs `action` on the calling thread's loop, if it has one. `action` must not call user code,
/// which could enter another loop while this one is borrowed.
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
pub fn wake(task: TaskAddress) {
    // A loop that is shutting down may already have passed its id on to a new one.
    let woken_here =
        with_loop(|current| current.id == task.owner() && current.tasks.borrow_mut().wake(task));
    if woken_here != Some(true) {
        wake_from_other_thread(task);
    }
}

#[inline(never)]
fn wake_from_other_thread(task: TaskAddress) {
    if let Some(owner) = Remote::find(task.owner()) {
        owner.send(Mail::Wake(task));
    }
}

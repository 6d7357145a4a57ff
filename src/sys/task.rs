//! One allocation that holds a future and then its result, shared by a [`Runner`] and a [`Joiner`].
//!
//! # Invariant
//! The future belongs to the runner. The other fields change hands through `state`:
//!
//! - `result` is the runner's until `DONE` is set, and then the joiner's.
//! - `waker` is the runner's while `WAITING` is set, and otherwise the joiner's. The joiner changes
//!   `WAITING` only before `DONE`, and the runner only after.
//! - The runner has let go once `DONE` is set and `WAITING` is clear, and the joiner once
//!   `DETACHED` is set. Whichever lets go last frees the allocation.
//!
//! `tests/loom/task.rs` models this.

use std::any::Any;
use std::hint::black_box;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll, Waker};

use super::recycle;
use super::sync::{AtomicU8, AtomicU64, Ordering, UnsafeCell};

const DONE: u8 = 1;
const WAITING: u8 = 2;
const DETACHED: u8 = 4;
/// Asks the runner to drop the future at its next poll.
const ABORTED: u8 = 8;
/// Only orders `set_address` against `abort`.
const PLACED: u8 = 16;

const NOWHERE: u64 = u64::MAX;

/// Why a task has no output.
#[derive(Debug)]
pub enum Failure {
    /// It was aborted, or its runner was dropped.
    Cancelled,
    Panicked(Box<dyn Any + Send>),
    /// It never started, for this reason.
    Refused(&'static str),
}

struct Header {
    state: AtomicU8,
    /// Where the runner's owner keeps it, for `abort` to wake it there.
    address: AtomicU64,
    waker: UnsafeCell<Option<Waker>>,
    vtable: &'static Vtable,
}

/// The operations that know the future's type. Each takes a pointer to its `Cell`.
struct Vtable {
    poll: unsafe fn(NonNull<Header>, &mut Context<'_>) -> bool,
    fail: unsafe fn(NonNull<Header>, Failure),
    free: unsafe fn(NonNull<Header>),
}

/// The start of a [`Cell`]: as much as a joiner can name.
#[repr(C)]
struct Head<T> {
    header: Header,
    result: UnsafeCell<Option<Result<T, Box<Failure>>>>,
}

#[repr(C)]
struct Cell<F: Future> {
    head: Head<F::Output>,
    future: UnsafeCell<ManuallyDrop<F>>,
}

/// The right to poll a task. Dropping it cancels the task.
pub struct Runner(NonNull<Header>);

/// A runner that has never been polled, and so may still move to another thread.
pub struct Unstarted(Runner);

/// The right to a task's result.
pub struct Joiner<T>(NonNull<Header>, PhantomData<T>);

// SAFETY: until its first poll the future holds only a `Send` closure, and its output is `Send`.
unsafe impl Send for Unstarted {}
// SAFETY: a joiner touches the state, the waker and a `T`. It never touches the future.
unsafe impl<T: Send> Send for Joiner<T> {}
// SAFETY: through a shared reference only the atomic state is reached.
unsafe impl<T: Send> Sync for Joiner<T> {}
impl<T> Unpin for Joiner<T> {}

/// A task that runs on the calling thread.
#[inline]
pub fn local<F: Future + 'static>(future: F) -> (Runner, Joiner<F::Output>) {
    let header = Header {
        state: AtomicU8::new(0),
        address: AtomicU64::new(NOWHERE),
        waker: UnsafeCell::new(None),
        vtable: &Cell::<F>::VTABLE,
    };
    let head = Head { header, result: UnsafeCell::new(None) };
    let cell = recycle::allocate();
    // SAFETY: it is room for a cell, and nothing else has it.
    unsafe { cell.write(Cell { head, future: UnsafeCell::new(ManuallyDrop::new(future)) }) };
    let header = cell.cast();
    (Runner(header), Joiner(header, PhantomData))
}

/// A task whose future is made by `make`, on the thread that first polls it.
pub fn movable<F>(make: impl FnOnce() -> F + Send + 'static) -> (Unstarted, Joiner<F::Output>)
where
    F: Future<Output: Send> + 'static,
{
    let (runner, joiner) = local(Deferred::Unmade { make });
    (Unstarted(runner), joiner)
}

pin_project_lite::pin_project! {
    /// An async block would keep room for both the closure and the future.
    #[project = DeferredRef]
    #[project_replace = DeferredTaken]
    enum Deferred<M, F> {
        Unmade { make: M },
        Making,
        Made { #[pin] future: F },
    }
}

impl<M: FnOnce() -> F, F: Future> Future for Deferred<M, F> {
    type Output = F::Output;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        loop {
            if let DeferredRef::Made { future } = self.as_mut().project() {
                return poll_in_own_frame(future, cx);
            }
            let DeferredTaken::Unmade { make } = self.as_mut().project_replace(Self::Making) else {
                unreachable!("a task whose closure panicked is not polled again");
            };
            self.set(Self::Made { future: make() });
        }
    }
}

/// Polls through a pointer that the optimiser cannot see through. The user's future then keeps a
/// stack frame and a symbol of its own, which is all that names it in a build with no debug info.
#[inline(always)]
pub fn poll_in_own_frame<F: Future + ?Sized>(
    future: Pin<&mut F>,
    cx: &mut Context<'_>,
) -> Poll<F::Output> {
    black_box(F::poll as fn(Pin<&mut F>, &mut Context<'_>) -> Poll<F::Output>)(future, cx)
}

impl<F: Future> Cell<F> {
    const VTABLE: Vtable = Vtable { poll: Self::poll, fail: Self::fail, free: Self::free };

    /// Returns whether the task ended, which uses up the runner.
    ///
    /// # Safety
    /// The caller is the runner of a `Cell<F>` that has not ended. So for `fail` and `finish`.
    unsafe fn poll(header: NonNull<Header>, cx: &mut Context<'_>) -> bool {
        // SAFETY: the runner has not let go, so the cell is alive.
        let cell = unsafe { header.cast::<Self>().as_ref() };
        let result = if cell.head.header.state.load(Ordering::Relaxed) & ABORTED != 0 {
            Err(Box::new(Failure::Cancelled))
        } else {
            let poll = |future: *mut ManuallyDrop<F>| {
                // SAFETY: the future is the runner's, and is dropped where it lies.
                poll_in_own_frame(unsafe { Pin::new_unchecked(&mut **future) }, cx)
            };
            match catch_unwind(AssertUnwindSafe(|| cell.future.with_mut(poll))) {
                Ok(Poll::Pending) => return false,
                Ok(Poll::Ready(output)) => Ok(output),
                Err(panic) => Err(Box::new(Failure::Panicked(panic))),
            }
        };
        // SAFETY: the caller's promise.
        unsafe { Self::finish(header, result) };
        true
    }

    unsafe fn fail(header: NonNull<Header>, failure: Failure) {
        // SAFETY: the caller's promise.
        unsafe { Self::finish(header, Err(Box::new(failure))) };
    }

    #[inline]
    unsafe fn finish(header: NonNull<Header>, mut result: Result<F::Output, Box<Failure>>) {
        let cell = header.cast::<Self>().as_ptr();
        // SAFETY: the future is the runner's, and a task ends once.
        let drop_future =
            || unsafe { (*cell).future.with_mut(|future| ManuallyDrop::drop(&mut *future)) };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(drop_future)) {
            quietly_drop(std::mem::replace(&mut result, Err(Box::new(Failure::Panicked(panic)))));
        }
        // SAFETY: `result` is the runner's until DONE, and `waker` while WAITING. The cell is not
        // touched after letting go, unless the joiner let go first.
        unsafe {
            (*cell).head.result.with_mut(|slot| slot.write(Some(result)));
            let mut state = (*cell).head.header.state.fetch_or(DONE, Ordering::AcqRel);
            let mut waker = None;
            if state & WAITING != 0 {
                waker = (*cell).head.header.waker.with_mut(|waker| (*waker).take());
                state = (*cell).head.header.state.fetch_and(!WAITING, Ordering::AcqRel);
            }
            if state & DETACHED != 0 {
                let _ = catch_unwind(AssertUnwindSafe(|| (Self::free(header), drop(waker))));
            } else if let Some(waker) = waker {
                let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
            }
        }
    }

    /// # Safety
    /// Both sides have let go of this `Cell<F>`.
    unsafe fn free(header: NonNull<Header>) {
        // SAFETY: the caller's promise.
        unsafe { recycle::free(header.cast::<Self>()) };
    }
}

/// A panic in a destructor has been printed by the panic hook, and must not reach the loop.
fn quietly_drop<T>(value: T) {
    let _ = catch_unwind(AssertUnwindSafe(|| drop(value)));
}

impl Runner {
    fn vtable(&self) -> &'static Vtable {
        // SAFETY: the cell is alive while its runner exists.
        unsafe { self.0.as_ref() }.vtable
    }

    /// Records where the task is kept, before its first poll. `contested` says that the joiner is
    /// already in other hands.
    #[inline]
    pub fn set_address(&self, address: u64, contested: bool) {
        // SAFETY: the cell is alive while its runner exists.
        let header = unsafe { self.0.as_ref() };
        header.address.store(address, Ordering::Relaxed);
        if contested {
            // Either this comes before an abort, which then sees the address, or after it, and
            // then the first poll sees the abort.
            header.state.fetch_or(PLACED, Ordering::AcqRel);
        }
    }

    /// Polls the task, and gives the runner back unless the task ended. Never unwinds.
    #[inline]
    pub fn poll(self, cx: &mut Context<'_>) -> Option<Self> {
        let this = ManuallyDrop::new(self);
        // SAFETY: a runner exists only until its task ends.
        let ended = unsafe { (this.vtable().poll)(this.0, cx) };
        (!ended).then(|| ManuallyDrop::into_inner(this))
    }

    /// Ends the task without running it, and tells the joiner why.
    pub fn refuse(self, reason: &'static str) {
        let this = ManuallyDrop::new(self);
        // SAFETY: a runner exists only until its task ends.
        unsafe { (this.vtable().fail)(this.0, Failure::Refused(reason)) };
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        // SAFETY: a runner exists only until its task ends.
        unsafe { (self.vtable().fail)(self.0, Failure::Cancelled) };
    }
}

impl Unstarted {
    /// Binds the task to the calling thread.
    pub fn here(self) -> Runner {
        self.0
    }
}

impl<T> Joiner<T> {
    fn head(&self) -> &Head<T> {
        // SAFETY: the cell is alive while its joiner exists, and starts with a `Head<T>`.
        unsafe { self.0.cast().as_ref() }
    }

    pub fn is_done(&self) -> bool {
        self.head().header.state.load(Ordering::Acquire) & DONE != 0
    }

    /// Makes the task's next poll cancel it. Returns its address if the caller must wake it there;
    /// with none, its first poll is still to come.
    pub fn abort(&self) -> Option<u64> {
        let header = &self.head().header;
        let ended = header.state.fetch_or(ABORTED, Ordering::AcqRel) & DONE != 0;
        Some(header.address.load(Ordering::Relaxed)).filter(|&address| !ended && address != NOWHERE)
    }

    /// # Panics
    /// If the result was already taken.
    #[inline]
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<T, Box<Failure>>> {
        if !self.is_done() && self.wait(cx.waker()) {
            return Poll::Pending;
        }
        // SAFETY: DONE is set, so the result is the joiner's.
        let result = self.head().result.with_mut(|result| unsafe { (*result).take() });
        Poll::Ready(result.expect("a task was polled again after it gave its result"))
    }

    /// Leaves a waker for the runner. Returns false if the task ended first.
    fn wait(&mut self, waker: &Waker) -> bool {
        let header = &self.head().header;
        let set_waiting = |waiting: u8| {
            let change = |state| (state & DONE == 0).then_some(state & !WAITING | waiting);
            header.state.fetch_update(Ordering::AcqRel, Ordering::Acquire, change).is_ok()
        };
        // Only the joiner sets WAITING, so a clear bit stays clear.
        if header.state.load(Ordering::Acquire) & WAITING != 0 && !set_waiting(0) {
            return false;
        }
        // SAFETY: WAITING is clear, so the waker is the joiner's.
        header.waker.with_mut(|slot| unsafe { *slot = Some(waker.clone()) });
        set_waiting(WAITING)
    }
}

impl<T> Drop for Joiner<T> {
    #[inline]
    fn drop(&mut self) {
        let header = &self.head().header;
        let free = header.vtable.free;
        let runner_let_go = |state| state & (DONE | WAITING) == DONE;
        if runner_let_go(header.state.load(Ordering::Acquire))
            || runner_let_go(header.state.fetch_or(DETACHED, Ordering::AcqRel))
        {
            // SAFETY: the runner let go first.
            unsafe { free(self.0) };
        }
    }
}

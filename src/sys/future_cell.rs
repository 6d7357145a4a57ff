//! One allocation that holds a future and then its result, shared by a [`Runner`] and a [`Joiner`].
//! This is only the unsafe core of a task. `runtime::task` gives it its meaning.
//!
//! # Invariant
//! The future belongs to the runner. The other fields change hands through `state`:
//!
//! - `result` is the runner's until `DONE` is set, and then the joiner's.
//! - `waker` is the runner's while `WAITING` is set, and otherwise the joiner's. The joiner changes
//!   `WAITING` only before `DONE`, and the runner only after.
//! - The runner has released the cell once `DONE` is set and `WAITING` is clear, and the joiner has
//!   once `DETACHED` is set. Whichever releases it last frees it.
//!
//! `tests/loom/task.rs` models this.

use std::any::Any;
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
/// Nothing reads this bit. Setting it orders `set_address` against `abort`.
const ADDRESSED: u8 = 16;

const NO_ADDRESS: u64 = u64::MAX;

/// What a joiner gets in place of an output.
pub trait Failure: Send + 'static {
    /// The future was aborted, or its runner was dropped.
    fn cancelled() -> Self;

    /// The future panicked, in a poll or in its destructor.
    fn panicked(payload: Box<dyn Any + Send>) -> Self;
}

struct Header<E: Failure> {
    state: AtomicU8,
    /// Where the runner is kept, so that whoever aborts the future can have it polled.
    address: AtomicU64,
    waker: UnsafeCell<Option<Waker>>,
    vtable: &'static Vtable<E>,
}

/// The operations that know the future's type. Each takes a pointer to its `Cell`.
struct Vtable<E: Failure> {
    poll: unsafe fn(NonNull<Header<E>>, &mut Context<'_>) -> bool,
    fail: unsafe fn(NonNull<Header<E>>, E),
    free: unsafe fn(NonNull<Header<E>>),
}

/// The fields of a [`Cell`] that do not depend on the future's type, which a joiner does not know.
#[repr(C)]
struct Prefix<T, E: Failure> {
    header: Header<E>,
    result: UnsafeCell<Option<Result<T, Box<E>>>>,
}

#[repr(C)]
struct Cell<F: Future, E: Failure> {
    prefix: Prefix<F::Output, E>,
    future: UnsafeCell<ManuallyDrop<F>>,
}

/// The right to poll a task. Dropping it cancels the task.
pub struct Runner<E: Failure>(NonNull<Header<E>>);

/// A runner that has never been polled, and so may still move to another thread.
pub struct Unstarted<E: Failure>(Runner<E>);

/// The right to a task's result.
pub struct Joiner<T, E: Failure>(NonNull<Header<E>>, PhantomData<T>);

// SAFETY: until its first poll the future holds only a `Send` closure, and its output is `Send`.
unsafe impl<E: Failure> Send for Unstarted<E> {}
// SAFETY: a joiner touches the state, the waker and a `T`. It never touches the future.
unsafe impl<T: Send, E: Failure> Send for Joiner<T, E> {}
// SAFETY: through a shared reference only the atomic state is reached.
unsafe impl<T: Send, E: Failure> Sync for Joiner<T, E> {}
impl<T, E: Failure> Unpin for Joiner<T, E> {}

/// Creates a cell whose future stays on the calling thread.
#[inline]
pub fn new<F: Future + 'static, E: Failure>(future: F) -> (Runner<E>, Joiner<F::Output, E>) {
    let header = Header {
        state: AtomicU8::new(0),
        address: AtomicU64::new(NO_ADDRESS),
        waker: UnsafeCell::new(None),
        vtable: &Cell::<F, E>::VTABLE,
    };
    let prefix = Prefix { header, result: UnsafeCell::new(None) };
    let cell = recycle::allocate();
    // SAFETY: the memory has a cell's layout, and nothing else refers to it.
    unsafe { cell.write(Cell { prefix, future: UnsafeCell::new(ManuallyDrop::new(future)) }) };
    let header = cell.cast();
    (Runner(header), Joiner(header, PhantomData))
}

/// Creates a cell whose future is made by `make`, on the thread that first polls it.
pub fn deferred<F, E: Failure>(
    make: impl FnOnce() -> F + Send + 'static,
) -> (Unstarted<E>, Joiner<F::Output, E>)
where
    F: Future<Output: Send> + 'static,
{
    let (runner, joiner) = new(Deferred::Unmade { make });
    (Unstarted(runner), joiner)
}

pin_project_lite::pin_project! {
    /// Holds a `Send` closure until its first poll, which is what makes [`Unstarted`] safe to send.
    /// An async block would do that too, but would be as large as the closure and the future
    /// together.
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
                return future.poll(cx);
            }
            let DeferredTaken::Unmade { make } = self.as_mut().project_replace(Self::Making) else {
                unreachable!("a task whose closure panicked is not polled again");
            };
            self.set(Self::Made { future: make() });
        }
    }
}

impl<F: Future, E: Failure> Cell<F, E> {
    const VTABLE: Vtable<E> = Vtable { poll: Self::poll, fail: Self::fail, free: Self::free };

    /// Polls the future. Returns whether it ended, after which the runner must not be used.
    ///
    /// # Safety
    /// The caller is the runner of a `Cell<F, E>` that has not ended. `fail` and `finish` require
    /// the same.
    unsafe fn poll(header: NonNull<Header<E>>, cx: &mut Context<'_>) -> bool {
        // SAFETY: the runner has not released it, so the cell is alive.
        let cell = unsafe { header.cast::<Self>().as_ref() };
        let result = if cell.prefix.header.state.load(Ordering::Relaxed) & ABORTED != 0 {
            Err(Box::new(E::cancelled()))
        } else {
            let poll = |future: *mut ManuallyDrop<F>| {
                // SAFETY: the future is the runner's, and is never moved.
                unsafe { Pin::new_unchecked(&mut **future) }.poll(cx)
            };
            match catch_unwind(AssertUnwindSafe(|| cell.future.with_mut(poll))) {
                Ok(Poll::Pending) => return false,
                Ok(Poll::Ready(output)) => Ok(output),
                Err(panic) => Err(Box::new(E::panicked(panic))),
            }
        };
        // SAFETY: the caller's promise.
        unsafe { Self::finish(header, result) };
        true
    }

    unsafe fn fail(header: NonNull<Header<E>>, failure: E) {
        // SAFETY: the caller's promise.
        unsafe { Self::finish(header, Err(Box::new(failure))) };
    }

    #[inline]
    unsafe fn finish(header: NonNull<Header<E>>, mut result: Result<F::Output, Box<E>>) {
        let cell = header.cast::<Self>().as_ptr();
        // SAFETY: the future is the runner's, and a task ends once.
        let drop_future =
            || unsafe { (*cell).future.with_mut(|future| ManuallyDrop::drop(&mut *future)) };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(drop_future)) {
            quietly_drop(std::mem::replace(&mut result, Err(Box::new(E::panicked(panic)))));
        }
        // SAFETY: `result` is the runner's until DONE, and `waker` while WAITING. The cell is not
        // touched after it is released, unless the joiner released it first.
        unsafe {
            (*cell).prefix.result.with_mut(|slot| slot.write(Some(result)));
            let mut state = (*cell).prefix.header.state.fetch_or(DONE, Ordering::AcqRel);
            let mut waker = None;
            if state & WAITING != 0 {
                waker = (*cell).prefix.header.waker.with_mut(|waker| (*waker).take());
                state = (*cell).prefix.header.state.fetch_and(!WAITING, Ordering::AcqRel);
            }
            if state & DETACHED != 0 {
                let _ = catch_unwind(AssertUnwindSafe(|| (Self::free(header), drop(waker))));
            } else if let Some(waker) = waker {
                let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
            }
        }
    }

    /// # Safety
    /// Both the runner and the joiner have released this `Cell<F, E>`.
    unsafe fn free(header: NonNull<Header<E>>) {
        // SAFETY: the caller's promise.
        unsafe { recycle::free(header.cast::<Self>()) };
    }
}

/// Drops `value`, and keeps a panic in its destructor from reaching the loop. The panic hook has
/// already printed it.
fn quietly_drop<T>(value: T) {
    let _ = catch_unwind(AssertUnwindSafe(|| drop(value)));
}

impl<E: Failure> Runner<E> {
    fn vtable(&self) -> &'static Vtable<E> {
        // SAFETY: the cell is alive while its runner exists.
        unsafe { self.0.as_ref() }.vtable
    }

    /// Records where the task is kept, before its first poll. `may_be_aborted` says that another
    /// thread already has the joiner.
    #[inline]
    pub fn set_address(&self, address: u64, may_be_aborted: bool) {
        // SAFETY: the cell is alive while its runner exists.
        let header = unsafe { self.0.as_ref() };
        header.address.store(address, Ordering::Relaxed);
        if may_be_aborted {
            // Either this comes before an abort, which then sees the address, or it comes after,
            // and the first poll sees the abort.
            header.state.fetch_or(ADDRESSED, Ordering::AcqRel);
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
    pub fn fail(self, failure: E) {
        let this = ManuallyDrop::new(self);
        // SAFETY: a runner exists only until its task ends.
        unsafe { (this.vtable().fail)(this.0, failure) };
    }
}

impl<E: Failure> Drop for Runner<E> {
    fn drop(&mut self) {
        // SAFETY: a runner exists only until its task ends.
        unsafe { (self.vtable().fail)(self.0, E::cancelled()) };
    }
}

impl<E: Failure> Unstarted<E> {
    /// Binds the task to the calling thread.
    pub fn into_runner(self) -> Runner<E> {
        self.0
    }
}

impl<T, E: Failure> Joiner<T, E> {
    fn prefix(&self) -> &Prefix<T, E> {
        // SAFETY: the cell is alive while its joiner exists, and starts with a `Prefix<T>`.
        unsafe { self.0.cast().as_ref() }
    }

    pub fn is_done(&self) -> bool {
        self.prefix().header.state.load(Ordering::Acquire) & DONE != 0
    }

    /// Makes the task's next poll cancel it. Returns its address if the caller must wake it. With
    /// `None` it has ended, or its first poll is still to come.
    pub fn abort(&self) -> Option<u64> {
        let header = &self.prefix().header;
        let ended = header.state.fetch_or(ABORTED, Ordering::AcqRel) & DONE != 0;
        Some(header.address.load(Ordering::Relaxed))
            .filter(|&address| !ended && address != NO_ADDRESS)
    }

    /// # Panics
    /// If the result was already taken.
    #[inline]
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<T, Box<E>>> {
        if !self.is_done() && self.wait(cx.waker()) {
            return Poll::Pending;
        }
        // SAFETY: DONE is set, so the result is the joiner's.
        let result = self.prefix().result.with_mut(|result| unsafe { (*result).take() });
        Poll::Ready(result.expect("a task was polled again after it gave its result"))
    }

    /// Stores a waker for the runner to wake. Returns false if the task ended first.
    fn wait(&mut self, waker: &Waker) -> bool {
        let header = &self.prefix().header;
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

impl<T, E: Failure> Drop for Joiner<T, E> {
    #[inline]
    fn drop(&mut self) {
        let header = &self.prefix().header;
        let free = header.vtable.free;
        let runner_released = |state| state & (DONE | WAITING) == DONE;
        if runner_released(header.state.load(Ordering::Acquire))
            || runner_released(header.state.fetch_or(DETACHED, Ordering::AcqRel))
        {
            // SAFETY: the runner released the cell first.
            unsafe { free(self.0) };
        }
    }
}

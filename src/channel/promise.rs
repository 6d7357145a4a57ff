//! The result of an operation. A `Promise` sets it, and a `Completion` waits for it.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use super::error::catch_panic;
use super::{Error, ErrorKind, Result};

type Listener = Box<dyn FnOnce(Result) + Send>;

/// Sets the result of an operation. Only the first result counts, and dropping every clone without
/// setting one fails the operation.
///
/// ```
/// let (promise, done) = loopwatch::channel::Promise::new();
/// done.listen(|result| assert!(result.is_ok()));
/// promise.succeed();
/// assert!(done.is_done());
/// ```
#[derive(Default)]
pub struct Promise(Option<Arc<Mutex<PromiseState>>>);

/// The result of an operation. Await it or listen to it, on any thread. Dropping it cancels
/// nothing.
pub struct Completion(Arc<Mutex<PromiseState>>);

struct PromiseState {
    result: Option<Result>,
    promises: usize,
    waker: Option<Waker>,
    listeners: Vec<Listener>,
}

impl Promise {
    /// A promise that nobody watches, and that costs nothing. If its operation fails, the error
    /// goes to the pipeline's `error` hooks instead.
    pub const NONE: Self = Self(None);

    /// A promise and its completion.
    pub fn new() -> (Self, Completion) {
        let state = PromiseState { result: None, promises: 1, waker: None, listeners: Vec::new() };
        let state = Arc::new(Mutex::new(state));
        (Self(Some(state.clone())), Completion(state))
    }

    /// Starts an operation with a new promise.
    pub(super) fn track(start: impl FnOnce(Self)) -> Completion {
        let (promise, completion) = Self::new();
        start(promise);
        completion
    }

    /// Whether this is [`Promise::NONE`].
    #[inline]
    pub fn is_none(&self) -> bool {
        self.0.is_none()
    }

    /// Says that the operation succeeded.
    pub fn succeed(self) {
        self.complete(Ok(()));
    }

    /// Says that the operation failed.
    pub fn fail(self, error: impl Into<Error>) {
        self.complete(Err(error.into()));
    }

    /// Says how the operation ended, and runs its listeners.
    pub fn complete(mut self, result: Result) {
        if let Some(state) = self.0.take() {
            set_result(&state, result);
        }
    }
}

fn set_result(state: &Mutex<PromiseState>, result: Result) {
    let mut state = state.lock();
    if state.result.is_some() {
        return;
    }
    state.result = Some(result.clone());
    let (waker, listeners) = (state.waker.take(), std::mem::take(&mut state.listeners));
    drop(state);
    waker.into_iter().for_each(Waker::wake);
    for listener in listeners {
        // Ignore a panic. The panic hook has reported it, and the other listeners must still run.
        let _ = catch_panic(|| {
            listener(result.clone());
            Ok(())
        });
    }
}

impl Clone for Promise {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.as_ref().map(clone_state))
    }
}

#[inline(never)]
fn clone_state(state: &Arc<Mutex<PromiseState>>) -> Arc<Mutex<PromiseState>> {
    state.lock().promises += 1;
    state.clone()
}

impl Drop for Promise {
    #[inline]
    fn drop(&mut self) {
        if let Some(state) = self.0.take() {
            drop_state(state);
        }
    }
}

#[inline(never)]
fn drop_state(shared: Arc<Mutex<PromiseState>>) {
    let mut state = shared.lock();
    state.promises -= 1;
    if state.promises == 0 && state.result.is_none() {
        drop(state);
        let cause = "a handler dropped the operation without passing it on or completing it";
        set_result(&shared, Err(Error::new(ErrorKind::Abandoned, cause)));
    }
}

impl Completion {
    /// The result, if the operation has ended.
    pub fn result(&self) -> Option<Result> {
        self.0.lock().result.clone()
    }

    /// Whether the operation has ended.
    pub fn is_done(&self) -> bool {
        self.0.lock().result.is_some()
    }

    /// Calls `listener` with the result: now if there is one, and otherwise where the promise is
    /// completed, which is normally the channel's loop. Listeners run in the order added.
    pub fn listen(&self, listener: impl FnOnce(Result) + Send + 'static) {
        let mut state = self.0.lock();
        match state.result.clone() {
            None => state.listeners.push(Box::new(listener)),
            Some(result) => {
                drop(state);
                listener(result);
            }
        }
    }
}

impl Future for Completion {
    type Output = Result;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result> {
        let mut state = self.0.lock();
        if let Some(result) = &state.result {
            return Poll::Ready(result.clone());
        }
        state.waker = Some(cx.waker().clone());
        Poll::Pending
    }
}

/// Promises that wait for the same event.
#[derive(Default)]
pub(super) struct Waiters(Vec<Promise>);

impl Waiters {
    /// Adds a promise. It also drops those that nobody observes any more, so that waiting in a
    /// `select` loop does not leak.
    pub fn add(&mut self, promise: Promise) {
        let is_observed = |promise: &Promise| {
            promise.0.as_ref().is_some_and(|state| {
                Arc::strong_count(state) > 1 || !state.lock().listeners.is_empty()
            })
        };
        if self.0.len() == self.0.capacity() {
            self.0.retain(is_observed);
            self.0.reserve(self.0.len());
        }
        if !promise.is_none() {
            self.0.push(promise);
        }
    }

    pub fn complete(self, result: &Result) {
        self.0.into_iter().for_each(|promise| promise.complete(result.clone()));
    }
}

impl fmt::Debug for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_none() { "Promise::NONE" } else { "Promise" })
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Completion").field(&self.result()).finish()
    }
}

//! Starting tasks on a loop from any thread.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::join::JoinHandle;
use super::remote::{Mail, Remote};
use super::task;
use super::{context, spawn};
use crate::heartbeat::HandlerName;

/// A runtime's group of loops. It is cheap to clone, and works from any thread.
///
/// ```
/// let runtime = loopwatch::Runtime::builder().loops(2).build()?;
/// let handle = runtime.handle().clone();
/// let task = std::thread::spawn(move || handle.spawn(async { 2 + 2 })).join().unwrap();
/// assert_eq!(runtime.block_on(task).unwrap(), 4);
/// # Ok::<(), loopwatch::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Handle(Arc<Loops>);

#[derive(Debug)]
struct Loops {
    all: Box<[LoopHandle]>,
    next: AtomicUsize,
}

/// One loop. It is cheap to clone, and works from any thread.
#[derive(Clone)]
pub struct LoopHandle(pub(super) Arc<Remote>);

impl Handle {
    pub(super) fn new(all: Box<[LoopHandle]>) -> Self {
        Self(Arc::new(Loops { all, next: AtomicUsize::new(0) }))
    }

    /// The group of the loop that the calling thread is running, if it runs one.
    pub fn current() -> Option<Self> {
        context::with_loop(|current| current.group.clone())
    }

    /// The loops, in order. Loop 0 runs only during `block_on`.
    pub fn loops(&self) -> &[LoopHandle] {
        &self.0.all
    }

    /// Returns each loop in turn. It skips a loop that is stalled or not running, if another is
    /// free.
    pub fn next_loop(&self) -> &LoopHandle {
        let all = self.loops();
        if let [only] = all {
            return only;
        }
        let first = self.0.next.fetch_add(1, Ordering::Relaxed);
        let in_turn = || (0..all.len()).map(|passed| (passed, &all[(first + passed) % all.len()]));
        let (passed, chosen) = in_turn()
            .find(|(_, candidate)| candidate.0.is_free())
            .or_else(|| in_turn().find(|(_, candidate)| candidate.is_running()))
            .unwrap_or((0, &all[0]));
        if passed > 0 {
            // Otherwise the loop after a stalled one would get a double share.
            self.0.next.fetch_add(passed, Ordering::Relaxed);
        }
        chosen
    }

    /// Starts a task on the next loop. See [`LoopHandle::spawn`].
    #[track_caller]
    pub fn spawn<F: Future<Output: Send> + Send + 'static>(
        &self,
        future: F,
    ) -> JoinHandle<F::Output> {
        self.next_loop().spawn(future)
    }
}

impl LoopHandle {
    /// The loop that the calling thread is running, if it runs one.
    pub fn current() -> Option<Self> {
        context::with_loop(|current| Self(current.remote.clone()))
    }

    /// The loop's position in its runtime, from 0.
    pub fn index(&self) -> usize {
        self.0.index
    }

    /// Whether the calling thread is running this loop.
    #[inline]
    pub fn is_current(&self) -> bool {
        context::with_loop(|current| Arc::ptr_eq(&current.remote, &self.0)) == Some(true)
    }

    /// Whether the loop is running. Loop 0 is not between calls of `block_on`, and no loop is after
    /// shutdown.
    pub fn is_running(&self) -> bool {
        self.0.running.load(Ordering::Relaxed)
    }

    /// Starts a task on this loop, named by the caller's file and line. Tasks from one thread start
    /// in the order given. If the loop has shut down, the handle says so.
    #[track_caller]
    pub fn spawn<F: Future<Output: Send> + Send + 'static>(
        &self,
        future: F,
    ) -> JoinHandle<F::Output> {
        self.spawn_with(HandlerName::here(), || future)
    }

    /// Starts a task whose future is made on this loop, and so need not be `Send`.
    #[track_caller]
    pub fn spawn_with<F>(
        &self,
        name: impl Into<HandlerName>,
        make: impl FnOnce() -> F + Send + 'static,
    ) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + 'static,
    {
        let (task, joiner) = task::movable(make);
        if self.is_current() {
            spawn::start_here(task.into_runner(), name.into());
        } else {
            self.0.send(Mail::Spawn(task, name.into()));
        }
        JoinHandle(joiner)
    }
}

impl fmt::Debug for LoopHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LoopHandle").field(&self.index()).finish()
    }
}

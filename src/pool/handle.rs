//! A pool, as its users hold it.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::queue::Key;
use super::report::Report;
use super::settings::{Builder, Settings};
use super::shared::{Phase, Shared};
use super::{Job, registry, survey};
use crate::heartbeat::HandlerName;
use crate::runtime::{JoinHandle, time};
use crate::sys::task;

/// Threads for blocking work, with a queue of their own, so that one pool's flood delays no other.
///
/// It is cheap to clone, and works from any thread. When the last clone is dropped, the jobs already
/// given still run, and then the threads go.
#[derive(Clone)]
pub struct Pool(pub(super) Arc<Owner>);

pub(super) struct Owner {
    shared: Arc<Shared>,
    keys: RandomState,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.shared.set_phase(Phase::Closed);
    }
}

/// What a pool's shutdown left undone at its deadline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shutdown {
    /// Jobs that had not started, and now never will.
    pub cancelled: usize,
    /// Jobs that were running. Nothing can stop them, and their threads go when they end.
    pub still_running: usize,
}

impl Shutdown {
    /// Whether every job had ended.
    pub fn is_complete(&self) -> bool {
        *self == Self::default()
    }
}

impl Pool {
    /// The settings for a new pool. Its name labels its metrics and its slow jobs.
    pub fn builder(name: impl Into<String>) -> Builder {
        Builder::new(name.into())
    }

    /// The open pool with this name. There is always one named "default".
    pub fn named(name: &str) -> Option<Self> {
        registry::find(name)
    }

    pub(super) fn open(name: &str, settings: Settings) -> Self {
        Self(Arc::new(Owner { shared: Shared::new(name, settings), keys: RandomState::new() }))
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    /// The pool's name.
    pub fn name(&self) -> &str {
        &self.shared().name
    }

    /// Runs `work` on one of the pool's threads, named by the caller's file and line.
    #[track_caller]
    pub fn spawn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Job<T> {
        self.submit(HandlerName::here(), None, work)
    }

    /// As [`spawn`](Self::spawn), with the name that a report of a slow job will give.
    #[track_caller]
    pub fn spawn_named<T: Send + 'static>(
        &self,
        name: impl Into<HandlerName>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Job<T> {
        self.submit(name.into(), None, work)
    }

    /// Runs `work` after every earlier job with an equal key has ended. A job that waits for its
    /// turn holds no thread.
    ///
    /// ```
    /// let ledger = loopwatch::pool::Pool::builder("ledger").threads(4).build()?;
    /// let (sender, entries) = std::sync::mpsc::channel();
    /// for entry in 0..100 {
    ///     let sender = sender.clone();
    ///     ledger.spawn_ordered("account 7", move || sender.send(entry));
    /// }
    /// assert!(entries.iter().take(100).eq(0..100));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn spawn_ordered<T: Send + 'static>(
        &self,
        key: impl Hash,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Job<T> {
        self.submit(HandlerName::here(), Some(Key(self.0.keys.hash_one(key))), work)
    }

    fn submit<T: Send + 'static>(
        &self,
        name: HandlerName,
        key: Option<Key>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Job<T> {
        let (task, joiner) = task::movable(|| std::future::ready(work()));
        let admission = self.shared().submit(task, name, key);
        Job::new(JoinHandle(joiner), self.shared().clone(), admission)
    }

    /// The pool's figures, and how big it should be.
    ///
    /// ```
    /// let report = loopwatch::pool::Pool::builder("unused").build()?.report();
    /// assert_eq!(report.advice.threads, None);
    /// assert!(report.advice.explanation.starts_with("Too little data"));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn report(&self) -> Report {
        survey::report(self.shared())
    }

    /// Changes the most threads that the pool may have. Surplus threads go as their jobs end. A
    /// pool that follows its advice stays within its bounds.
    pub fn resize(&self, threads: usize) -> io::Result<()> {
        let settings = Settings { threads, ..self.shared().settings() };
        self.shared().configure(settings.checked(self.name())?);
        Ok(())
    }

    /// Refuses new jobs, and waits for the others for at most `deadline`. Those that have not
    /// started by then are cancelled.
    ///
    /// # Panics
    /// Off a loop. Other threads call [`shutdown_blocking`](Self::shutdown_blocking).
    pub async fn shutdown(&self, deadline: Duration) -> Shutdown {
        self.shared().set_phase(Phase::Closed);
        let gone = std::future::poll_fn(|cx| self.shared().poll_threads_gone(cx));
        let _ = time::timeout(deadline, gone).await;
        self.shared().abandon()
    }

    /// As [`shutdown`](Self::shutdown), but blocks the calling thread.
    pub fn shutdown_blocking(&self, deadline: Duration) -> Shutdown {
        self.shared().set_phase(Phase::Closed);
        self.shared().wait_for_threads(deadline);
        self.shared().abandon()
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pool").field(&self.name()).finish()
    }
}

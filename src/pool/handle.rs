//! The public handle to a pool.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::job::Job;
use super::queue::Key;
use super::report::Report;
use super::reporting;
use super::scheduler::{Phase, PoolScheduler};
use super::settings::Settings;
use crate::heartbeat::HandlerName;
use crate::runtime::task;
use crate::runtime::{JoinHandle, time};
use crate::sys::fork::Origin;

/// Threads for blocking work, with a queue of their own, so that one pool's flood delays no other.
///
/// It is cheap to clone, and works from any thread. When the last clone is dropped, the jobs already
/// given still run, and then the threads go.
#[derive(Clone)]
pub struct Pool(pub(super) Arc<PoolInner>);

/// What the clones of a [`Pool`] share. Workers and jobs hold only the scheduler, so this is
/// dropped with the last clone, and that closes the pool.
pub(super) struct PoolInner {
    scheduler: Arc<PoolScheduler>,
    keys: RandomState,
    origin: Origin,
}

impl Drop for PoolInner {
    fn drop(&mut self) {
        // In a child of `fork`, closing could start threads that run the parent's jobs again.
        if self.origin.is_here() {
            self.scheduler.set_phase(Phase::Closed);
        } else {
            std::mem::forget(self.scheduler.clone());
        }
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
    pub(super) fn open(name: &str, settings: Settings) -> Self {
        Self(Arc::new(PoolInner {
            scheduler: PoolScheduler::new(name, settings),
            keys: RandomState::new(),
            origin: Origin::here(),
        }))
    }

    pub(super) fn scheduler(&self) -> &Arc<PoolScheduler> {
        &self.0.scheduler
    }

    /// The pool's name.
    pub fn name(&self) -> &str {
        &self.scheduler().name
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
        let admission = self.scheduler().submit(task, name, key);
        Job::new(JoinHandle(joiner), self.scheduler().clone(), admission)
    }

    /// Returns the pool's figures, and advice on its size.
    ///
    /// ```
    /// let report = loopwatch::pool::Pool::builder("unused").build()?.report();
    /// assert_eq!(report.advice.threads, None);
    /// assert!(report.advice.explanation.starts_with("Too little data"));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn report(&self) -> Report {
        reporting::report(self.scheduler())
    }

    /// Changes the maximum number of threads. Surplus threads exit as their jobs end. A pool that
    /// follows its advice stays within its bounds.
    pub fn resize(&self, threads: usize) -> io::Result<()> {
        let settings = Settings { threads, ..self.scheduler().settings() };
        self.scheduler().configure(settings.checked(self.name())?);
        Ok(())
    }

    /// Refuses new jobs, and waits for the others for at most `deadline`. Those that have not
    /// started by then are cancelled.
    ///
    /// # Panics
    /// If it is not awaited on a loop. Other threads call
    /// [`shutdown_blocking`](Self::shutdown_blocking).
    pub async fn shutdown(&self, deadline: Duration) -> Shutdown {
        self.scheduler().set_phase(Phase::Closed);
        let terminated = std::future::poll_fn(|cx| self.scheduler().poll_terminated(cx));
        let _ = time::timeout(deadline, terminated).await;
        self.finish_shutdown()
    }

    /// As [`shutdown`](Self::shutdown), but blocks the calling thread.
    pub fn shutdown_blocking(&self, deadline: Duration) -> Shutdown {
        self.scheduler().set_phase(Phase::Closed);
        self.scheduler().await_termination(deadline);
        self.finish_shutdown()
    }

    fn finish_shutdown(&self) -> Shutdown {
        let (cancelled, still_running) = self.scheduler().cancel_queued();
        Shutdown { cancelled, still_running }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pool").field(&self.name()).finish()
    }
}

//! The handle through which a caller awaits or cancels one job.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::queue::JobId;
use super::scheduler::{Admission, PoolScheduler};
use crate::runtime::{JoinError, JoinHandle};

/// Awaits a job's output. The job runs whether or not this is awaited, and dropping this lets it
/// run on.
pub struct Job<T> {
    result: JoinHandle<T>,
    pool: Arc<PoolScheduler>,
    admission: Admission,
    cancel_on_drop: bool,
}

impl<T> Job<T> {
    pub(super) fn new(
        result: JoinHandle<T>,
        pool: Arc<PoolScheduler>,
        admission: Admission,
    ) -> Self {
        Self { result, pool, admission, cancel_on_drop: false }
    }

    fn id(&self) -> Option<JobId> {
        match self.admission {
            Admission::Queued(id) | Admission::Waiting(id) => Some(id),
            Admission::Refused => None,
        }
    }

    /// Takes the job out of the queue, and returns whether it was still there. Awaiting it then
    /// gives an error that [`is_cancelled`](JoinError::is_cancelled). A running job runs on.
    pub fn cancel(&self) -> bool {
        !self.is_finished() && self.id().is_some_and(|id| self.pool.cancel(id))
    }

    /// Makes dropping this cancel the job, so that a request that has timed out costs no thread.
    #[must_use = "dropping the job now cancels it"]
    pub fn cancel_on_drop(mut self) -> Self {
        self.cancel_on_drop = true;
        self
    }

    /// Whether the job has ended, in any way.
    pub fn is_finished(&self) -> bool {
        self.result.is_finished()
    }

    /// Waits until the job no longer waits for a place in the queue. A producer that does not await
    /// each result awaits this, and so goes no faster than the pool.
    ///
    /// ```
    /// # loopwatch::Runtime::new()?.block_on(async {
    /// for line in 0..1000 {
    ///     loopwatch::spawn_blocking(move || line * 2).queued().await;
    /// }
    /// # });
    /// # Ok::<(), loopwatch::Error>(())
    /// ```
    pub async fn queued(&mut self) {
        std::future::poll_fn(|cx| {
            std::task::ready!(crate::runtime::budget::spend(cx));
            match self.admission {
                Admission::Waiting(id) => self.pool.poll_queued(id, cx),
                Admission::Queued(_) | Admission::Refused => Poll::Ready(()),
            }
        })
        .await;
    }
}

impl<T> Future for Job<T> {
    type Output = Result<T, JoinError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        // Each poll spends budget, so a task that retries a refused job at once still yields to its
        // loop.
        std::task::ready!(crate::runtime::budget::spend(cx));
        Pin::new(&mut self.result).poll(cx)
    }
}

impl<T> Drop for Job<T> {
    fn drop(&mut self) {
        if self.cancel_on_drop {
            self.cancel();
        }
    }
}

impl<T> fmt::Debug for Job<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut job = f.debug_struct("Job");
        job.field("pool", &self.pool.name).field("finished", &self.is_finished()).finish()
    }
}

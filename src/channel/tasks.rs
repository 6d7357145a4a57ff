//! Runs closures on a loop: at once, after a delay or repeatedly, as Netty's `EventLoop` does.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use crate::heartbeat::HandlerName;
use crate::runtime::time::{Deadline, sleep_until};
use crate::runtime::{JoinHandle, LoopHandle};

/// When a task runs again.
#[derive(Clone, Copy)]
pub(super) enum Repeat {
    FixedRate(Duration),
    FixedDelay(Duration),
}

impl Repeat {
    pub fn next(self, was_due: Deadline, ended: Deadline) -> Deadline {
        match self {
            Self::FixedRate(period) => was_due.after(period),
            Self::FixedDelay(pause) => ended.after(pause),
        }
    }
}

/// Each of these works from any thread, and names its stalls by the caller's file and line. To
/// cancel the task, call [`JoinHandle::abort`]. Equal deadlines run in the order submitted.
impl LoopHandle {
    /// Runs `task` on this loop, after the tasks that this thread has already given it.
    ///
    /// ```
    /// let runtime = loopwatch::Runtime::new()?;
    /// let sum = runtime.handle().loops()[0].execute(|| 2 + 2);
    /// assert_eq!(runtime.block_on(sum).unwrap(), 4);
    /// # Ok::<(), loopwatch::Error>(())
    /// ```
    #[track_caller]
    pub fn execute<T: Send + 'static>(
        &self,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        self.spawn(async { task() })
    }

    /// Runs `task` on this loop after `delay`.
    #[track_caller]
    pub fn schedule<T: Send + 'static>(
        &self,
        delay: Duration,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        self.schedule_at(Deadline::now().after(delay).instant(), task)
    }

    /// Runs `task` on this loop at `deadline`.
    #[track_caller]
    pub fn schedule_at<T: Send + 'static>(
        &self,
        deadline: Instant,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        self.spawn(async move {
            sleep_until(deadline).await;
            task()
        })
    }

    /// Runs `task` after `delay`, and then every `period` from that first deadline, until it
    /// breaks or panics. Runs that were missed are made up, with other work let in between.
    #[track_caller]
    pub fn schedule_at_fixed_rate(
        &self,
        delay: Duration,
        period: Duration,
        task: impl FnMut() -> ControlFlow<()> + Send + 'static,
    ) -> JoinHandle<()> {
        self.repeat(delay, Repeat::FixedRate(period), task)
    }

    /// Runs `task` after `delay`, and then `pause` after each run ends, until it breaks or panics.
    #[track_caller]
    pub fn schedule_with_fixed_delay(
        &self,
        delay: Duration,
        pause: Duration,
        task: impl FnMut() -> ControlFlow<()> + Send + 'static,
    ) -> JoinHandle<()> {
        self.repeat(delay, Repeat::FixedDelay(pause), task)
    }

    #[track_caller]
    fn repeat(
        &self,
        delay: Duration,
        repeat: Repeat,
        mut task: impl FnMut() -> ControlFlow<()> + Send + 'static,
    ) -> JoinHandle<()> {
        let mut due = Deadline::now().after(delay);
        self.spawn_with(HandlerName::here(), move || async move {
            loop {
                sleep_until(due.instant()).await;
                if task().is_break() {
                    return;
                }
                due = repeat.next(due, Deadline::now());
            }
        })
    }
}

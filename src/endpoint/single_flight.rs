//! Runs blocking work off the endpoint's thread, which must always be free to answer.

use std::cell::RefCell;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::runtime::time::sleep;
use crate::sys::thread::{self, Priority};

const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Runs one piece of work at a time on a thread of its own. Callers who overlap share its result,
/// and work that never ends costs one thread however often it is asked for.
pub struct SingleFlight<T> {
    thread_name: &'static str,
    priority: Priority,
    /// How long a result is given out again, which limits how often the work is done.
    fresh_for: Duration,
    timeout: Duration,
    running: RefCell<Option<Run<T>>>,
    latest: RefCell<Option<(Instant, T)>>,
}

struct Run<T> {
    began: Instant,
    /// The thread returns the time at which the work ended, and its result.
    thread: JoinHandle<(Instant, T)>,
}

impl<T: Clone + Send + 'static> SingleFlight<T> {
    pub fn new(
        thread_name: &'static str,
        priority: Priority,
        fresh_for: Duration,
        timeout: Duration,
    ) -> Self {
        Self {
            thread_name,
            priority,
            fresh_for,
            timeout,
            running: None.into(),
            latest: None.into(),
        }
    }

    /// Returns a fresh result of `work`, or the reason why there is none.
    pub async fn run(
        &self,
        work: impl FnOnce() -> T + Clone + Send + 'static,
    ) -> Result<T, String> {
        let asked = Instant::now();
        loop {
            if let Some(finished) = self.running.borrow_mut().take_if(|it| it.thread.is_finished())
            {
                self.latest.replace(Some(finished.thread.join().map_err(|_| "it panicked")?));
            }
            if let Some((ended, result)) = &*self.latest.borrow()
                && *ended + self.fresh_for >= asked
            {
                return Ok(result.clone());
            }
            let began = self.running.borrow().as_ref().map(|run| run.began);
            match began {
                Some(began) if began.elapsed() > self.timeout => {
                    return Err(format!("it has taken over {:?}", self.timeout));
                }
                Some(_) => {}
                None => {
                    let work = work.clone();
                    let thread = thread::spawn(self.thread_name, self.priority, || {
                        let result = work();
                        (Instant::now(), result)
                    });
                    let thread = thread.map_err(|error| format!("it got no thread: {error}"))?;
                    self.running.replace(Some(Run { began: Instant::now(), thread }));
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

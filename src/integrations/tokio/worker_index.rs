//! Says which of its runtime's workers the calling thread is.
//!
//! tokio tells from 1.54 on. With an older one, a thread rules the other workers out by their
//! counters. While it runs code of ours, its own worker is not parked and its counters stand still.
//! Over many polls they must move.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Wake};
use std::time::Duration;

use ::tokio::runtime::{Handle, RuntimeMetrics};
use ::tokio::task;

use super::yield_probe::defer;

/// What [`ask_tokio`] gives with a tokio that does not tell.
const UNTOLD: usize = usize::MAX;
/// How long a thread holds still, to see which workers go on without it.
const HOLD: Duration = Duration::from_micros(200);
const POLLS_PER_HOLD: u32 = 64;
/// A worker's counters move within this many polls, unless its `event_interval` is longer still.
const POLLS_TO_MOVE: u32 = 1024;
/// After this many polls, [`learn`] leaves the rest to a later task.
const MAX_POLLS: u32 = 8 * POLLS_TO_MOVE;

thread_local! {
    /// The workers that this thread may be, with their counters when [`POLLS`] was last 0.
    static CANDIDATES: RefCell<Vec<(usize, Counters)>> = const { RefCell::new(Vec::new()) };
    static POLLS: Cell<u32> = const { Cell::new(0) };
    /// A worker runs inside a blocking task, so a thread that becomes another worker has a new one.
    static BLOCKING_TASK: Cell<Option<task::Id>> = const { Cell::new(None) };
}

/// What tokio's counters say of a worker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Counters {
    parks: u64,
    busy: Duration,
}

impl Counters {
    pub fn read(metrics: &RuntimeMetrics, index: usize) -> Self {
        let parks = metrics.worker_park_unpark_count(index);
        Self { parks, busy: metrics.worker_total_busy_duration(index) }
    }

    pub fn is_parked(self) -> bool {
        self.parks % 2 == 1
    }
}

#[inline]
#[allow(dead_code, unused_imports, reason = "one of the two functions is unused")]
fn ask_tokio() -> Option<usize> {
    fn worker_index() -> Option<usize> {
        Some(UNTOLD)
    }
    {
        // This hides the function above if tokio has one of that name.
        use ::tokio::runtime::*;
        worker_index()
    }
}

/// Whether the calling thread is a worker of any runtime.
pub fn is_worker() -> bool {
    match ask_tokio() {
        Some(UNTOLD) => defer(&Arc::new(HandOverCheck)),
        told => told.is_some(),
    }
}

/// The index, for a caller in one of the runtime's hooks. None if it is not known yet.
#[inline]
pub fn in_hook() -> Option<usize> {
    match ask_tokio() {
        Some(UNTOLD) => {
            forget_if_handed_over();
            rule_out(|_, _, _| false)
        }
        told => told,
    }
}

/// The index, for any other caller. None if the thread is no worker, or does not know which.
/// `others` are workers that are known to be on other threads.
pub fn in_task(others: &[usize]) -> Option<usize> {
    match ask_tokio() {
        Some(UNTOLD) => is_worker().then(|| rule_out(|index, _, _| others.contains(&index)))?,
        told => told,
    }
}

/// Ends once the worker that polls it knows its index, which is at once from tokio 1.54 on.
pub async fn learn() {
    let mut polls = 0;
    poll_fn(|cx| {
        if ask_tokio() != Some(UNTOLD) || polls == MAX_POLLS || look(polls).is_some() {
            return Poll::Ready(());
        }
        polls += 1;
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Rules out what it can in one poll of a task that has had `polls` before.
fn look(polls: u32) -> Option<usize> {
    if let Some(index) = rule_out(|_, _, _| false) {
        return Some(index);
    }
    if polls.is_multiple_of(POLLS_PER_HOLD) {
        let metrics = Handle::try_current().ok()?.metrics();
        let before =
            Vec::from_iter((0..metrics.num_workers()).map(|it| Counters::read(&metrics, it)));
        std::thread::sleep(HOLD);
        return rule_out(|index, _, now| now != before[index]);
    }
    POLLS.set((POLLS.get() + 1) % POLLS_TO_MOVE);
    (POLLS.get() == 0).then(|| rule_out(|_, then, now| std::mem::replace(then, now) == now))?
}

/// Drops the candidates that are parked, and those for which `is_another` holds, given the index
/// and the earlier and present counters. Returns the index if only one is left.
fn rule_out(is_another: impl Fn(usize, &mut Counters, Counters) -> bool) -> Option<usize> {
    let narrow = |candidates: &mut Vec<(usize, Counters)>| {
        if candidates.len() != 1 {
            let metrics = Handle::try_current().ok()?.metrics();
            let (workers, read) = (metrics.num_workers(), |it| Counters::read(&metrics, it));
            if candidates.is_empty() {
                candidates.extend((0..workers).map(|index| (index, read(index))));
                POLLS.set(0);
            }
            candidates.retain_mut(|(index, then)| {
                let now = (*index < workers).then(|| read(*index));
                now.is_some_and(|now| !now.is_parked() && !is_another(*index, then, now))
            });
        }
        if let [(index, _)] = candidates[..] { Some(index) } else { None }
    };
    CANDIDATES.try_with(|candidates| narrow(&mut candidates.borrow_mut())).ok()?
}

/// Starts afresh if `block_in_place` has made this thread another worker. It must be called outside
/// any task, where the id is that of the blocking task.
fn forget_if_handed_over() {
    let id = task::try_id();
    if BLOCKING_TASK.replace(id).is_some_and(|before| Some(before) != id) {
        let _ = CANDIDATES.try_with(RefCell::take);
    }
}

/// Makes that check when a worker wakes it, which it does between tasks.
struct HandOverCheck;

impl Wake for HandOverCheck {
    fn wake(self: Arc<Self>) {
        // A thread that is no worker wakes it at once, while the caller of `defer` still has it.
        if Arc::strong_count(&self) == 1 {
            forget_if_handed_over();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    use std::sync::mpsc;

    use super::*;

    /// Looks until its thread has an index, and returns that beside tokio's own answer.
    async fn inferred_and_told() -> (usize, Option<usize>) {
        let mut polls = 0..;
        poll_fn(|cx| {
            cx.waker().wake_by_ref();
            let index = look(polls.next().unwrap());
            index.map_or(Poll::Pending, |index| Poll::Ready((index, ask_tokio())))
        })
        .await
    }

    #[test]
    fn the_counters_give_tokios_own_answer_beside_idle_busy_and_stuck_workers() {
        for (busy, stuck) in [(0, 0), (3, 0), (0, 3), (1, 1)] {
            let mut builder = ::tokio::runtime::Builder::new_multi_thread();
            let runtime = builder.worker_threads(4).build().unwrap();
            let is_over = Arc::new(AtomicBool::new(false));
            let hang = |_| {
                let ((release, released), (started, has_started)) =
                    (mpsc::channel::<()>(), mpsc::channel());
                runtime.spawn(async move { (started.send(()), released.recv()) });
                has_started.recv().map(|()| release).unwrap()
            };
            let _releases = Vec::from_iter((0..stuck).map(hang));
            for is_over in std::iter::repeat_n(is_over.clone(), busy) {
                runtime.spawn(async move {
                    while !is_over.load(Relaxed) {
                        task::yield_now().await;
                    }
                });
            }
            for task in Vec::from_iter((0..8).map(|_| runtime.spawn(inferred_and_told()))) {
                let (inferred, told) = runtime.block_on(task).unwrap();
                assert_eq!(Some(inferred), told, "beside {busy} busy and {stuck} stuck");
            }
            is_over.store(true, Relaxed);
        }
    }
}

use std::any::Any;
use std::future::pending;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use loom::cell::UnsafeCell;
use loom::thread;

use crate::Wakes;
use crate::sys::future_cell::{self, Unstarted, deferred};

const ADDRESS: u64 = 7;

#[derive(Debug)]
struct Cancelled;

impl future_cell::Failure for Cancelled {
    fn cancelled() -> Self {
        Self
    }

    fn panicked(payload: Box<dyn Any + Send>) -> Self {
        std::panic::resume_unwind(payload)
    }
}

/// Shows loom when a task's memory is freed. loom cannot see that itself, but sees this drop's
/// write.
struct Touched(UnsafeCell<()>);

impl Drop for Touched {
    fn drop(&mut self) {
        self.0.with_mut(drop);
    }
}

/// Polls the task once on a thread of its own, and says whether it ended. If not, it is cancelled.
fn poll_elsewhere(task: Unstarted<Cancelled>) -> thread::JoinHandle<bool> {
    thread::spawn(move || {
        let runner = task.into_runner();
        runner.set_address(ADDRESS, true);
        runner.poll(&mut Context::from_waker(Waker::noop())).is_none()
    })
}

#[test]
fn a_joiner_gets_the_output_or_its_latest_waker_is_woken() {
    loom::model(|| {
        let (task, mut joiner) = deferred(|| async { 4 });
        let running = poll_elsewhere(task);
        let ((_, first), (wakes, latest)) = (Wakes::new(), Wakes::new());
        let mut poll = |waker| joiner.poll(&mut Context::from_waker(waker)).map(Result::unwrap);
        let early = [&first, &latest].into_iter().map(&mut poll).find(Poll::is_ready);
        running.join().unwrap();
        if early.is_none() {
            assert_eq!(wakes.count(), 1);
        }
        assert_eq!(early.unwrap_or_else(|| poll(&latest)), Poll::Ready(4));
    });
}

#[test]
fn the_output_and_the_waker_are_dropped_once_whoever_lets_go_last() {
    for waits_first in [false, true] {
        loom::model(move || {
            let (output, (wakes, waker)) = (Arc::new(()), Wakes::new());
            let given = output.clone();
            let (task, mut joiner) = deferred(|| async { (given, Touched(UnsafeCell::new(()))) });
            let running = poll_elsewhere(task);
            if waits_first {
                drop(joiner.poll(&mut Context::from_waker(&waker)));
            }
            drop((joiner, waker));
            running.join().unwrap();
            assert_eq!((Arc::strong_count(&output), Arc::strong_count(&wakes)), (1, 1));
        });
    }
}

#[test]
fn an_abort_is_seen_by_the_first_poll_or_learns_where_to_wake_the_task() {
    loom::model(|| {
        let (task, joiner) = deferred::<_, Cancelled>(pending::<()>);
        let running = thread::spawn(move || {
            let runner = task.into_runner();
            runner.set_address(ADDRESS, true);
            runner.poll(&mut Context::from_waker(Waker::noop()))
        });
        let address = joiner.abort();
        let ended = running.join().unwrap().is_none();
        assert!(ended || address == Some(ADDRESS));
    });
}

#[test]
fn a_runner_that_is_dropped_tells_a_waiting_joiner() {
    loom::model(|| {
        let ((task, mut joiner), (wakes, waker)) = (deferred(pending::<()>), Wakes::new());
        let running = poll_elsewhere(task);
        let mut result = joiner.poll(&mut Context::from_waker(&waker));
        assert!(!running.join().unwrap());
        if result.is_pending() {
            assert_eq!(wakes.count(), 1);
            result = joiner.poll(&mut Context::from_waker(&waker));
        }
        assert!(matches!(result, Poll::Ready(Err(_))));
    });
}

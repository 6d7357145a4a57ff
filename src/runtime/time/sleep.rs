//! Waiting until a deadline.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::Deadline;
use crate::runtime::context;
use crate::runtime::remote::{LoopId, Mail, Remote};
use crate::runtime::timers::TimerKey;

/// A future that finishes at a deadline. It may move between loops.
///
/// A sleep that is already due still lets the loop take a turn first, so that a task that keeps
/// sleeping for no time cannot starve the others.
///
/// # Panics
/// When it is polled off any loop before its deadline.
#[derive(Debug)]
#[must_use = "futures do nothing unless polled"]
pub struct Sleep {
    deadline: Deadline,
    state: SleepState,
}

#[derive(Clone, Copy, Debug)]
enum SleepState {
    Unarmed,
    Armed(LoopId, TimerKey),
    Finished,
}

/// Waits for at least `duration`.
#[inline]
pub fn sleep(duration: Duration) -> Sleep {
    Sleep::until(Deadline::in_at_least(duration))
}

/// Waits until `deadline`.
#[inline]
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep::until(deadline.into())
}

impl Sleep {
    #[inline]
    fn until(deadline: Deadline) -> Self {
        Self { deadline, state: SleepState::Unarmed }
    }

    /// The time at which this finishes.
    pub fn deadline(&self) -> Instant {
        self.deadline.instant()
    }

    /// Moves the deadline, whether or not it has passed. A task that waits for this is woken at
    /// the new one.
    pub fn reset(&mut self, deadline: Instant) {
        let deadline = deadline.into();
        // Arming again takes a turn, so a sleep that is reset before each poll would never finish.
        if deadline != self.deadline {
            self.reset_to(deadline);
        }
    }

    pub(super) fn reset_to(&mut self, deadline: Deadline) {
        self.deadline = deadline;
        let SleepState::Armed(owner, key) = std::mem::replace(&mut self.state, SleepState::Unarmed)
        else {
            return;
        };
        let moved = context::with_loop(|current| {
            let mut timers = current.timers.borrow_mut();
            let waker = timers.remove(key)?;
            Some(SleepState::Armed(current.id, timers.insert(deadline, waker)))
        });
        match moved.flatten() {
            Some(state) => self.state = state,
            None => cancel(owner, key),
        }
    }

    pub(super) fn due_at(&self) -> Deadline {
        self.deadline
    }

    #[inline]
    fn arm(&mut self, cx: &Context<'_>) -> Poll<()> {
        let waker = cx.waker().clone();
        let arm = |current: &crate::runtime::event_loop::EventLoop| {
            SleepState::Armed(current.id, current.timers.borrow_mut().insert(self.deadline, waker))
        };
        match context::with_loop(arm) {
            Some(armed) => self.state = armed,
            None if self.deadline <= Deadline::now() => return Poll::Ready(()),
            None => context::off_loop("a loopwatch timer"),
        }
        Poll::Pending
    }
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let (owner, key) = match self.state {
            SleepState::Unarmed => return self.arm(cx),
            SleepState::Armed(owner, key) => (owner, key),
            SleepState::Finished => return Poll::Ready(()),
        };
        let replaced = context::with_loop(|current| {
            let mut timers = current.timers.borrow_mut();
            let waker = timers.waker(key)?;
            Some(
                (!waker.will_wake(cx.waker()))
                    .then(|| std::mem::replace(waker, cx.waker().clone())),
            )
        });
        if replaced.flatten().is_some() {
            return Poll::Pending;
        }
        // The timer has fired, or is on another loop.
        cancel(owner, key);
        if self.deadline > Deadline::now() {
            return self.arm(cx);
        }
        self.state = SleepState::Finished;
        Poll::Ready(())
    }
}

#[inline]
fn cancel(owner: LoopId, key: TimerKey) {
    let here = context::with_loop(|current| {
        (current.id == owner).then(|| current.timers.borrow_mut().remove(key))
    });
    if here.flatten().is_none()
        && let Some(owner) = Remote::find(owner)
    {
        owner.send(Mail::CancelTimer(key));
    }
}

impl Drop for Sleep {
    #[inline]
    fn drop(&mut self) {
        if let SleepState::Armed(owner, key) = self.state {
            cancel(owner, key);
        }
    }
}

//! The timers that a channel's handlers schedule. The channel keeps them itself, so that they also
//! work on an embedded channel's virtual clock, and registers only the earliest with its loop.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::core::Core;
use super::hook_names::Hook;
use super::node::Node;
use super::tasks::Repeat;
use super::{Context, Result};
use crate::runtime::time::{Deadline, Sleep, sleep_until};

/// How many timers may run in one poll of a channel, so that it shares its loop.
const RUNS_PER_POLL: usize = 64;

type Task = Box<dyn FnMut(&Context<'_>) -> Result<ControlFlow<()>>>;
/// Orders timers by deadline, and then by when they were submitted.
type Key = (Deadline, u64);

/// A task that a handler has scheduled. Dropping this lets the task run on.
#[derive(Clone)]
pub struct Timer(Weak<TimerEntry>);

struct TimerEntry {
    core: Weak<Core>,
    node: Rc<Node>,
    /// None once the timer has been cancelled, or if it was never queued.
    key: Cell<Option<Key>>,
    repeat: Repeat,
    task: Cell<Option<Task>>,
}

#[derive(Default)]
pub(super) struct Timers {
    entries: BTreeMap<Key, Rc<TimerEntry>>,
    submitted: u64,
    alarm: Option<Sleep>,
}

impl Timers {
    fn insert(&mut self, due: Deadline, entry: Rc<TimerEntry>) {
        self.submitted += 1;
        entry.key.set(Some((due, self.submitted)));
        self.entries.insert((due, self.submitted), entry);
    }

    pub fn earliest(&self) -> Option<Deadline> {
        self.entries.first_key_value().map(|((due, _), _)| *due)
    }

    /// Takes the earliest timer if it is due. One that was submitted after `newest` waits for the
    /// next poll, so that a timer which reschedules itself cannot hog the loop.
    fn pop_due(&mut self, now: Deadline, newest: u64) -> Option<(Deadline, Rc<TimerEntry>)> {
        let first = self.entries.first_entry()?;
        let (due, order) = *first.key();
        (due <= now && order <= newest).then(|| (due, first.remove()))
    }
}

impl Timer {
    /// Stops the task from running again. Returns false if it had already ended.
    pub fn cancel(&self) -> bool {
        let Some(entry) = self.0.upgrade() else { return false };
        let (Some(key), Some(core)) = (entry.key.take(), entry.core.upgrade()) else {
            return false;
        };
        core.extras().timers.borrow_mut().entries.remove(&key);
        true
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer").finish_non_exhaustive()
    }
}

impl Context<'_> {
    /// Runs `task` once, after `delay`. A handler's timers end when it is removed.
    ///
    /// ```
    /// use std::time::Duration;
    /// use loopwatch::channel::{Context, InboundHandler, Result};
    ///
    /// struct Login {
    ///     done: bool,
    /// }
    ///
    /// impl InboundHandler for Login {
    ///     fn added(&mut self, ctx: &Context<'_>) -> Result {
    ///         ctx.schedule(Duration::from_secs(5), |ctx| {
    ///             let done = ctx.with_handler(|login: &mut Self| login.done);
    ///             if done == Some(true) { Ok(()) } else { Err("no login in 5 s".into()) }
    ///         });
    ///         Ok(())
    ///     }
    /// }
    /// ```
    pub fn schedule(
        &self,
        delay: Duration,
        task: impl FnOnce(&Context<'_>) -> Result + 'static,
    ) -> Timer {
        let mut task = Some(task);
        self.start_timer(delay, Repeat::FixedDelay(Duration::MAX), move |ctx| {
            task.take().map_or(Ok(()), |task| task(ctx)).map(ControlFlow::Break)
        })
    }

    /// Runs `task` after `delay`, and then every `period` from that first deadline, until it
    /// breaks or fails. Runs that were missed are made up.
    pub fn schedule_at_fixed_rate(
        &self,
        delay: Duration,
        period: Duration,
        task: impl FnMut(&Context<'_>) -> Result<ControlFlow<()>> + 'static,
    ) -> Timer {
        self.start_timer(delay, Repeat::FixedRate(period), task)
    }

    /// Runs `task` after `delay`, and then `pause` after each run ends, until it breaks or fails.
    pub fn schedule_with_fixed_delay(
        &self,
        delay: Duration,
        pause: Duration,
        task: impl FnMut(&Context<'_>) -> Result<ControlFlow<()>> + 'static,
    ) -> Timer {
        self.start_timer(delay, Repeat::FixedDelay(pause), task)
    }

    fn start_timer(
        &self,
        delay: Duration,
        repeat: Repeat,
        task: impl FnMut(&Context<'_>) -> Result<ControlFlow<()>> + 'static,
    ) -> Timer {
        let entry = Rc::new(TimerEntry {
            core: Rc::downgrade(self.core),
            node: self.node.clone(),
            key: Cell::new(None),
            repeat,
            task: Cell::new(Some(Box::new(task))),
        });
        let timer = Timer(Rc::downgrade(&entry));
        if self.node.live_handlers.get() > 0 {
            let due = Deadline::from(self.now()).after(delay);
            self.core.extras().timers.borrow_mut().insert(due, entry);
            self.core.wake();
        }
        timer
    }
}

impl Core {
    pub fn cancel_timers_of(&self, node: &Rc<Node>) {
        let Some(extras) = self.extras.get() else { return };
        let mut timers = extras.timers.borrow_mut();
        let of_node = timers.entries.extract_if(.., |_, entry| Rc::ptr_eq(&entry.node, node));
        let cancelled: Vec<_> = of_node.collect();
        // Release the borrow first, because a task's destructor may use the timers.
        drop(timers);
        drop(cancelled);
    }

    pub fn run_due_timers(self: &Rc<Self>) {
        let Some(timers) = self.extras.get().map(|extras| &extras.timers) else { return };
        if timers.borrow().entries.is_empty() {
            return;
        }
        let (now, newest) = (self.now().into(), timers.borrow().submitted);
        for _ in 0..RUNS_PER_POLL {
            let Some((due, entry)) = timers.borrow_mut().pop_due(now, newest) else { return };
            let Some(mut task) = entry.task.take() else { continue };
            let ctx = Context { core: self, node: &entry.node };
            match ctx.run(Hook::Task, || task(&ctx)) {
                Ok(ControlFlow::Continue(())) if entry.key.get().is_some() && !ctx.is_removed() => {
                    entry.task.set(Some(task));
                    let next = entry.repeat.next(due, self.now().into());
                    timers.borrow_mut().insert(next, entry);
                }
                Ok(_) => {}
                Err(error) => ctx.raise(error),
            }
        }
    }

    /// Arranges for the loop to wake the channel at its next deadline.
    pub fn set_alarm(&self, cx: &mut std::task::Context<'_>) {
        let (Some(extras), false) = (self.extras.get(), self.is_embedded()) else { return };
        let (due, mut timers) = (self.next_deadline(), extras.timers.borrow_mut());
        let Some(due) = due.map(Deadline::instant) else {
            timers.alarm = None;
            return;
        };
        let alarm = timers.alarm.get_or_insert_with(|| sleep_until(due));
        if alarm.deadline() != due {
            alarm.reset(due);
        }
        if Pin::new(alarm).poll(cx).is_ready() {
            timers.alarm = None;
            cx.waker().wake_by_ref();
        }
    }

    pub fn next_deadline(&self) -> Option<Deadline> {
        let extras = self.extras.get()?;
        extras.timers.borrow().earliest().into_iter().chain(extras.linger_deadline.get()).min()
    }
}

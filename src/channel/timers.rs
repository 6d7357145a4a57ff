//! A channel's timers. They are the channel's own, so that they run on a virtual clock too, and
//! the loop keeps only the earliest.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::core::Core;
use super::names::Hook;
use super::node::Node;
use super::tasks::Repeat;
use super::{Context, Result};
use crate::runtime::time::{Deadline, Sleep, sleep_until};

/// Timers that run in one poll of a channel.
const RUNS_PER_POLL: usize = 64;

type Task = Box<dyn FnMut(&Context<'_>) -> Result<ControlFlow<()>>>;
/// The deadline, then the order of submission.
type Key = (Deadline, u64);

/// A task that a handler has scheduled. Dropping this lets the task run on.
#[derive(Clone)]
pub struct Timer(Weak<Entry>);

struct Entry {
    core: Weak<Core>,
    node: Rc<Node>,
    /// None once it has ended.
    key: Cell<Option<Key>>,
    repeat: Repeat,
    task: Cell<Option<Task>>,
}

#[derive(Default)]
pub(super) struct Timers {
    entries: BTreeMap<Key, Rc<Entry>>,
    submitted: u64,
    alarm: Option<Sleep>,
}

impl Timers {
    fn insert(&mut self, due: Deadline, entry: Rc<Entry>) {
        self.submitted += 1;
        entry.key.set(Some((due, self.submitted)));
        self.entries.insert((due, self.submitted), entry);
    }

    pub fn earliest(&self) -> Option<Deadline> {
        self.entries.first_key_value().map(|((due, _), _)| *due)
    }

    /// Leaves those submitted after `newest` for the next poll, so that none can hog the loop.
    fn pop_due(&mut self, now: Deadline, newest: u64) -> Option<(Deadline, Rc<Entry>)> {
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
    pub(super) fn start_timer(
        &self,
        delay: Duration,
        repeat: Repeat,
        task: impl FnMut(&Context<'_>) -> Result<ControlFlow<()>> + 'static,
    ) -> Timer {
        let entry = Rc::new(Entry {
            core: Rc::downgrade(self.core),
            node: self.node.clone(),
            key: Cell::new(None),
            repeat,
            task: Cell::new(Some(Box::new(task))),
        });
        let timer = Timer(Rc::downgrade(&entry));
        if self.node.present.get() > 0 {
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
        let theirs = timers.entries.extract_if(.., |_, entry| Rc::ptr_eq(&entry.node, node));
        let cancelled: Vec<_> = theirs.collect();
        // A task's destructor may use the timers.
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

    /// Has the loop wake the channel at its next deadline.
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
        extras.timers.borrow().earliest().into_iter().chain(extras.give_up_at.get()).min()
    }
}

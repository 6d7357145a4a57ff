//! One loop, and its turn.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Duration;

use super::handle::Handle;
use super::poller::{Poller, Waiter};
use super::shared::{LoopId, Mail, Shared};
use super::tasks::{ROOT, Tasks, Turn};
use super::time::Deadline;
use super::timers::Timers;
use super::{budget, context, waker};
use crate::heartbeat::{Activity, HandlerName, HeartbeatWriter};
use crate::sys::clock::{Stamp, Ticks};
use crate::sys::thread::stack_position;

/// How long tasks may keep waking each other before the loop looks for I/O again.
const SLICE: Duration = Duration::from_micros(100);
/// Timers that come due this soon after another wait until then, to share a wake-up.
const TIMER_GAP: Duration = Duration::from_micros(250);
/// Timers, and pieces of mail, taken in one turn, so that a flood of either is no stall of ours.
const INTAKE_PER_TURN: usize = 2048;

/// The future given to `block_on`, reduced to whether it has finished.
pub type Root<'a> = &'a mut dyn FnMut(&mut Context<'_>) -> Poll<()>;

pub struct EventLoop {
    pub id: LoopId,
    pub shared: Arc<Shared>,
    pub group: Handle,
    pub tasks: RefCell<Tasks>,
    pub timers: RefCell<Timers>,
    pub poller: Poller,
    inbox: RefCell<VecDeque<Mail>>,
    /// None with the watch off.
    writer: Option<Rc<HeartbeatWriter>>,
    last_poll: Cell<Stamp>,
    /// No timer wakes the loop before this.
    timers_held: Cell<Deadline>,
    slice: Ticks,
}

impl EventLoop {
    pub fn new(shared: Arc<Shared>, waiter: Arc<Waiter>, group: Handle) -> Rc<Self> {
        Rc::new(Self {
            id: shared.id,
            tasks: RefCell::new(Tasks::new(shared.id)),
            timers: RefCell::default(),
            poller: Poller::new(waiter),
            inbox: RefCell::default(),
            writer: shared.heartbeat.clone().map(HeartbeatWriter::new),
            last_poll: Cell::new(Stamp::now()),
            timers_held: Cell::new(Deadline(0)),
            slice: SLICE.into(),
            shared,
            group,
        })
    }

    /// Runs until `root` finishes or the loop is told to stop.
    #[inline(never)]
    pub fn run(self: &Rc<Self>, root: Root<'_>) {
        let _current = context::enter(self);
        let _entered = self.writer.as_ref().map(|writer| writer.enter(stack_position()));
        let _running = Running::new(self);
        while self.run_ready_tasks(root).is_continue() && self.take_in_work().is_continue() {}
    }

    /// The first half of a turn: runs what is ready, and what that wakes while the slice lasts.
    #[inline(never)]
    fn run_ready_tasks(&self, root: Root<'_>) -> ControlFlow<()> {
        // One reading of the clock ends a dispatch and begins the next.
        let (writer, mut now) = (self.writer.as_deref(), Stamp::now());
        loop {
            let ready = self.tasks.borrow().ready.len();
            match writer {
                Some(writer) => {
                    for _ in 0..ready {
                        self.dispatch(Some((writer, now)), root)?;
                        now = Stamp::now();
                    }
                }
                None => {
                    (0..ready).try_for_each(|_| self.dispatch(None, root))?;
                    now = Stamp::now();
                }
            }
            if ready == 0 || now - self.last_poll.get() > self.slice {
                return ControlFlow::Continue(());
            }
        }
    }

    /// The second half: polls, sleeping if there is nothing to do, and wakes the tasks concerned.
    fn take_in_work(&self) -> ControlFlow<()> {
        let sleep = self.may_sleep();
        match &self.writer {
            Some(writer) if sleep => {
                writer.idle();
                self.poller.wait(true);
                writer.wake(Activity::LOOP);
            }
            Some(writer) => {
                writer.begin(Activity::LOOP);
                writer.end_turn();
                self.tasks.borrow_mut().ready.mark(writer.since());
                self.poller.wait(false);
            }
            None => self.poller.wait(sleep),
        }
        let previous_poll = self.last_poll.replace(self.now());
        self.fire_timers(if sleep { self.last_poll.get() } else { previous_poll });
        self.poller.deliver(&self.tasks);
        let flow = self.read_mail();
        let mut tasks = self.tasks.borrow_mut();
        self.shared.stats.ready_tasks.set(tasks.ready.len() as u64);
        if let Some(writer) = &self.writer {
            self.publish_oldest(writer, &mut tasks);
        }
        flow
    }

    #[inline(always)]
    fn dispatch(
        &self,
        watched: Option<(&HeartbeatWriter, Stamp)>,
        root: Root<'_>,
    ) -> ControlFlow<()> {
        let mut tasks = self.tasks.borrow_mut();
        let Some(Turn { address, name, runner }) = tasks.next() else {
            return ControlFlow::Continue(());
        };
        if let Some((writer, now)) = watched {
            let is_checkpoint = writer.begin_at(now, Activity::handler(name));
            if is_checkpoint {
                tasks.ready.mark(now);
            }
            if is_checkpoint || tasks.ready.passed_a_mark() {
                self.publish_oldest(writer, &mut tasks);
            }
        }
        drop(tasks);
        budget::renew();
        let waker = std::mem::ManuallyDrop::new(waker::for_task(address));
        let mut cx = Context::from_waker(&waker);
        let slot = address.slot();
        match runner.and_then(|runner| runner.poll(&mut cx)) {
            None if slot != ROOT => self.tasks.borrow_mut().release(slot),
            None if root(&mut cx).is_ready() => return ControlFlow::Break(()),
            runner => {
                // The task may have renamed itself.
                let name = watched.map_or(name, |(writer, _)| writer.activity().name());
                self.tasks.borrow_mut().put_back(slot, name, runner);
            }
        }
        ControlFlow::Continue(())
    }

    /// The time of the writer's last change, or with the watch off the time now.
    fn now(&self) -> Stamp {
        self.writer.as_ref().map_or_else(Stamp::now, |writer| writer.since())
    }

    fn publish_oldest(&self, writer: &HeartbeatWriter, tasks: &mut Tasks) {
        let last_poll = self.last_poll.get();
        writer.set_oldest(tasks.ready.oldest().map_or(last_poll, |ready| ready.min(last_poll)));
    }

    fn may_sleep(&self) -> bool {
        if self.tasks.borrow().ready.len() > 0 || !self.inbox.borrow().is_empty() {
            return false;
        }
        if let Some(deadline) = self.timers.borrow().earliest() {
            if deadline <= Deadline::now() {
                return false;
            }
            self.poller.wake_by(deadline.max(self.timers_held.get()));
        }
        self.shared.stats.ready_tasks.set(0);
        self.shared.mailbox.may_sleep()
    }

    /// No timer counts as having waited from before `awake_since`.
    fn fire_timers(&self, awake_since: Stamp) {
        let Some(earliest) = self.timers.borrow().earliest() else { return };
        let now = Deadline::now();
        if earliest > now {
            return;
        }
        for _ in 0..INTAKE_PER_TURN {
            let Some((deadline, waker)) = self.timers.borrow_mut().pop_due(now) else { break };
            self.shared.stats.timers_fired.add(1);
            self.shared.stats.timer_lateness_nanos.add(now.since(deadline).as_nanos() as u64);
            waker.wake();
            if self.writer.is_some() && awake_since < self.last_poll.get() {
                let due = self.last_poll.get() - Ticks::from(now.since(deadline));
                self.tasks.borrow_mut().ready.mark(due.max(awake_since));
            }
        }
        // The woken tasks have yet to arm anything, so a lone quick ticker is not held back.
        if self.timers.borrow().earliest().is_some_and(|next| next < now.after(TIMER_GAP)) {
            self.timers_held.set(now.after(TIMER_GAP));
        }
    }

    fn read_mail(&self) -> ControlFlow<()> {
        let mut inbox = self.inbox.borrow_mut();
        if inbox.is_empty() {
            inbox.shrink_to(INTAKE_PER_TURN * 8);
            self.shared.mailbox.collect(&mut inbox);
        }
        for _ in 0..INTAKE_PER_TURN {
            match inbox.pop_front() {
                Some(Mail::Wake(task)) => _ = self.tasks.borrow_mut().wake(task),
                Some(Mail::Spawn(task, name)) => {
                    let refused = self.tasks.borrow_mut().insert(task.here(), name, true).err();
                    refused.into_iter().for_each(|(runner, reason)| runner.refuse(reason));
                }
                Some(Mail::CancelTimer(key)) => {
                    // If the sleep was reset from afar, its task must arm it again.
                    let waker = self.timers.borrow_mut().remove(key);
                    waker.into_iter().for_each(std::task::Waker::wake);
                }
                Some(Mail::ReleaseSource(slot)) => self.poller.release(slot),
                Some(Mail::Stop) => return ControlFlow::Break(()),
                None => break,
            }
        }
        ControlFlow::Continue(())
    }

    pub fn start_root(&self, name: HandlerName) {
        self.tasks.borrow_mut().start_root(name);
    }

    /// Drops every task here, on its own thread. What their destructors spawn is refused.
    pub fn shut_down(self: &Rc<Self>) {
        let _current = context::enter(self);
        let tasks = self.tasks.borrow_mut().close();
        drop(tasks);
        drop((self.inbox.take(), self.shared.close()));
        self.poller.close();
        // A sleep that another thread awaits finds out that it must arm itself again.
        let mut timers = self.timers.take();
        while let Some((_, waker)) = timers.pop_due(Deadline::NEVER) {
            waker.wake();
        }
    }
}

/// Marks the loop as running, and as idle again on the way out, a panic's way included.
struct Running<'a>(&'a EventLoop);

impl<'a> Running<'a> {
    fn new(event_loop: &'a EventLoop) -> Self {
        if let Some(writer) = &event_loop.writer {
            writer.wake(Activity::LOOP);
        }
        event_loop.last_poll.set(event_loop.now());
        // Tasks left ready by the last `block_on` have waited on nothing that the loop did.
        event_loop.tasks.borrow_mut().ready.forget_marks();
        event_loop.shared.running.store(true, Ordering::Relaxed);
        Self(event_loop)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.shared.running.store(false, Ordering::Relaxed);
        self.0.shared.stats.ready_tasks.set(0);
        budget::lift();
        if let Some(writer) = &self.0.writer {
            writer.idle();
        }
    }
}

//! One event loop. Each turn runs the ready tasks, and then polls for more work.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Duration;

use super::handle::Handle;
use super::poller::{PollFds, Poller};
use super::remote::{LoopId, Mail, Remote};
use super::tasks::{ROOT, ReadyTask, Tasks};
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
/// The most timers, and the most messages, that one turn takes. A flood of either would otherwise
/// make the loop itself stall.
const MAX_BATCH: usize = 2048;

/// Polls the future that was given to `block_on`. The caller keeps its output.
pub type Root<'a> = &'a mut dyn FnMut(&mut Context<'_>) -> Poll<()>;

pub struct EventLoop {
    pub id: LoopId,
    pub remote: Arc<Remote>,
    pub group: Handle,
    pub tasks: RefCell<Tasks>,
    pub timers: RefCell<Timers>,
    pub poller: Poller,
    inbox: RefCell<VecDeque<Mail>>,
    /// It is `None` when the watch is off.
    writer: Option<Rc<HeartbeatWriter>>,
    last_poll: Cell<Stamp>,
    /// Timers do not wake the loop before this time. See `TIMER_GAP`.
    next_timer_wake: Cell<Deadline>,
    slice: Ticks,
}

impl EventLoop {
    pub fn new(remote: Arc<Remote>, fds: Arc<PollFds>, group: Handle) -> Rc<Self> {
        Rc::new(Self {
            id: remote.id,
            tasks: RefCell::new(Tasks::new(remote.id)),
            timers: RefCell::default(),
            poller: Poller::new(fds),
            inbox: RefCell::default(),
            writer: remote.heartbeat.clone().map(HeartbeatWriter::new),
            last_poll: Cell::new(Stamp::now()),
            next_timer_wake: Cell::new(Deadline(0)),
            slice: SLICE.into(),
            remote,
            group,
        })
    }

    /// Runs until `root` finishes or the loop is told to stop.
    #[inline(never)]
    pub fn run(self: &Rc<Self>, root: Root<'_>) {
        let _current = context::enter(self);
        let _entered = self.writer.as_ref().map(|writer| writer.enter(stack_position()));
        let _running = Running::new(self);
        while self.run_ready_tasks(root).is_continue() && self.poll_for_work().is_continue() {}
    }

    /// The first half of a turn. It runs the ready tasks, and those that they wake, until `SLICE`
    /// has passed.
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

    /// The second half of a turn. It polls epoll, sleeping if there is nothing to do, and wakes the
    /// tasks of due timers, ready sockets and mail.
    fn poll_for_work(&self) -> ControlFlow<()> {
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
        self.remote.stats.ready_tasks.set(tasks.ready.len() as u64);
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
        let Some(ReadyTask { address, name, runner }) = tasks.next() else {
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
        budget::reset();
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

    /// Returns the heartbeat's latest time, which saves reading the clock. With the watch off it
    /// reads the clock.
    fn now(&self) -> Stamp {
        self.writer.as_ref().map_or_else(Stamp::now, |writer| writer.since())
    }

    /// Tells the heartbeat since when the oldest work may have been waiting.
    fn publish_oldest(&self, writer: &HeartbeatWriter, tasks: &mut Tasks) {
        let last_poll = self.last_poll.get();
        writer.set_oldest(tasks.ready.oldest().map_or(last_poll, |ready| ready.min(last_poll)));
    }

    /// Returns whether there is nothing to do. If so, a timer or the next mail will end the sleep.
    fn may_sleep(&self) -> bool {
        if self.tasks.borrow().ready.len() > 0 || !self.inbox.borrow().is_empty() {
            return false;
        }
        if let Some(deadline) = self.timers.borrow().earliest() {
            if deadline <= Deadline::now() {
                return false;
            }
            self.poller.wake_by(deadline.max(self.next_timer_wake.get()));
        }
        self.remote.stats.ready_tasks.set(0);
        self.remote.mailbox.may_sleep()
    }

    /// Wakes the tasks whose timers are due. Their lag counts from `awake_since` at the earliest,
    /// since a loop that was asleep held nothing up.
    fn fire_timers(&self, awake_since: Stamp) {
        let Some(earliest) = self.timers.borrow().earliest() else { return };
        let now = Deadline::now();
        if earliest > now {
            return;
        }
        for _ in 0..MAX_BATCH {
            let Some((deadline, waker)) = self.timers.borrow_mut().pop_due(now) else { break };
            self.remote.stats.timers_fired.add(1);
            self.remote.stats.timer_lateness_nanos.add(now.since(deadline).as_nanos() as u64);
            waker.wake();
            if self.writer.is_some() && awake_since < self.last_poll.get() {
                let due = self.last_poll.get() - Ticks::from(now.since(deadline));
                self.tasks.borrow_mut().ready.mark(due.max(awake_since));
            }
        }
        // The woken tasks have not armed new timers yet, so a single fast interval is never
        // delayed.
        if self.timers.borrow().earliest().is_some_and(|next| next < now.after(TIMER_GAP)) {
            self.next_timer_wake.set(now.after(TIMER_GAP));
        }
    }

    fn read_mail(&self) -> ControlFlow<()> {
        let mut inbox = self.inbox.borrow_mut();
        if inbox.is_empty() {
            inbox.shrink_to(MAX_BATCH * 8);
            self.remote.mailbox.collect(&mut inbox);
        }
        for _ in 0..MAX_BATCH {
            match inbox.pop_front() {
                Some(Mail::Wake(task)) => _ = self.tasks.borrow_mut().wake(task),
                Some(Mail::Spawn(task, name)) => {
                    let refused =
                        self.tasks.borrow_mut().insert(task.into_runner(), name, true).err();
                    refused.into_iter().for_each(|(runner, reason)| runner.refuse(reason));
                }
                Some(Mail::CancelTimer(key)) => {
                    // If another thread reset the sleep, its task must wake and arm it again.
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

    /// Drops every task, on the loop's own thread. Tasks that their destructors spawn are refused.
    ///
    /// Each task's drop is a dispatch under its name. No work waits for them, so the loop is idle in
    /// between, and many short ones are no overload.
    #[inline(never)]
    pub fn shut_down(self: &Rc<Self>) {
        let _current = context::enter(self);
        let is_watched = self.remote.heartbeat.as_ref().is_some_and(|it| !it.is_retired());
        let writer = self.writer.as_ref().filter(|_| is_watched);
        let _entered = writer.map(|writer| writer.enter(stack_position()));
        let (tasks, unread) = (self.tasks.borrow_mut().close(), self.remote.close());
        for (name, runner) in tasks {
            drop_as_handler(writer, name, runner);
        }
        for mail in self.inbox.take().into_iter().chain(unread) {
            if let Mail::Spawn(task, name) = mail {
                drop_as_handler(writer, name, task);
            }
        }
        self.poller.close();
        // Another thread may await one of these timers. Waking it makes it arm a new one there.
        let mut timers = self.timers.take();
        while let Some((_, waker)) = timers.pop_due(Deadline::NEVER) {
            waker.wake();
        }
    }
}

fn drop_as_handler<T>(writer: Option<&Rc<HeartbeatWriter>>, name: HandlerName, task: T) {
    writer.inspect(|writer| writer.start(Activity::handler(name)));
    drop(task);
    writer.inspect(|writer| writer.idle());
}

/// Marks the loop as running until this is dropped, which a panic also does.
struct Running<'a>(&'a EventLoop);

impl<'a> Running<'a> {
    fn new(event_loop: &'a EventLoop) -> Self {
        if let Some(writer) = &event_loop.writer {
            writer.wake(Activity::LOOP);
        }
        event_loop.last_poll.set(event_loop.now());
        // Tasks that the last `block_on` left ready were not held up by the loop, so they have no
        // lag.
        event_loop.tasks.borrow_mut().ready.forget_marks();
        event_loop.remote.running.store(true, Ordering::Relaxed);
        Self(event_loop)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.remote.running.store(false, Ordering::Relaxed);
        self.0.remote.stats.ready_tasks.set(0);
        budget::disable();
        if let Some(writer) = &self.0.writer {
            writer.idle();
        }
    }
}

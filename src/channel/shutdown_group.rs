//! Groups the channels that one server has on one loop, so that they can share a shutdown guard.
//!
//! Each channel gets a guard of its own only when the shutdown begins. That saves a tenth of an
//! idle connection's memory.

use std::cell::{OnceCell, RefCell};
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::Poll;

use super::core::Core;
use crate::net::{Phase, Shutdown, ShutdownGuard};
use crate::runtime::{JoinHandle, LoopHandle, spawn_named};

thread_local! {
    static GROUPS: RefCell<Vec<Weak<ShutdownGroup>>> = const { RefCell::new(Vec::new()) };
}

/// The channels of one server on one loop. It lives for as long as one of them holds it.
pub struct ShutdownGroup {
    /// The server's own copy of the shutdown. Its address identifies the server.
    shutdown: Arc<Shutdown>,
    /// The thread does not identify the loop, because one thread can run the first loop of several
    /// runtimes.
    event_loop: Option<LoopHandle>,
    members: RefCell<Vec<Weak<Core>>>,
    /// The task that holds the shared guard, and waits for the shutdown to begin.
    shutdown_task: OnceCell<JoinHandle<()>>,
}

impl ShutdownGroup {
    /// Adds a channel to its group. `guard` has kept the shutdown waiting since the connection was
    /// accepted. If the shutdown has begun, the channel keeps that guard and joins no group.
    pub fn join(
        shutdown: &Arc<Shutdown>,
        core: &Rc<Core>,
        guard: ShutdownGuard,
    ) -> Option<Rc<Self>> {
        if shutdown.has_begun() {
            core.extras().guard.replace(Some(guard));
            return None;
        }
        let group = GROUPS.with_borrow_mut(|groups| {
            groups.retain(|group| group.strong_count() > 0);
            let known = groups.iter().filter_map(Weak::upgrade).find(|group| {
                Arc::ptr_eq(&group.shutdown, shutdown)
                    && group.event_loop.as_ref().is_some_and(LoopHandle::is_current)
            });
            known.unwrap_or_else(|| {
                let group = Self::start(shutdown.clone(), guard);
                groups.push(Rc::downgrade(&group));
                group
            })
        });
        let mut members = group.members.borrow_mut();
        // Each open channel holds one reference to the group, so this removes the closed ones when
        // they are about half of the list.
        if members.len() >= 2 * Rc::strong_count(&group) {
            members.retain(|member| member.strong_count() > 0);
        }
        members.push(Rc::downgrade(core));
        drop(members);
        Some(group)
    }

    fn start(shutdown: Arc<Shutdown>, mut guard: ShutdownGuard) -> Rc<Self> {
        let (members, shutdown_task) = Default::default();
        let group =
            Rc::new(Self { shutdown, event_loop: LoopHandle::current(), members, shutdown_task });
        let weak = Rc::downgrade(&group);
        let shutdown_task = poll_fn(move |cx| {
            if guard.poll_phase(cx) == Phase::Running {
                return Poll::Pending;
            }
            weak.upgrade().inspect(|group| group.distribute_guards());
            Poll::Ready(())
        });
        group.shutdown_task.get_or_init(|| spawn_named("(shutdown)", shutdown_task));
        group
    }

    /// Gives each open channel a guard of its own, and wakes it to see the shutdown.
    fn distribute_guards(&self) {
        for core in self.members.take().iter().filter_map(Weak::upgrade) {
            if core.phase.get() != super::core::Phase::Terminated {
                core.extras().guard.replace(Some(self.guard()));
                core.wake();
            }
        }
    }

    pub fn guard(&self) -> ShutdownGuard {
        self.shutdown.guard()
    }
}

impl Drop for ShutdownGroup {
    fn drop(&mut self) {
        self.shutdown_task.get().into_iter().for_each(JoinHandle::abort);
    }
}

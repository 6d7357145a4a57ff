//! The channels that one server has on one loop.
//!
//! They share one shutdown guard until the shutdown begins, and only then get one each, which saves
//! a tenth of an idle connection's memory.

use std::cell::{OnceCell, RefCell};
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::Poll;

use super::core::Core;
use crate::net::{Phase, Shutdown, ShutdownGuard};
use crate::runtime::{JoinHandle, LoopHandle, spawn_named};

thread_local! {
    static CREWS: RefCell<Vec<Weak<Crew>>> = const { RefCell::new(Vec::new()) };
}

/// It lasts for as long as one of its channels holds it.
pub struct Crew {
    /// The server's own copy, whose address tells servers apart.
    shutdown: Arc<Shutdown>,
    /// One thread can run the first loop of several runtimes.
    home: Option<LoopHandle>,
    members: RefCell<Vec<Weak<Core>>>,
    lookout: OnceCell<JoinHandle<()>>,
}

impl Crew {
    /// `guard` has kept the shutdown waiting since the connection was accepted.
    pub fn join(
        shutdown: &Arc<Shutdown>,
        core: &Rc<Core>,
        guard: ShutdownGuard,
    ) -> Option<Rc<Self>> {
        if shutdown.has_begun() {
            core.extras().guard.replace(Some(guard));
            return None;
        }
        let crew = CREWS.with_borrow_mut(|crews| {
            crews.retain(|crew| crew.strong_count() > 0);
            let known = crews.iter().filter_map(Weak::upgrade).find(|crew| {
                Arc::ptr_eq(&crew.shutdown, shutdown)
                    && crew.home.as_ref().is_some_and(LoopHandle::is_current)
            });
            known.unwrap_or_else(|| {
                let crew = Self::start(shutdown.clone(), guard);
                crews.push(Rc::downgrade(&crew));
                crew
            })
        });
        let mut members = crew.members.borrow_mut();
        // Each channel holds the crew once, so this clears out the closed when they are half.
        if members.len() >= 2 * Rc::strong_count(&crew) {
            members.retain(|member| member.strong_count() > 0);
        }
        members.push(Rc::downgrade(core));
        drop(members);
        Some(crew)
    }

    fn start(shutdown: Arc<Shutdown>, mut guard: ShutdownGuard) -> Rc<Self> {
        let (members, lookout) = Default::default();
        let crew = Rc::new(Self { shutdown, home: LoopHandle::current(), members, lookout });
        let weak = Rc::downgrade(&crew);
        let lookout = poll_fn(move |cx| {
            if guard.poll_phase(cx) == Phase::Running {
                return Poll::Pending;
            }
            weak.upgrade().inspect(|crew| crew.disband());
            Poll::Ready(())
        });
        crew.lookout.get_or_init(|| spawn_named("(shutdown)", lookout));
        crew
    }

    fn disband(&self) {
        for core in self.members.take().iter().filter_map(Weak::upgrade) {
            if core.phase.get() != super::core::Phase::Gone {
                core.extras().guard.replace(Some(self.guard()));
                core.wake();
            }
        }
    }

    pub fn guard(&self) -> ShutdownGuard {
        self.shutdown.guard()
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.lookout.get().into_iter().for_each(JoinHandle::abort);
    }
}

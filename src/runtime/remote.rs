//! The part of a loop that other threads see, and the directory that finds it by number.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::RwLock;
use slab::Slab;

use super::mailbox::Mailbox;
use super::poller::PollFds;
use super::stats::LoopStats;
use super::task::Unstarted;
use super::timers::TimerKey;
use crate::heartbeat::{HandlerName, Heartbeat};
use crate::sys::epoll::EventFd;
use crate::sys::fork::Origin;

/// The most loops that a process may have at once, since a `LoopId` has 16 bits.
const MAX_LOOPS: usize = 1 << 16;
/// Once this much mail waits for one loop, further tasks are refused.
const MAX_MAIL: usize = 1 << 22;
/// Repeated wake-ups are merged once this much mail waits.
const MERGE_WAKES_FROM: usize = 1 << 16;

static DIRECTORY: RwLock<Slab<Arc<Remote>>> = RwLock::new(Slab::new());

/// A loop's index in the directory. A later loop may reuse it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoopId(u16);

/// Identifies a task from any thread: its loop, its slot there, and the slot's generation, which
/// changes each time that the slot is reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TaskAddress(pub u64);

impl TaskAddress {
    #[inline]
    pub fn new(owner: LoopId, slot: u32, generation: u16) -> Self {
        Self(u64::from(owner.0) << 48 | u64::from(generation) << 32 | u64::from(slot))
    }

    #[inline]
    pub fn owner(self) -> LoopId {
        LoopId((self.0 >> 48) as u16)
    }

    #[inline]
    pub fn generation(self) -> u16 {
        (self.0 >> 32) as u16
    }

    #[inline]
    pub fn slot(self) -> u32 {
        self.0 as u32
    }
}

pub enum Mail {
    Wake(TaskAddress),
    Spawn(Unstarted, HandlerName),
    CancelTimer(TimerKey),
    ReleaseSource(u32),
    Stop,
}

/// The part of a loop that other threads can reach.
pub struct Remote {
    pub id: LoopId,
    /// The loop's position in its group.
    pub index: usize,
    pub origin: Origin,
    pub mailbox: Mailbox<Mail, Arc<EventFd>>,
    /// This is weak, so that a handle or socket that outlives the loop keeps no descriptor open.
    fds: Weak<PollFds>,
    pub heartbeat: Option<Arc<Heartbeat>>,
    /// It is false for loop 0 between calls of `block_on`.
    pub running: AtomicBool,
    pub stats: Arc<LoopStats>,
    /// The amount of mail at which wake-ups are next merged. The mailbox's lock guards it.
    merge_at: AtomicUsize,
}

impl Remote {
    pub fn open(
        index: usize,
        heartbeat: Option<Arc<Heartbeat>>,
    ) -> io::Result<(Arc<Self>, Arc<PollFds>)> {
        let notifier = Arc::new(EventFd::new()?);
        let fds = Arc::new(PollFds::new(&notifier)?);
        let mut directory = DIRECTORY.write();
        if directory.len() == MAX_LOOPS {
            return Err(io::Error::other(format!("the process already has {MAX_LOOPS} loops")));
        }
        let entry = directory.vacant_entry();
        let remote = Self {
            id: LoopId(entry.key() as u16),
            index,
            origin: Origin::here(),
            mailbox: Mailbox::new(notifier),
            fds: Arc::downgrade(&fds),
            stats: LoopStats::for_loop(heartbeat.as_ref().and_then(|it| it.role.loop_number())),
            heartbeat,
            running: AtomicBool::new(index > 0),
            merge_at: AtomicUsize::new(MERGE_WAKES_FROM),
        };
        Ok((entry.insert(Arc::new(remote)).clone(), fds))
    }

    pub fn find(id: LoopId) -> Option<Arc<Self>> {
        DIRECTORY.read().get(id.0.into()).cloned()
    }

    /// Sends `mail`. A task that cannot be delivered ends at once, with the reason.
    #[inline]
    pub fn send(&self, mail: Mail) {
        let (is_task, mut reason) = (matches!(mail, Mail::Spawn(..)), "its loop has shut down");
        let admit = |queue: &mut VecDeque<Mail>| {
            self.merge_wakes(queue);
            reason = "4,194,304 messages already wait for its loop";
            !is_task || queue.len() < MAX_MAIL
        };
        match self.mailbox.send(mail, admit) {
            Ok(Some(notifier)) => notifier.notify(),
            Err(Mail::Spawn(task, _)) => task.into_runner().refuse(reason),
            Ok(None) | Err(_) => {}
        }
    }

    /// Removes duplicate wake-ups, which would fill memory if a thread kept waking a hung loop's
    /// tasks.
    #[inline]
    fn merge_wakes(&self, queue: &mut VecDeque<Mail>) {
        if queue.len() >= self.merge_at.load(Ordering::Relaxed) {
            let mut seen = HashSet::new();
            queue
                .retain(|mail| if let Mail::Wake(task) = mail { seen.insert(*task) } else { true });
            self.merge_at.store(MERGE_WAKES_FROM.max(queue.len() * 2), Ordering::Relaxed);
        }
    }

    /// Refuses further mail and gives up the id. Returns the mail that was waiting.
    pub fn close(&self) -> VecDeque<Mail> {
        let (mail, was_open) = self.mailbox.close();
        if was_open.is_some() {
            let _released_outside_the_lock = DIRECTORY.write().remove(self.id.0.into());
        }
        mail
    }

    /// Takes `fd` out of the loop's epoll set. A child of `fork` shares that set, and leaves it alone.
    pub fn deregister(&self, fd: BorrowedFd<'_>) {
        if let Some(fds) = self.fds.upgrade().filter(|_| self.origin.is_here()) {
            // It fails only for a descriptor that is not in the set.
            let _ = fds.epoll.remove(fd);
        }
    }

    /// Whether new work would start promptly.
    pub fn is_free(&self) -> bool {
        self.running.load(Ordering::Relaxed)
            && !self.heartbeat.as_ref().is_some_and(|heartbeat| heartbeat.is_overrunning())
    }
}

/// Picks the generation that a new loop's slots start from. It varies, so that a waker left over
/// from an earlier loop with the same id seldom matches a task.
pub fn first_generation() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    NEXT.fetch_add(0x9e37, Ordering::Relaxed)
}

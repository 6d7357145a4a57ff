//! Graceful shutdown: stop accepting, tell the connections, wait for them, and have a deadline.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use slab::Slab;

use crate::heartbeat::poll_in_own_frame;
use crate::runtime::time::{Deadline, Sleep, sleep_until, timeout};
use crate::sys::sync::{AtomicU64, Mutex, Ordering};

/// The value of the deadline before the shutdown begins.
const NOT_BEGUN: u64 = u64::MAX;
/// How long to wait, after the deadline, for guards to be dropped. Only work on a hung loop takes
/// longer.
const HUNG_GUARD_TIMEOUT: Duration = Duration::from_secs(1);

/// One graceful shutdown, shared by any number of servers. It is cheap to clone, and can be begun
/// from any thread.
///
/// ```
/// use std::time::Duration;
/// use loopwatch::net::{Shutdown, TcpListener};
///
/// let shutdown = Shutdown::new();
/// let server = TcpListener::bind("127.0.0.1:0")?.serve_until(&shutdown, |stream, _| async move {
///     let _ = stream.write_all(b"hello\n").await;
/// });
/// std::thread::spawn(move || shutdown.begin(Duration::from_secs(30)));
/// loopwatch::Runtime::new()?.block_on(server)?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Shutdown(Arc<ShutdownState>);

/// How far a [`Shutdown`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// It has not begun.
    Running,
    /// It has begun: finish the work in hand, take no more, and close.
    Draining,
    /// The deadline has passed: close now.
    Expired,
}

/// Work that a [`Shutdown`] waits for, until this is dropped.
pub struct ShutdownGuard(Subscription);

struct ShutdownState {
    /// This changes only under the lock. A subscriber registers its waker under the lock and reads
    /// this afterwards, so it misses no change. `tests/loom/shutdown.rs` models that.
    deadline: AtomicU64,
    subscribers: Mutex<Subscribers>,
}

#[derive(Default)]
struct Subscribers {
    /// The subscribers' wakers, indexed by `Role`.
    wakers: [Slab<Option<Waker>>; 2],
    /// Guards that were dropped because the deadline had passed.
    cut_off: usize,
    /// Whether `HUNG_GUARD_TIMEOUT` has run out once. Later callers do not wait for it again.
    has_given_up: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum WaiterRole {
    /// The shutdown waits for it.
    Guard,
    /// It only waits for the shutdown.
    Observer,
}

struct Subscription {
    state: Arc<ShutdownState>,
    role: WaiterRole,
    expired: bool,
    slot: u32,
    /// A copy of the waker in the slot, so that polling again takes no lock.
    waker: Option<Waker>,
    timer: Option<Box<Sleep>>,
}

impl Default for ShutdownState {
    fn default() -> Self {
        Self { deadline: AtomicU64::new(NOT_BEGUN), subscribers: Mutex::default() }
    }
}

impl Shutdown {
    /// A shutdown that has not begun.
    pub fn new() -> Self {
        Self::default()
    }

    /// Closes the listeners, and gives connections `grace` to finish. A later call can bring the
    /// deadline forward, and never puts it off.
    pub fn begin(&self, grace: Duration) {
        let deadline = Deadline::now().after(grace).0.min(NOT_BEGUN - 1);
        let subscribers = self.0.subscribers.lock();
        self.0.deadline.fetch_min(deadline, Ordering::Relaxed);
        let wakers: Vec<_> = subscribers.wakers.iter().flat_map(cloned_wakers).collect();
        drop(subscribers);
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Whether [`Self::begin`] has been called.
    pub fn has_begun(&self) -> bool {
        self.0.deadline.load(Ordering::Relaxed) != NOT_BEGUN
    }

    /// Waits until the shutdown begins.
    pub async fn begun(&self) {
        let mut subscription = Subscription::new(self, WaiterRole::Observer);
        poll_fn(|cx| subscription.deadline(cx).map_or(Poll::Pending, |_| Poll::Ready(()))).await;
    }

    /// Waits until the shutdown has begun and every guard is gone, and returns how many were cut
    /// off by the deadline. Guards on a hung loop are given up on a second after the deadline.
    pub async fn finished(&self) -> usize {
        let mut subscription = Subscription::new(self, WaiterRole::Observer);
        let drained = || self.0.subscribers.lock().wakers[WaiterRole::Guard as usize].is_empty();
        let ready_if = |done| if done { Poll::Ready(()) } else { Poll::Pending };
        poll_fn(|cx| match subscription.phase(cx) {
            Phase::Running => Poll::Pending,
            Phase::Draining => ready_if(drained()),
            Phase::Expired => Poll::Ready(()),
        })
        .await;
        let noticed = poll_fn(|cx| {
            subscription.deadline(cx);
            let has_given_up = self.0.subscribers.lock().has_given_up;
            ready_if(has_given_up || drained())
        });
        let _ = timeout(HUNG_GUARD_TIMEOUT, noticed).await;
        let mut subscribers = self.0.subscribers.lock();
        let left = subscribers.wakers[WaiterRole::Guard as usize].len();
        subscribers.has_given_up |= left > 0;
        subscribers.cut_off + left
    }

    /// Makes the shutdown wait for the guard's holder. Servers take one for each connection.
    pub fn guard(&self) -> ShutdownGuard {
        ShutdownGuard(Subscription::new(self, WaiterRole::Guard))
    }
}

impl ShutdownGuard {
    /// The phase now. The task is woken when it changes. Before the shutdown, polling again from the
    /// same task costs one load.
    #[inline]
    pub fn poll_phase(&mut self, cx: &mut Context<'_>) -> Phase {
        self.0.phase(cx)
    }

    /// Runs `work` under this guard. None means that the deadline came first.
    pub fn until_deadline<F: Future>(self, work: F) -> impl Future<Output = Option<F::Output>> {
        UntilDeadline { work, guard: self }
    }
}

pin_project_lite::pin_project! {
    /// This is not an async block, because that would be twice the size of `work`.
    struct UntilDeadline<F> {
        #[pin]
        work: F,
        guard: ShutdownGuard,
    }
}

impl<F: Future> Future for UntilDeadline<F> {
    type Output = Option<F::Output>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match poll_in_own_frame(this.work, cx) {
            Poll::Pending if this.guard.poll_phase(cx) == Phase::Expired => Poll::Ready(None),
            other => other.map(Some),
        }
    }
}

impl Subscription {
    fn new(shutdown: &Shutdown, role: WaiterRole) -> Self {
        let slot = shutdown.0.subscribers.lock().wakers[role as usize].insert(None) as u32;
        Self { state: shutdown.0.clone(), role, expired: false, slot, waker: None, timer: None }
    }

    /// The deadline, once there is one. The task is woken when it changes.
    #[inline]
    fn deadline(&mut self, cx: &Context<'_>) -> Option<Deadline> {
        if !self.waker.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
            self.register_waker(cx.waker());
        }
        let deadline = self.state.deadline.load(Ordering::Relaxed);
        (deadline != NOT_BEGUN).then_some(Deadline(deadline))
    }

    #[cold]
    fn register_waker(&mut self, waker: &Waker) {
        self.waker = Some(waker.clone());
        let (waker, role, slot) = (waker.clone(), self.role as usize, self.slot as usize);
        let _dropped_outside_the_lock =
            self.state.subscribers.lock().wakers[role][slot].replace(waker);
    }

    #[inline]
    fn phase(&mut self, cx: &mut Context<'_>) -> Phase {
        self.deadline(cx).map_or(Phase::Running, |deadline| self.phase_after_begin(deadline, cx))
    }

    #[cold]
    fn phase_after_begin(&mut self, deadline: Deadline, cx: &mut Context<'_>) -> Phase {
        let deadline = deadline.instant();
        let timer = self.timer.get_or_insert_with(|| Box::new(sleep_until(deadline)));
        if timer.deadline() != deadline {
            timer.reset(deadline);
        }
        self.expired = self.expired || Pin::new(&mut **timer).poll(cx).is_ready();
        if self.expired { Phase::Expired } else { Phase::Draining }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut subscribers = self.state.subscribers.lock();
        let _dropped_outside_the_lock =
            subscribers.wakers[self.role as usize].remove(self.slot as usize);
        let mut waiting = Vec::new();
        if self.role == WaiterRole::Guard
            && self.state.deadline.load(Ordering::Relaxed) != NOT_BEGUN
        {
            subscribers.cut_off += usize::from(self.expired);
            if subscribers.wakers[WaiterRole::Guard as usize].is_empty() {
                waiting.extend(cloned_wakers(&subscribers.wakers[WaiterRole::Observer as usize]));
            }
        }
        drop(subscribers);
        waiting.into_iter().for_each(Waker::wake);
    }
}

fn cloned_wakers(wakers: &Slab<Option<Waker>>) -> impl Iterator<Item = Waker> {
    wakers.iter().filter_map(|(_, waker)| waker.clone())
}

impl fmt::Debug for Shutdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shutdown").field("has_begun", &self.has_begun()).finish()
    }
}

impl fmt::Debug for ShutdownGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShutdownGuard").finish_non_exhaustive()
    }
}

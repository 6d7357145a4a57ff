//! The thread that does what must not wait while the watchdog is held up.
//!
//! Taking a stack needs the allocator and the address space's lock, either of which a handler may
//! hold. This thread needs neither. It goes on timing the turns of foreign workers, which do not time
//! themselves, and tells a listener of a hang that the analyst has not. It sleeps while all is well.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::hang::HangTimer;
use crate::heartbeat::timer::overdue_after;
use crate::sys::clock::Ticks;
use crate::sys::epoll::TimerFd;
use crate::watch::detector::Detector;
use crate::watch::listener::Listener;
use crate::watch::state::WatchState;

/// How often threads are checked for a hang, if a listener has a limit.
const HANG_TICK: Duration = Duration::from_millis(500);
/// The watchdog counts as held up once it is this late, or has been in a round for this long.
const HELD_UP: Duration = Duration::from_millis(1);

pub struct Standby {
    watch: Arc<WatchState>,
    /// Nothing allocates or frees while this is locked.
    threads: Mutex<Vec<StandbyThread>>,
    timer: TimerFd,
    /// While this is set, the timer has fired for another reason and the watchdog leaves it alone.
    is_called: AtomicBool,
}

struct StandbyThread {
    detector: Arc<dyn Detector>,
    /// The listener that has a hang limit.
    listener: Option<Weak<dyn Listener>>,
    hang: HangTimer,
}

impl Standby {
    pub fn new(watch: Arc<WatchState>) -> io::Result<Self> {
        Ok(Self {
            watch,
            threads: Mutex::default(),
            timer: TimerFd::new()?,
            is_called: false.into(),
        })
    }

    /// Takes on a loop, if there is anything to do for it. Only the watchdog calls this.
    pub(super) fn add(&self, detector: &Arc<dyn Detector>) {
        let Some(number) = detector.identity().role.loop_number() else { return };
        let policy = self.watch.policy_for(&detector.identity().watch_group, Some(number));
        let mut listeners = policy.iter().flat_map(|policy| &policy.listeners);
        let listener = listeners.find(|it| it.hang_limit().is_some()).map(Arc::downgrade);
        let has_limit = listener.is_some();
        if !has_limit && detector.scheduler().is_none() {
            return;
        }
        let (count, room) = Some(self.threads.lock()).map(|it| (it.len(), it.capacity())).unzip();
        if let Some(count) = count.filter(|_| count == room) {
            let mut larger = Vec::with_capacity(2 * count + 8);
            let mut threads = self.threads.lock();
            larger.append(&mut threads);
            std::mem::swap(&mut larger, &mut threads);
        }
        let hang = HangTimer::default();
        self.threads.lock().push(StandbyThread { detector: detector.clone(), listener, hang });
        if has_limit {
            self.call();
        }
    }

    pub(super) fn remove(&self, detector: &Arc<dyn Detector>) {
        let mut threads = self.threads.lock();
        let index = threads.iter().position(|it| Arc::ptr_eq(&it.detector, detector));
        let _dropped_outside_the_lock = (index.map(|it| threads.swap_remove(it)), drop(threads));
    }

    /// Sets how long the watchdog has until this thread takes over. None means for ever.
    pub(super) fn take_over_after(&self, delay: Option<Ticks>) {
        match delay {
            _ if self.is_called.load(Ordering::Acquire) => {}
            Some(delay) => self.timer.fire_after(delay.duration()),
            None => self.timer.disarm(),
        }
    }

    /// Wakes the thread, to look at its list again or to stop. While there is a watchdog, only that
    /// calls this.
    pub fn call(&self) {
        self.is_called.store(true, Ordering::Release);
        self.timer.fire_after(Duration::ZERO);
    }

    /// Runs until it is called after the watch has been told to stop.
    pub fn run(&self) {
        while !self.watch.is_stopping.load(Ordering::Acquire) {
            self.timer.wait(self.round());
            self.is_called.store(false, Ordering::Release);
        }
    }

    /// Returns how long it may sleep.
    pub fn round(&self) -> Duration {
        let (is_held_up, mut sleep) = (self.watch.watchdog_age() > HELD_UP, Duration::MAX);
        for StandbyThread { detector, listener, hang } in self.threads.lock().iter_mut() {
            if is_held_up && detector.scheduler().is_some() {
                detector.stand_in();
                let threshold = detector.identity().watch_group.threshold();
                sleep = sleep.min(overdue_after(threshold).duration());
            }
            if let Some(listener) = listener.as_ref().and_then(Weak::upgrade) {
                hang.check(&**detector, &*listener, HANG_TICK, self.watch.watchdog_age());
                sleep = sleep.min(HANG_TICK);
            }
        }
        sleep
    }
}

//! Gathers the evidence of who holds a lock that a watched thread waits for.
//!
//! The watchdog only opens an [`Inquiry`]. The thread that runs the [`Searcher`] does the rest:
//! [`lock`] finds the lock, [`search`] picks suspects from the [`census`] of threads, and each
//! [`suspect`] is followed until the lock is released. The diagnosis weighs what they saw.

mod census;
mod lock;
mod mention;
mod search;
mod suspect;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use lock::{Lock, LockKind};
pub use mention::Mention;
pub use search::Hold;
pub use suspect::{Motion, Place, Suspect};

use super::BlockedSample;
use crate::sys::clock::{Stamp, Ticks};
use crate::sys::procfs::Blocked;
use crate::sys::thread::Tid;
use crate::target::unwind::{RawStack, Unwinder};
use crate::target::{Target, Thread};
use crate::watch::detector::Detectors;
use search::{Progress, Search};
use suspect::Tools;

/// How many locks are followed at once.
const MAX_SEARCHES: usize = 16;
/// How many of the holds that one stall waited through are kept. They are the longest.
const MAX_HOLDS: usize = 8;
/// The bounds on the time between two steps of a search, which grows with the hold.
const STEP_GAP: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(100)];
/// Searches may take one part in this many of a core, and save up that share of [`SAVINGS`].
const CPU_SHARE: u64 = 10;
const SAVINGS: Duration = Duration::from_secs(2);
/// A stall of this age may borrow as much again, so that a storm of short waits hides no long one.
const LONG_WAIT: Duration = Duration::from_millis(100);

/// The holds that one dispatch has waited through.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// The hold that is going on, if it has been reported.
    pub current: Option<AwaitedHold>,
    /// The longest of those that have ended, in order.
    pub past: Vec<AwaitedHold>,
    /// The seconds of all that have ended, kept or not.
    pub seconds: f64,
}

/// A hold, with where and for how long one dispatch was seen waiting for it.
#[derive(Clone, Debug)]
pub struct AwaitedHold {
    pub hold: Arc<Hold>,
    pub stack: Arc<RawStack>,
    pub seconds: f64,
}

/// The question of who keeps one dispatch waiting.
pub struct Inquiry {
    pub waiter: Arc<dyn Thread>,
    /// When the dispatch began.
    pub start: Stamp,
    evidence: Mutex<Evidence>,
    /// Whether a ticket is out. This takes no lock, since the watchdog drops those that it cannot send.
    is_open: AtomicBool,
}

impl Inquiry {
    pub fn new(waiter: Arc<dyn Thread>, start: Stamp) -> Arc<Self> {
        Arc::new(Self { waiter, start, evidence: Mutex::default(), is_open: false.into() })
    }

    /// A ticket for the wait that was sampled, unless one is out. This never waits.
    pub fn ticket(self: &Arc<Self>, wait: &BlockedSample) -> Option<Ticket> {
        (!self.is_open.swap(true, AcqRel)).then_some(())?;
        let (position, stack) = (wait.position, wait.stack.clone().into());
        Some(Ticket { inquiry: self.clone(), since: Stamp::now(), position, stack })
    }

    /// The evidence once no search is adding to it, or as it stands after `timeout`.
    pub fn evidence(&self, timeout: Duration) -> Evidence {
        let deadline = Instant::now() + timeout;
        while self.is_open.load(Acquire) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.evidence.lock().clone()
    }
}

/// Asks the searcher to follow an inquiry's present wait. Dropping it says that this is done.
pub struct Ticket {
    inquiry: Arc<Inquiry>,
    since: Stamp,
    position: Blocked,
    stack: Arc<RawStack>,
}

impl Ticket {
    fn add(&self, hold: &Arc<Hold>) {
        let evidence = &mut *self.inquiry.evidence.lock();
        let seconds = (Stamp::now() - self.since).seconds();
        let awaited = AwaitedHold { hold: hold.clone(), stack: self.stack.clone(), seconds };
        evidence.current = (!hold.is_over).then(|| awaited.clone());
        if hold.is_over {
            evidence.seconds += seconds;
            evidence.past.push(awaited);
            evidence.past.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
            evidence.past.truncate(MAX_HOLDS);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.inquiry.is_open.store(false, Release);
    }
}

/// The CPU time that searches may use. It holds the moment by which their share will have paid for
/// all that they have used.
#[derive(Default)]
pub struct Budget(AtomicU64);

impl Budget {
    /// Whether a search may begin at `now`, for a dispatch that began at `start`.
    pub fn allows(&self, start: Stamp, now: Stamp) -> bool {
        let credit = if now - start < LONG_WAIT.into() { SAVINGS } else { SAVINGS * 2 };
        Stamp(self.0.load(Relaxed)) - now < credit.into()
    }

    fn spend(&self, cpu: Ticks, now: Stamp) {
        self.0.store(self.0.load(Relaxed).max(now.0) + cpu.0 * CPU_SHARE, Relaxed);
    }
}

/// A search, the tickets that wait for it, and when its next step is due.
struct OpenSearch {
    search: Search,
    tickets: Vec<Ticket>,
    due: Stamp,
}

pub struct Searcher<'a> {
    tools: Tools,
    detectors: &'a Detectors,
    budget: &'a Budget,
    open: Vec<OpenSearch>,
}

impl<'a> Searcher<'a> {
    pub fn new(target: Arc<dyn Target>, detectors: &'a Detectors, budget: &'a Budget) -> Self {
        let (unwinder, (census, profilers)) = (Unwinder::new(target.clone()), Default::default());
        let tools = Tools { target, unwinder, census, profilers };
        Self { tools, detectors, budget, open: Vec::new() }
    }

    /// Runs until the sender has gone. A message with no ticket says that a stall has ended.
    pub fn run(mut self, tickets: &Receiver<Option<Ticket>>) {
        let mut paid = own_cpu_time();
        loop {
            let first = match self.open.iter().map(|it| it.due).min() {
                Some(due) => tickets.recv_timeout((due - Stamp::now()).duration()),
                None => tickets.recv().map_err(RecvTimeoutError::from),
            };
            if matches!(first, Err(RecvTimeoutError::Disconnected)) {
                return;
            }
            // A panic here must lose the open searches at most.
            let round =
                AssertUnwindSafe(|| self.round(first.into_iter().chain(tickets.try_iter())));
            if catch_unwind(round).is_err() {
                self.open.clear();
            }
            let used = own_cpu_time();
            self.budget.spend(used.saturating_sub(paid).into(), Stamp::now());
            paid = used;
        }
    }

    fn round(&mut self, messages: impl Iterator<Item = Option<Ticket>>) {
        let (mut has_any_ended, mut tickets) = (false, Vec::new());
        for message in messages {
            has_any_ended |= message.is_none();
            tickets.extend(message);
        }
        // A new waiter must not join a hold that is already over.
        self.step(has_any_ended || !tickets.is_empty());
        for ticket in tickets {
            self.take(ticket);
        }
        self.step(false);
    }

    fn take(&mut self, ticket: Ticket) -> Option<()> {
        let waiter = ticket.inquiry.waiter.clone();
        let (cpu, position) = (waiter.cpu_time().ok()?, waiter.blocked().ok()??);
        // By now the thread may be in another wait, such as that of an idle worker.
        let lock =
            Lock::of(&*self.tools.target, &position).filter(|_| position == ticket.position)?;
        match self.open.iter().position(|it| it.search.lock.address == lock.address) {
            Some(index) => {
                self.open[index].search.join(waiter, cpu, lock);
                self.open[index].tickets.push(ticket);
            }
            None if self.open.len() < MAX_SEARCHES => {
                let search = Search::new(lock, waiter, position);
                self.open.push(OpenSearch { due: search.began, search, tickets: vec![ticket] });
            }
            None => {}
        }
        Some(())
    }

    /// Steps each search that is due. With `checks_all`, it also ends those whose lock is released.
    fn step(&mut self, checks_all: bool) {
        let [least, most] = STEP_GAP.map(Ticks::from);
        let searches = self.open.len() as u64;
        self.open.retain_mut(|OpenSearch { search, tickets, due }| {
            if Stamp::now() < *due && (!checks_all || search.is_held()) {
                return true;
            }
            let (is_first, before) = (*due == search.began, own_cpu_time());
            let progress = search.step(&mut self.tools, self.detectors);
            let is_over = matches!(progress, Progress::Released);
            if !matches!(progress, Progress::Nothing) {
                let hold = search.report(&self.tools, is_over).map(Arc::new);
                hold.inspect(|hold| tickets.iter().for_each(|ticket| ticket.add(hold)));
            }
            // Steps that cost much come further apart, which keeps long searches within the budget.
            let (now, cost) = (Stamp::now(), Ticks::from(own_cpu_time().saturating_sub(before)));
            let paid_for = if is_first { 0 } else { cost.0 * CPU_SHARE * searches };
            *due = now + Ticks(((now - search.began).0 / 64).max(paid_for)).clamp(least, most);
            if is_over {
                // The analyst need not wait while the breakpoints are closed.
                tickets.clear();
            }
            !is_over
        });
    }
}

fn own_cpu_time() -> Duration {
    Tid::current().cpu_time().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storm_of_short_waits_gets_its_share_of_a_core_and_leaves_room_for_a_long_one() {
        let (budget, millisecond) = (Budget::default(), Ticks::from(Duration::from_millis(1)));
        let (mut now, mut searches) = (Stamp(0) + SAVINGS.into(), 0);
        for _ in 0..60_000 {
            if budget.allows(now, now) {
                budget.spend(millisecond, now);
                searches += 1;
            }
            now = now + millisecond;
        }
        assert!((6_000..6_300).contains(&searches), "{searches}");
        budget.spend(millisecond, now);
        assert!(!budget.allows(now, now) && budget.allows(now, now + LONG_WAIT.into()));
    }
}

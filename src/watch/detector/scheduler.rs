//! The detector of a worker of another scheduler, such as tokio.
//!
//! The worker's heartbeat is exact only inside named futures. The rest of its time is one unnamed
//! dispatch, which the scheduler's counters cut into turns. So this detector reports each turn as
//! a dispatch, from the poll that first saw its count. It also keeps the lag of every dispatch
//! longer than the threshold, which the worker leaves out of its own totals.

use std::time::Duration;

use parking_lot::Mutex;

use super::heartbeat::HeartbeatDetector;
use super::{Binding, Detector, Finished, Identity, State};
use crate::heartbeat::lag::LagTotals;
use crate::heartbeat::scheduler::{Change, ForeignWorker, Progress, Scheduler};
use crate::heartbeat::{Activity, Beat, StallInterval, StallKind};
use crate::sys::clock::{Stamp, Ticks};

/// The least time between two searches for threads that have taken a worker over.
const DISCOVERY_GAP: Duration = Duration::from_millis(100);

pub struct SchedulerDetector {
    published: HeartbeatDetector,
    /// Only the watchdog changes this. A reader holds the lock just long enough to copy it.
    known: Mutex<Known>,
}

/// What the watchdog's polls have shown.
#[derive(Clone, Copy, Default)]
struct Known {
    /// The published dispatch that the last poll fell in.
    dispatch: Dispatch,
    /// The scheduler's count in the newest turn that the thread's checkpoints had not seen, and
    /// when a poll first saw it.
    turn: Option<(u64, Stamp)>,
    /// The start of a dispatch or turn in which the thread was not working for the scheduler.
    dismissed: Option<Stamp>,
    /// The lag of the long dispatches that have ended.
    lag: LagTotals,
    /// The start of the last backlog that was ended here, and not by the thread.
    ended_backlog: Option<Stamp>,
    next_discovery: Stamp,
}

#[derive(Clone, Copy, Default)]
struct Dispatch {
    since: Stamp,
    last_poll: Stamp,
    /// The scheduler's count at the first poll that fell wholly inside it.
    first_count: Option<u64>,
    lag: LagTotals,
}

/// The heartbeat and the scheduler's counters at one moment.
struct Snapshot {
    published: State,
    progress: Progress,
    since_checkpoint: Change,
    now: Stamp,
    threshold: Ticks,
}

impl SchedulerDetector {
    pub fn new(published: HeartbeatDetector) -> Self {
        Self { published, known: Mutex::default() }
    }

    fn worker(&self) -> &ForeignWorker {
        self.published.heartbeat.foreign().expect("this detector is made for a foreign worker")
    }

    fn snapshot(&self) -> Snapshot {
        // Another thread retires a worker, which may be in the middle of anything.
        let is_retired = self.published.heartbeat.is_retired();
        let (mut published, worker) =
            (State { is_retired, ..self.published.state() }, self.worker());
        if is_retired {
            published.beat.activity = Activity::IDLE;
        }
        let progress = worker.scheduler.progress();
        let since_checkpoint = worker.change_until(progress);
        let threshold = self.identity().watch_group.threshold();
        Snapshot { published, progress, since_checkpoint, now: Stamp::now(), threshold }
    }

    /// Adds the dispatches that ended before the snapshot to the lag, and to `finished` if they
    /// were stalls.
    fn finish_dispatches(&self, known: &mut Known, snapshot: &Snapshot, finished: &mut Finished) {
        let (mut from_ring, followed) = (Finished::default(), known.dispatch);
        self.published.read_ring(&snapshot.published, &mut from_ring);
        let mut end = None;
        for stall in from_ring.stalls {
            let is_dispatch = matches!(stall.kind, StallKind::Dispatch { .. });
            if is_dispatch && stall.start == followed.since {
                end = Some(stall.end);
            } else if is_dispatch {
                known.lag = known.lag.plus(&busy_from(stall.start).at(stall.end));
            }
            if !is_dispatch || known.dismissed != Some(stall.start) {
                finished.stalls.push(stall);
            }
        }
        finished.lost += from_ring.lost;
        let beat = snapshot.published.beat;
        if beat.since == followed.since && !snapshot.published.is_retired {
            return;
        }
        if let Some(turns) = self.worker().last_many_turns().filter(|it| it.start == followed.since)
        {
            end = Some(turns.end);
            let start = known.turn.filter(|turn| turn.0 == turns.last_count).map(|turn| turn.1);
            let is_stall = |&start: &Stamp| {
                turns.end - start > snapshot.threshold && known.dismissed != Some(start)
            };
            let kind = StallKind::dispatch(Activity::UNNAMED);
            let last_turn = |start| StallInterval { start, end: turns.end, kind };
            finished.stalls.extend(start.filter(is_stall).map(last_turn));
        }
        let end = end.unwrap_or(followed.last_poll);
        if end - followed.since > snapshot.threshold {
            known.lag = known.lag.plus(&followed.lag.at(end));
        }
        known.dispatch = Dispatch { since: beat.since, ..Dispatch::default() };
    }
}

impl Detector for SchedulerDetector {
    fn identity(&self) -> &Identity {
        self.published.identity()
    }

    fn poll(&self, finished: &mut Finished) -> State {
        let (mut known, snapshot) = (*self.known.lock(), self.snapshot());
        let is_steady = self.published.heartbeat.beat() == snapshot.published.beat;
        self.finish_dispatches(&mut known, &snapshot, finished);
        if is_steady && known.follow(&snapshot) && snapshot.now >= known.next_discovery {
            known.next_discovery = snapshot.now + DISCOVERY_GAP.into();
            self.worker().scheduler.discover_workers();
        }
        let state = known.state(&snapshot);
        if let Some(backlog) = snapshot.published.backlog.filter(|_| state.backlog.is_none())
            && known.ended_backlog.replace(backlog.start) != Some(backlog.start)
        {
            finished.stalls.push(backlog);
        }
        if !state.is_retired {
            (known.dispatch.lag, known.dispatch.last_poll) =
                (known.dispatch_lag(&snapshot), snapshot.now);
        }
        *self.known.lock() = known;
        state
    }

    fn state(&self) -> State {
        let known = *self.known.lock();
        known.state(&self.snapshot())
    }

    fn lag(&self, now: Stamp) -> Option<LagTotals> {
        let (known, snapshot) = (*self.known.lock(), Snapshot { now, ..self.snapshot() });
        let (since, followed) = (snapshot.published.beat.since, known.dispatch);
        let short_dispatches = self.published.heartbeat.lag()?.at(since);
        let total = known.dispatch_lag(&snapshot).plus(&short_dispatches).plus(&known.lag);
        // The next poll adds a long dispatch that has just ended. Until then it must not vanish.
        let has_just_ended =
            followed.since != since && followed.last_poll - followed.since > snapshot.threshold;
        Some(if has_just_ended { total.plus(&followed.lag) } else { total })
    }

    fn wakes(&self) -> u64 {
        self.published.wakes()
    }

    fn binding(&self) -> Option<Binding> {
        self.published.binding()
    }

    fn scheduler(&self) -> Option<&dyn Scheduler> {
        Some(&*self.worker().scheduler)
    }

    fn dismiss(&self, start: Stamp) {
        // The request may be older than what the polls have found since.
        let mut known = self.known.lock();
        known.dismissed = known.dismissed.max(Some(start));
    }
}

impl Known {
    /// Takes in counters that were read during one published dispatch. Returns whether they have
    /// moved without the thread, in which case another thread may be doing the work.
    fn follow(&mut self, snapshot: &Snapshot) -> bool {
        let (beat, progress) = (snapshot.published.beat, snapshot.progress);
        match beat.activity {
            Activity::IDLE => false,
            Activity::UNNAMED => {
                let is_new = self.turn_start(snapshot).is_none();
                if is_new {
                    self.turn = Some((progress.count, snapshot.now));
                }
                is_new
            }
            // No worker parks, or ends a turn, in the middle of its own poll.
            _ => {
                let first_count = *self.dispatch.first_count.get_or_insert(progress.count);
                let is_handed_over = progress.is_parked() || progress.count != first_count;
                if is_handed_over {
                    self.dismissed = Some(beat.since);
                }
                is_handed_over
            }
        }
    }

    /// When the unnamed dispatch's current turn began, or None if neither the thread nor a poll has
    /// seen that turn yet.
    fn turn_start(&self, snapshot: &Snapshot) -> Option<Stamp> {
        let (count, (seen, seen_at)) = (snapshot.progress.count, self.turn.unzip());
        let is_known = seen == Some(count) || !snapshot.since_checkpoint.has_turned;
        is_known.then(|| snapshot.published.beat.since.max(seen_at.unwrap_or_default()))
    }

    /// The published beat, corrected for turns, parking and dismissal.
    fn beat(&self, snapshot: &Snapshot) -> Beat {
        let Beat { mut since, activity } = snapshot.published.beat;
        let is_unnamed = activity == Activity::UNNAMED;
        if is_unnamed {
            since = self.turn_start(snapshot).unwrap_or(snapshot.now);
        }
        let is_idle =
            (is_unnamed && snapshot.progress.is_parked()) || self.dismissed == Some(since);
        Beat { since, activity: if is_idle { Activity::IDLE } else { activity } }
    }

    fn state(&self, snapshot: &Snapshot) -> State {
        let (published, beat) = (snapshot.published, self.beat(snapshot));
        // In each of these cases the thread would end its backlog at its next checkpoint.
        let is_over = published.is_retired
            || beat.activity != published.beat.activity
            || (beat != published.beat && snapshot.now - published.beat.since > snapshot.threshold);
        let backlog = published.backlog.filter(|_| !is_over);
        State { beat, backlog, needs_polling: !published.beat.is_idle(), ..published }
    }

    /// The lag of the published dispatch so far. The thread is taken to have gone on since the last
    /// poll as that poll found it.
    fn dispatch_lag(&self, snapshot: &Snapshot) -> LagTotals {
        let (since, beat) = (snapshot.published.beat.since, self.beat(snapshot));
        let has_parked = beat.activity == Activity::UNNAMED && snapshot.since_checkpoint.has_parked;
        let is_followed = self.dispatch.since == since && self.dispatch.last_poll >= since;
        let mut lag = match is_followed {
            true => self.dispatch.lag,
            false if beat.is_idle() || has_parked => LagTotals::default(),
            false => busy_from(since),
        };
        lag.advance(snapshot.now, (!beat.is_idle()).then_some(beat.since));
        lag
    }
}

/// The totals of a thread that has been in one dispatch since `start`.
fn busy_from(start: Stamp) -> LagTotals {
    let mut lag = LagTotals::default();
    lag.advance(start, Some(start));
    lag
}

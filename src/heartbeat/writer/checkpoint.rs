//! The bookkeeping that a thread does between two dispatches: its stalls, its backlog and its clocks.

use super::super::backlog::Backlog;
use super::super::lag::LagTotals;
use super::super::reading::OwnReading;
use super::super::scheduler::ForeignWorker;
use super::super::{Activity, Role, StallInterval, StallKind};
use super::HeartbeatWriter;
use super::names::LongestName;
use crate::sys::clock::Stamp;

/// A foreign worker is asked to expose the end of its turn once the turn has lasted the threshold
/// divided by this. Shorter turns are not worth the cost.
const LONG_TURNS_PER_THRESHOLD: u64 = 8;
/// This many wake-ups between two readings show a burst of work before the next reading can.
const WAKES_OF_A_BURST: u64 = 4;

/// The bookkeeping, as of the last checkpoint.
pub struct Checkpoint {
    pub at: Stamp,
    pub lag: LagTotals,
    pub backlog: Backlog,
    pub reading: OwnReading,
    /// Whether the thread has lately been idle only for moments at a time.
    pub has_short_spells: bool,
}

impl Checkpoint {
    /// Whether a thread that goes idle will most likely be back before the watchdog's timer fires.
    /// Then it leaves the timer armed, which saves two system calls.
    #[inline]
    pub fn expects_work_soon(&self, wakes: u64) -> bool {
        self.has_short_spells || wakes - self.reading.wakes >= WAKES_OF_A_BURST
    }
}

impl HeartbeatWriter {
    #[cold]
    pub(super) fn take_checkpoint(&self, now: Stamp, next: Activity) {
        let now = self.do_bookkeeping(now);
        self.publish(now, next);
        self.tell_news();
        if let Some(timer) = &self.heartbeat.timer {
            timer.keep_ahead(now, self.heartbeat.watch_group.threshold());
        }
    }

    /// Ends the dispatch in progress, and returns when it ended. That is later than `now` if the
    /// thread reads its clocks, so that the dispatch and the reading end at the same moment.
    #[cold]
    pub(super) fn do_bookkeeping(&self, now: Stamp) -> Stamp {
        let last = &mut *self.checkpoint.borrow_mut();
        let (earlier, threshold) = (last.reading, self.heartbeat.watch_group.threshold());
        let reading = self.is_reading_due(last, now).then(|| self.read(last));
        let now = reading.map_or(now, |reading| reading.usage.at);
        self.next_checkpoint.set(now + self.checkpoint_every);
        let LongestName { activity, is_guess } =
            self.names.borrow().longest(self.since.get(), self.activity(), now);
        let start = match self.heartbeat.foreign() {
            Some(worker) => self.follow_turns(worker, last, now),
            None => self.since.get(),
        };
        let elapsed = now - std::mem::replace(&mut last.at, now);
        if now - start > threshold {
            self.finish_backlog(last.backlog.close(now));
            let own_time = reading.map(|reading| reading.own_time(&earlier, start));
            let kind = StallKind::Dispatch { activity, is_guess, own_time };
            self.finish(StallInterval { start, end: now, kind });
        } else if let Some(oldest) = last.lag.oldest().filter(|_| !activity.is_expected()) {
            // Charging the whole interval to the dispatch that ended it is fair on average.
            last.backlog.charge(activity.name(), elapsed);
            let was_open = last.backlog.is_open();
            if let Some(stall) = last.backlog.observe(now, oldest, threshold) {
                self.heartbeat.backlog.write(&stall.pack());
                self.has_news.set(self.has_news.get() || !was_open);
            }
        }
        if let Some(reading) = reading {
            // Between two polls of a foreign worker, only the watchdog can place a wait for a CPU.
            let has_waited = reading.usage.time_since(&earlier.usage)[1] > threshold.duration();
            self.has_news.set(self.has_news.get() || has_waited);
            self.publish_reading(reading, last);
        }
        now
    }

    /// Brings the lag and the backlog up to date with the turns that a foreign worker has made
    /// since the last checkpoint. Returns the start of the dispatch that is ending, or `now` if it
    /// held several turns or the worker is retired, so that it is not recorded as a stall.
    fn follow_turns(&self, worker: &ForeignWorker, last: &mut Checkpoint, now: Stamp) -> Stamp {
        let (since, threshold) = (self.since.get(), self.heartbeat.watch_group.threshold());
        let (change, is_retired) = (worker.note_progress(), self.heartbeat.is_retired());
        let has_many_turns = change.has_turned && self.activity() == Activity::UNNAMED;
        let start = if has_many_turns || is_retired { now } else { since };
        let oldest = last.lag.oldest();
        let mut restart_lag = |busy_until: Stamp, busy_from: Stamp, oldest: Option<Stamp>| {
            self.heartbeat.lag.write(last.lag.advance(busy_until, None));
            self.heartbeat.lag.write(last.lag.advance(busy_from, oldest.or(Some(busy_from))));
        };
        if now - since > threshold {
            // Work that waited before a long poll is still waiting after it.
            restart_lag(since, now, oldest.filter(|_| !change.has_turned && !is_retired));
            self.finish_backlog(last.backlog.close(now));
            if has_many_turns && !is_retired {
                worker.note_many_turns(since, now);
            }
        } else if change.has_parked || is_retired {
            restart_lag(last.at, start, None);
            self.finish_backlog(last.backlog.close(start));
        } else if change.has_turned {
            restart_lag(start, start, None);
            self.finish_backlog(last.backlog.end_turn());
        }
        let turn = last.lag.oldest().map_or(0, |began| (now - began).0).max((now - start).0);
        if turn > threshold.0 / LONG_TURNS_PER_THRESHOLD {
            worker.scheduler.expose_next_turn();
        }
        start
    }

    /// Counts the time for which work has waited for this thread to get a CPU. Returns the present.
    #[cold]
    pub(super) fn measure_wake_up(&self, last: &mut Checkpoint) -> Stamp {
        let (mut reading, threshold) = (self.read(last), self.heartbeat.watch_group.threshold());
        let end = reading.usage.at;
        if let Role::Loop(_) = self.heartbeat.role {
            let start = end - reading.wake_up_delay(&last.reading, end - self.since(), threshold);
            last.lag.advance(start, Some(start));
            reading.busy += end - start;
            if end - start > threshold {
                self.finish(StallInterval { start, end, kind: StallKind::SchedulingDelay });
            }
        }
        self.publish_reading(reading, last);
        end
    }

    #[inline]
    pub(super) fn is_reading_due(&self, last: &Checkpoint, now: Stamp) -> bool {
        let threshold = self.heartbeat.watch_group.threshold();
        last.reading.is_stale(now, now - last.at, threshold) || self.reads_at_each_checkpoint
    }

    pub(super) fn read(&self, last: &Checkpoint) -> OwnReading {
        let usage = (self.read_usage)(&last.reading.usage);
        OwnReading {
            usage,
            wakes: self.heartbeat.wakes(),
            busy: last.lag.at(usage.at).busy(),
            is_wake_up: self.activity() == Activity::IDLE,
        }
    }

    pub(super) fn publish_reading(&self, reading: OwnReading, last: &mut Checkpoint) {
        let earlier = std::mem::replace(&mut last.reading, reading);
        let threshold = self.heartbeat.watch_group.threshold();
        last.has_short_spells = reading.has_short_spells(&earlier, threshold);
        self.heartbeat.readings.push(&reading.pack());
    }
}

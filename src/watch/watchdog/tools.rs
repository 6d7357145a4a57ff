//! What the watchdog uses on every thread, and how it reports an episode.

use std::sync::mpsc::{SyncSender, TrySendError};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::episode::Episode;
use super::punctuality::Punctuality;
use crate::heartbeat::{Heartbeat, SpanKind};
use crate::sys::cgroup;
use crate::sys::clock::{Stamp, Ticks};
use crate::sys::thread::{self, Manner};
use crate::watch::analyst::Message;
use crate::watch::capture::dump;
use crate::watch::diagnosis::{self, Observation, OtherThreads};
use crate::watch::record::Cause;
use crate::watch::shared::{Flush, Shared};
use crate::watch::unwind::Unwinder;

/// A stall in progress is reported again each time that it grows by half, within these bounds.
const REPORT_GAP: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(200)];
/// The other threads' stacks are taken for a lock wait this long, at most once in `DUMP_GAP`.
const LONG_LOCK_WAIT: Duration = Duration::from_millis(100);
const DUMP_GAP: Duration = Duration::from_millis(500);
const THROTTLING_GAP: Duration = Duration::from_millis(500);

pub struct Tools {
    pub watch: Arc<Shared>,
    pub unwinder: Unwinder,
    pub punctuality: Punctuality,
    analyst: SyncSender<Message>,
    last_id: u64,
    last_dump: Option<(Stamp, OtherThreads)>,
    /// The last two readings of the cgroups' throttled time, the older first.
    throttled: [(Stamp, Duration); 2],
}

impl Tools {
    pub fn new(watch: Arc<Shared>, unwinder: Unwinder, analyst: SyncSender<Message>) -> Self {
        let throttled = [(Stamp::now(), cgroup::throttled_time()); 2];
        Self {
            watch,
            unwinder,
            punctuality: Punctuality::of_this_thread(),
            analyst,
            last_id: 0,
            last_dump: None,
            throttled,
        }
    }

    pub fn pass_on(&self, flush: Flush) {
        // If the queue is full, its waiter goes on early.
        let _ = self.analyst.try_send(Message::Flush(flush));
    }

    fn send(&self, observation: Observation, episode: &mut Episode) {
        match self.analyst.try_send(Message::Stall(Box::new(observation))) {
            Err(TrySendError::Full(Message::Stall(dropped))) if !dropped.stall.ongoing => {
                self.watch.sources.count_dropped(1);
                self.watch.unrecorded.lock().note(&dropped.stall, episode.was_sent);
                // The vetting that would have counted it will never hear of it.
                let is_uncounted =
                    dropped.doubt.is_some() && !episode.was_sent && dropped.stall.is_counted();
                if let Some(number) = dropped.stall.loop_number.filter(|_| is_uncounted) {
                    self.watch.counters.count(number, 1);
                }
            }
            sent => episode.was_sent |= sent.is_ok(),
        }
    }

    /// Keeps a recent reading of the throttled time, for the next stall to be measured from.
    pub fn follow_throttling(&mut self) {
        if Stamp::now() - self.throttled[1].0 > THROTTLING_GAP.into() {
            self.throttled = [self.throttled[1], (Stamp::now(), cgroup::throttled_time())];
        }
    }

    pub fn begin(&self, start: Stamp, kind: SpanKind) -> Episode {
        let [older, newer] = self.throttled;
        Episode::new(start, kind, if newer.0 <= start { newer.1 } else { older.1 })
    }

    /// Reports an episode that is still going on, if it has become a stall or grown enough since.
    pub fn report_progress(&mut self, episode: &mut Episode, heartbeat: &Heartbeat) {
        let gap = Ticks(episode.reported.0 / 2).clamp(REPORT_GAP[0].into(), REPORT_GAP[1].into());
        let due = if episode.id.is_some() {
            episode.reported + gap
        } else {
            heartbeat.watch_group.threshold()
        };
        if episode.duration() > due && !episode.awaits_proof(heartbeat.watch_group.threshold()) {
            self.report(episode, heartbeat, true);
        }
    }

    pub fn report_end(&mut self, episode: &mut Episode, heartbeat: &Heartbeat) {
        episode.samples.finish(episode.account.so_far());
        self.report(episode, heartbeat, false);
    }

    pub fn report_if_counted(&mut self, episode: &mut Episode, heartbeat: &Heartbeat) {
        // An unmarked thread cannot note a stall that ends with its scheduler's turn.
        let is_unnoted =
            episode.is_unnamed() && episode.duration() > heartbeat.watch_group.threshold();
        if episode.id.is_some() || is_unnoted {
            self.report_end(episode, heartbeat);
        }
    }

    /// Counts stalls that the thread's ring could not keep until the watchdog came.
    pub fn report_lost(&self, heartbeat: &Heartbeat, count: u64) {
        self.watch.sources.count_dropped(count);
        if let Some(number) = heartbeat.role.loop_number() {
            self.watch.counters.count(number, count);
            self.watch.unrecorded.lock().count += count;
        }
    }

    fn report(&mut self, episode: &mut Episode, heartbeat: &Heartbeat, ongoing: bool) {
        // An unmarked thread's stalls are counted once they have been vetted.
        let counts = !episode.is_expected() && heartbeat.unmarked().is_none();
        let counted_on = heartbeat.role.loop_number().filter(|_| counts);
        let id = *episode.id.get_or_insert_with(|| {
            counted_on.inspect(|&number| self.watch.counters.count(number, 1));
            self.last_id += 1;
            self.last_id
        });
        episode.reported = episode.duration();
        let mut observation = episode.observe(id, heartbeat, ongoing);
        let stall = &mut observation.stall;
        if counted_on.is_some() {
            self.watch.counters.credit_growth(stall, &mut episode.credited);
        }
        match stall.cause {
            Cause::Starved => {
                let throttled = cgroup::throttled_time().saturating_sub(episode.throttled_before);
                let is_quota = throttled.as_secs_f64() > stall.time.run_queue / 2.0;
                stall.resource = is_quota.then(|| diagnosis::QUOTA.to_owned());
            }
            Cause::Lock
                if ongoing
                    && episode.other_threads.is_none()
                    && episode.duration() >= LONG_LOCK_WAIT.into() =>
            {
                episode.other_threads = self.other_threads(episode.start);
                observation.other_threads = episode.other_threads.clone();
            }
            _ => {}
        }
        self.send(observation, episode);
    }

    /// A dump taken since `start`. It takes a while, so it has a thread of its own.
    fn other_threads(&mut self, start: Stamp) -> Option<OtherThreads> {
        let now = Stamp::now();
        if self
            .last_dump
            .as_ref()
            .is_none_or(|(at, last)| now - *at > DUMP_GAP.into() && last.get().is_some())
        {
            let (watch, result) = (self.watch.clone(), Arc::new(OnceLock::new()));
            let filled = result.clone();
            thread::spawn("dump", Manner::Background, move || {
                filled.set(dump::dump(&watch.sources, false)).is_ok()
            })
            .ok()?;
            self.last_dump = Some((now, result));
        }
        self.last_dump.as_ref().filter(|(at, _)| *at > start).map(|(_, dump)| dump.clone())
    }
}

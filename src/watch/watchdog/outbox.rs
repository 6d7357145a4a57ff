//! Sends updates to the analyst without ever waiting for it, and sums up those that find no room.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, TrySendError};
use std::time::{Duration, SystemTime};

use super::inquiries::Inquiries;
use crate::heartbeat::WatchGroup;
use crate::record::Cause;
use crate::sys::clock::Stamp;
use crate::sys::thread::{self, Priority};
use crate::watch::analyst::{Circumstances, Message, PendingDump};
use crate::watch::detector::Detector;
use crate::watch::diagnosis::cause_of;
use crate::watch::episode::Update;
use crate::watch::listener::Flush;
use crate::watch::sampler::dump::dump;
use crate::watch::state::WatchState;
use crate::watch::store::Lost;

/// The other threads' stacks are taken for a lock wait of this many seconds.
const LONG_LOCK_WAIT: f64 = 0.1;
/// The least time between two such dumps, and between two readings of the throttled time.
const DUMP_GAP: Duration = Duration::from_millis(500);
const THROTTLING_GAP: Duration = Duration::from_millis(500);
/// How soon a full queue is tried again.
const RETRY_GAP: Duration = Duration::from_millis(10);

/// The address of a thread's group, and its loop number. A pool's threads share one key.
type LostKey = (usize, Option<usize>);

pub struct Outbox {
    watch: Arc<WatchState>,
    analyst: SyncSender<Message>,
    pub inquiries: Inquiries,
    /// The stalls that are going on, by id, each with whether the analyst has been sent any of it.
    ongoing: HashMap<u64, (Circumstances, bool)>,
    /// What is still to be sent of lost stalls.
    lost: BTreeMap<LostKey, (Box<Lost>, Arc<WatchGroup>)>,
    last_dump: Option<(Stamp, PendingDump)>,
    /// The last two readings of the target's throttled time. The older comes first.
    throttled: [(Stamp, Duration); 2],
}

impl Outbox {
    pub fn new(watch: Arc<WatchState>, analyst: SyncSender<Message>) -> Self {
        let throttled = [(Stamp::now(), watch.target.throttled_time()); 2];
        let (ongoing, lost, last_dump) = Default::default();
        Self {
            inquiries: Inquiries::new(watch.clone()),
            watch,
            analyst,
            ongoing,
            lost,
            last_dump,
            throttled,
        }
    }

    pub fn send(&mut self, detector: &Arc<dyn Detector>, update: Update) {
        let (id, is_ongoing) = (update.id, update.is_ongoing);
        let (mut circumstances, was_sent) = self
            .ongoing
            .remove(&id)
            .unwrap_or_else(|| (self.circumstances(detector, &update), false));
        let waits_for_lock = is_ongoing && update.waiting_on == Some(Cause::Lock);
        if waits_for_lock
            && update.duration >= LONG_LOCK_WAIT
            && circumstances.other_threads.is_none()
        {
            circumstances.other_threads = self.dump_since(update.start);
        }
        circumstances.inquiry = self.inquiries.of(&**detector, &update);
        let sent = self.analyst.try_send(Message::Stall(update.into(), circumstances.clone()));
        if is_ongoing {
            self.ongoing.insert(id, (circumstances, was_sent || sent.is_ok()));
        } else if let Err(TrySendError::Full(Message::Stall(update, _))) = sent {
            self.watch.count_dropped(1);
            if was_sent {
                self.lost_of(detector).unfinished.push(id);
            } else if !update.activity().is_some_and(|activity| activity.is_expected()) {
                let lost = self.lost_of(detector);
                lost.count += 1;
                lost.seconds_by_cause[cause_of(&update).cause as usize] += update.duration;
            }
        }
    }

    /// Notes stalls that the thread's ring could not keep until the watchdog came.
    pub fn note_overwritten(&mut self, detector: &Arc<dyn Detector>, count: u64) {
        if count > 0 {
            self.watch.count_dropped(count);
            self.lost_of(detector).count += count;
        }
    }

    /// Asks the analyst to end the thread's ongoing records, since no more updates will come.
    pub fn abandon(&mut self, detector: &Arc<dyn Detector>) {
        self.inquiries.forget(&**detector);
        let is_its = |_: &u64, it: &mut (Circumstances, _)| Arc::ptr_eq(&it.0.detector, detector);
        let ids: Vec<_> = self.ongoing.extract_if(is_its).map(|(id, _)| id).collect();
        if !ids.is_empty() {
            self.lost_of(detector).unfinished.extend(ids);
        }
    }

    /// Sends the summaries of lost stalls, and then `flushes`. If the queue is full, it returns
    /// when to try again.
    pub fn end_round(&mut self, flushes: Vec<Flush>) -> Option<Stamp> {
        let now = Stamp::now();
        if now - self.throttled[1].0 > THROTTLING_GAP.into() {
            self.throttled = [self.throttled[1], (now, self.watch.target.throttled_time())];
        }
        while let Some((key, (lost, group))) = self.lost.pop_first() {
            if let Err(TrySendError::Full(Message::Lost(lost, group))) =
                self.analyst.try_send(Message::Lost(lost, group))
            {
                self.lost.insert(key, (lost, group));
                return Some(now + RETRY_GAP.into());
            }
        }
        // If the queue is full, whoever waits for a flush goes on early.
        flushes.into_iter().for_each(|flush| drop(self.analyst.try_send(Message::Flush(flush))));
        None
    }

    fn circumstances(&self, detector: &Arc<dyn Detector>, update: &Update) -> Circumstances {
        let unix_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        let [older, newer] = self.throttled;
        Circumstances {
            detector: detector.clone(),
            started_at: unix_time - (Stamp::now() - update.start).seconds(),
            throttled_before: if newer.0 <= update.start { newer.1 } else { older.1 },
            other_threads: None,
            inquiry: None,
        }
    }

    fn lost_of(&mut self, detector: &Arc<dyn Detector>) -> &mut Lost {
        let (group, loop_number) =
            (&detector.identity().watch_group, detector.identity().role.loop_number());
        let new = || (Box::new(Lost { loop_number, ..Lost::default() }), group.clone());
        &mut self.lost.entry((Arc::as_ptr(group).addr(), loop_number)).or_insert_with(new).0
    }

    /// A dump that was begun after `start`. It takes a while, so it has a thread of its own.
    fn dump_since(&mut self, start: Stamp) -> Option<PendingDump> {
        let now = Stamp::now();
        let is_old =
            |(at, last): &(Stamp, PendingDump)| now - *at > DUMP_GAP.into() && last.get().is_some();
        if self.last_dump.as_ref().is_none_or(is_old) {
            let (watch, pending) = (self.watch.clone(), PendingDump::default());
            let result = pending.clone();
            let take = move || result.set(dump(&watch.target, &watch.detectors, false)).is_ok();
            thread::spawn("dump", Priority::Background, take).ok()?;
            self.last_dump = Some((now, pending));
        }
        self.last_dump.as_ref().filter(|(at, _)| *at > start).map(|(_, dump)| dump.clone())
    }
}

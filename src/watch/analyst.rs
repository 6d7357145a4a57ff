//! The thread that drives the later stages: symbols, diagnosis and the store.
//!
//! It may wait for a binary's file, which is why it is not the watchdog.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::detector::Detector;
use super::diagnosis::{self, SiteHistory, StallFilter, Verdict, holder};
use super::episode::Update;
use super::listener::{Flush, Policy};
use super::sampler::dump::DumpedThread;
use super::sampler::holder::Inquiry;
use super::state::{Request, WatchState};
use super::store::{Event, Lost};
use crate::heartbeat::WatchGroup;
use crate::record::{Cause, Stack, Stall};
use crate::sys::clock::Stamp;
use crate::target::unwind::RawStack;

/// How many messages may wait while symbols are read.
pub const QUEUE_SIZE: usize = 4096;
/// How many messages have their symbols looked up in one pass.
const MAX_BATCH: usize = 512;
/// New symbols wait until a stall that computes has ended, or is this old.
const YOUNG_STALL: Duration = Duration::from_millis(200);
/// How many groups of other threads a record holds, and how many threads each group lists.
const MAX_GROUPS: usize = 32;
const MAX_IN_GROUP: usize = 16;
const DUMP_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a stall that has ended waits for the search for its lock's holder to end too.
const SEARCH_TIMEOUT: Duration = Duration::from_millis(250);

/// A thread dump, which another thread may still be taking.
pub type PendingDump = Arc<OnceLock<Vec<DumpedThread>>>;

/// What the watchdog sends.
pub enum Message {
    Stall(Box<Update>, Circumstances),
    /// Stalls of one group's thread that the queue or the ring had no room for.
    Lost(Box<Lost>, Arc<WatchGroup>),
    Flush(Flush),
}

/// What the watchdog knows of a stall beside its measurements.
#[derive(Clone)]
pub struct Circumstances {
    pub detector: Arc<dyn Detector>,
    /// The start, in seconds since the Unix epoch.
    pub started_at: f64,
    /// The target's throttled time shortly before the start.
    pub throttled_before: Duration,
    pub other_threads: Option<PendingDump>,
    /// The search for the holder, if the thread was seen waiting for a lock.
    pub inquiry: Option<Arc<Inquiry>>,
}

pub struct Analyst {
    watch: Arc<WatchState>,
    filter: StallFilter,
    history: SiteHistory,
}

impl Analyst {
    pub fn new(watch: Arc<WatchState>) -> Self {
        Self { watch, filter: StallFilter::default(), history: SiteHistory::default() }
    }

    /// Runs until the watchdog has gone.
    pub fn run(mut self, messages: &Receiver<Message>) {
        while let Ok(first) = messages.recv() {
            let mut batch = vec![first];
            let latest = Instant::now() + YOUNG_STALL;
            loop {
                batch.extend(messages.try_iter().take(MAX_BATCH - batch.len()));
                let left = latest.saturating_duration_since(Instant::now());
                let delay = self.delay_for(&batch).map(|delay| delay.min(left));
                let Some(Ok(next)) = delay.map(|delay| messages.recv_timeout(delay)) else { break };
                batch.push(next);
            }
            self.handle(batch);
        }
    }

    /// How long to hold the batch back. Looking up new symbols takes thousands of allocations, which
    /// slow a handler that is busy in the allocator. So that waits for a young stall that computes.
    fn delay_for(&self, batch: &[Message]) -> Option<Duration> {
        if batch.len() == MAX_BATCH || batch.iter().any(|it| matches!(it, Message::Flush(_))) {
            return None;
        }
        let updates = || {
            batch.iter().filter_map(|message| match message {
                Message::Stall(update, _) => Some(&**update),
                _ => None,
            })
        };
        let computing = updates().filter(|update| {
            update.time.cpu > update.time.blocked
                && updates().all(|it| it.id != update.id || it.is_ongoing)
        });
        let age = computing.map(|update| (Stamp::now() - update.start).duration()).min()?;
        let (delay, symbolizer) = (YOUNG_STALL.checked_sub(age)?, self.watch.symbolizer.lock());
        let mut samples = updates().flat_map(|update| &update.samples);
        samples.any(|sample| !symbolizer.knows(&sample.stack)).then_some(delay)
    }

    pub fn handle(&mut self, mut batch: Vec<Message>) {
        let updates = batch.iter_mut().filter_map(|message| match message {
            Message::Stall(update, _) => Some(&mut **update),
            _ => None,
        });
        let stacks = updates.flat_map(|update| {
            // A machine that is short of CPU must not also pay for names that nobody will see.
            if diagnosis::machine_cause(update).is_some() {
                update.samples.clear();
            }
            update.samples.iter().map(|sample| &*sample.stack)
        });
        self.watch.symbolizer.lock().prepare(stacks);
        for message in batch {
            match message {
                Message::Stall(update, circumstances) => {
                    // A panic here must lose one record at most, and not stop the watch.
                    let analysis = AssertUnwindSafe(|| self.analyse(*update, &circumstances));
                    if catch_unwind(analysis).is_err() {
                        self.watch.count_dropped(1);
                    }
                }
                Message::Lost(lost, watch_group) => self.note_lost(&lost, &watch_group),
                Message::Flush(flush) if flush.reaches_listeners => {
                    let policies = self.watch.policies();
                    let listeners = policies.iter().flat_map(|policy| &policy.listeners);
                    listeners.for_each(|listener| listener.flush(flush.clone()));
                }
                Message::Flush(_) => {}
            }
        }
    }

    fn analyse(&mut self, mut update: Update, circumstances: &Circumstances) {
        let (watch, detector) = (&self.watch, &circumstances.detector);
        let (identity, mut stacks) = (detector.identity(), self.name_stacks(&update));
        let policy = watch.policy_for(&identity.watch_group, identity.role.loop_number());
        let scheduler = detector.scheduler();
        let verdict = scheduler
            .map_or(Verdict::Confirmed, |it| self.filter.check(it, &mut update, &mut stacks));
        if verdict == Verdict::Undecided {
            return;
        }
        if verdict != Verdict::Confirmed {
            watch.request(Request::Dismiss(detector.clone(), update.start));
        }
        if verdict == Verdict::RuledOut {
            let ended = watch.store.lock().end(update.id);
            return ended.iter().for_each(|event| notify(policy.as_deref(), event));
        }
        let throttled = || {
            watch
                .target
                .throttled_time()
                .saturating_sub(circumstances.throttled_before)
                .as_secs_f64()
        };
        let mut stall =
            diagnosis::diagnose(&update, &identity.role, &mut stacks, throttled, &mut self.history);
        stall.started_at = circumstances.started_at;
        self.add_holder(&mut stall, &stacks, circumstances);
        self.add_other_threads(&mut stall, update.start, circumstances);
        let event = watch.store.lock().record(Arc::new(stall), &stacks);
        notify(policy.as_deref(), &event);
    }

    fn name_stacks(&self, update: &Update) -> Vec<Stack> {
        let mut symbolizer = self.watch.symbolizer.lock();
        // A thread dump may have emptied the cache since the batch was prepared.
        symbolizer.prepare(update.samples.iter().map(|sample| &*sample.stack));
        let stacks = update.samples.iter().map(|sample| {
            let (frames, handler_frames) = symbolizer.frames(&sample.stack);
            let (seconds, truncated) = (sample.seconds, sample.stack.truncated);
            Stack { seconds, cause: sample.cause(), truncated, handler_frames, frames }
        });
        stacks.collect()
    }

    fn add_holder(&self, stall: &mut Stall, stacks: &[Stack], circumstances: &Circumstances) {
        let (Cause::Lock, Some(inquiry)) = (stall.cause, &circumstances.inquiry) else { return };
        let evidence =
            inquiry.evidence(if stall.ongoing { Duration::ZERO } else { SEARCH_TIMEOUT });
        let mut symbolizer = self.watch.symbolizer.lock();
        symbolizer.prepare(holder::stacks_to_name(&evidence));
        let name = |raw: &RawStack| {
            let (frames, handler_frames) = symbolizer.frames(raw);
            Stack { truncated: raw.truncated, handler_frames, frames, ..Stack::default() }
        };
        let moves_tasks = circumstances.detector.scheduler().is_some_and(|it| !it.borrows_thread());
        holder::add_holder(stall, stacks, (inquiry.waiter.tid().0, moves_tasks), &evidence, name);
    }

    /// Gives a long lock wait the stacks of the other threads.
    fn add_other_threads(&self, stall: &mut Stall, start: Stamp, circumstances: &Circumstances) {
        let (Cause::Lock, Some(dump)) = (stall.cause, &circumstances.other_threads) else { return };
        let deadline = Instant::now() + DUMP_TIMEOUT;
        while !stall.ongoing && dump.get().is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
        let own = circumstances.detector.binding().map(|binding| binding.thread.tid().0);
        // A dump takes a while, and what it found after the stall says nothing of it.
        let end = if stall.ongoing { f64::MAX } else { stall.duration_seconds };
        let others = dump.get().into_iter().flatten();
        let others =
            others.filter(|it| Some(it.thread.tid) != own && (it.at - start).seconds() <= end);
        stall.other_threads = diagnosis::group_threads(others, &mut self.watch.symbolizer.lock());
        stall.other_threads.truncate(MAX_GROUPS);
        stall.other_threads.iter_mut().for_each(|group| group.threads.truncate(MAX_IN_GROUP));
    }

    fn note_lost(&mut self, lost: &Lost, watch_group: &Arc<WatchGroup>) {
        lost.unfinished.iter().for_each(|&id| self.filter.forget(id));
        let ended = self.watch.store.lock().record_lost(lost);
        let Some(policy) = self.watch.policy_for(watch_group, lost.loop_number) else { return };
        ended.iter().for_each(|event| notify(Some(&policy), event));
        if lost.loop_number.is_some() && lost.count > 0 {
            policy.listeners.iter().for_each(|listener| listener.on_lost(lost.count));
        }
    }
}

fn notify(policy: Option<&Policy>, event: &Event) {
    let listeners = policy.filter(|_| event.stall.expected.is_none()).map(|it| &it.listeners);
    listeners.into_iter().flatten().for_each(|listener| listener.on_stall(event));
}

//! The thread that gives stalls their names and lines, stores them and tells the listeners.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use super::diagnosis::{self, Observation, SiteIds};
use super::record::{Stack, Stall};
use super::shared::{Event, Flush, Policy, Shared, Unrecorded};
use super::vetting::Vetting;

/// Reports that may wait while symbols are read.
pub const QUEUE_SIZE: usize = 4096;
/// Reports whose symbols are looked up in one pass.
const BATCH: usize = 512;
/// Groups of other threads in one record, and threads listed in each.
const MAX_GROUPS: usize = 32;
const MAX_IN_GROUP: usize = 16;
const DUMP_TIMEOUT: Duration = Duration::from_millis(500);

pub enum Message {
    Stall(Box<Observation>),
    Flush(Flush),
}

/// Runs until the watchdog has gone.
pub fn run(watch: &Shared, messages: &Receiver<Message>) {
    let (mut ids, mut vetting) = (SiteIds::default(), Vetting::default());
    let mut unrecorded = Unrecorded::default();
    while let Ok(first) = messages.recv() {
        // Taken first, so that all that was sent of these stalls is in the queue that is drained next.
        let mut dropped = watch.unrecorded.lock();
        unrecorded.count += std::mem::take(&mut dropped.count);
        unrecorded.ended.append(&mut dropped.ended);
        drop(dropped);
        let batch: Vec<_> = std::iter::once(first).chain(messages.try_iter().take(BATCH)).collect();
        let observations =
            batch.iter().filter_map(|it| if let Message::Stall(it) = it { Some(it) } else { None });
        watch
            .symbolizer
            .lock()
            .prepare(observations.flat_map(|it| &it.samples).map(|sample| &*sample.stack));
        let is_caught_up = batch.len() <= BATCH;
        let mut flushes = Vec::new();
        for message in batch {
            match message {
                Message::Stall(observation) => {
                    // A fault of ours must cost one report at most, and not the watch.
                    let analysis = || analyse(watch, *observation, &mut ids, &mut vetting);
                    if catch_unwind(AssertUnwindSafe(analysis)).is_err() {
                        watch.sources.count_dropped(1);
                    }
                }
                Message::Flush(flush) => flushes.push(flush),
            }
        }
        if is_caught_up {
            unrecorded.ended.iter().for_each(|&id| vetting.forget(id));
            settle_unrecorded(watch, std::mem::take(&mut unrecorded));
        }
        for flush in flushes.into_iter().filter(|flush| flush.reaches_listeners) {
            let policies = all_policies(watch);
            policies.iter().flat_map(|it| &it.listeners).for_each(|it| it.flush(flush.clone()));
        }
    }
}

fn analyse(watch: &Shared, observation: Observation, ids: &mut SiteIds, vetting: &mut Vetting) {
    let Observation { mut stall, samples, excuse, other_threads, thread, watch_group, doubt } =
        observation;
    if let Some(dump) = other_threads.as_ref().filter(|_| !stall.ongoing) {
        let deadline = Instant::now() + DUMP_TIMEOUT;
        while dump.get().is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
    let mut symbolizer = watch.symbolizer.lock();
    // A thread dump may have emptied the cache since the batch was prepared.
    symbolizer.prepare(samples.iter().map(|sample| &*sample.stack));
    let stacks = samples.iter().map(|sample| {
        let (frames, handler_frames) = symbolizer.frames(&sample.stack);
        let (seconds, truncated) = (sample.seconds, sample.stack.truncated);
        Stack { seconds, cause: sample.cause(), truncated, handler_frames, frames }
    });
    let mut stacks: Vec<_> = stacks.collect();
    if let Some(dump) = other_threads.as_ref().and_then(|dump| dump.get()) {
        let others = dump.iter().filter(|other| thread.is_none_or(|tid| tid.0 != other.thread.tid));
        stall.other_threads = diagnosis::group_threads(others, &mut symbolizer);
        stall.other_threads.truncate(MAX_GROUPS);
        stall.other_threads.iter_mut().for_each(|group| group.threads.truncate(MAX_IN_GROUP));
    }
    drop(symbolizer);
    if doubt.is_some_and(|it| !vetting.admit(watch, &it, &mut stall, &samples, &mut stacks)) {
        return;
    }
    diagnosis::explain(&mut stall, &stacks, &excuse, ids);
    stall.fix = diagnosis::fix(&stall).to_owned();
    // A pool has no policy of its own, and its slow jobs go where the first runtime's stalls do.
    let policy = watch
        .policy_of(&watch_group)
        .or_else(|| all_policies(watch).into_iter().next().filter(|_| stall.pool.is_some()));
    publish(watch, stall, &stacks, policy.as_deref());
}

fn publish(watch: &Shared, stall: Stall, stacks: &[Stack], policy: Option<&Policy>) {
    let (stall, mut store) = (Arc::new(stall), watch.store.lock());
    let is_new = store.record(stall.clone(), stacks);
    let site = stall.site.as_ref().and_then(|site| store.site(&site.id));
    let event =
        Event { site_totals: site.map(|site| (site.count, site.total_seconds)), stall, is_new };
    drop(store);
    if event.stall.expected.is_none() {
        policy
            .iter()
            .flat_map(|policy| &policy.listeners)
            .for_each(|listener| listener.hear(&event));
    }
}

/// Closes the records whose ends a full queue dropped, and owns up to the stalls that have none.
fn settle_unrecorded(watch: &Shared, unrecorded: Unrecorded) {
    if unrecorded.count == 0 && unrecorded.ended.is_empty() {
        return;
    }
    let policy = all_policies(watch).into_iter().next();
    policy
        .iter()
        .flat_map(|policy| &policy.listeners)
        .for_each(|it| it.hear_of_unrecorded(unrecorded.count));
    for id in unrecorded.ended {
        let known = watch.store.lock().ongoing(id).cloned();
        if let Some(known) = known {
            publish(
                watch,
                Stall { ongoing: false, ..(*known).clone() },
                &known.stacks,
                policy.as_deref(),
            );
        }
    }
}

fn all_policies(watch: &Shared) -> Vec<Arc<Policy>> {
    watch.policies.lock().iter().map(|entry| entry.1.clone()).collect()
}

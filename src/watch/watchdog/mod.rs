//! The thread that watches the heartbeats, notices stalls and takes their stacks.
//!
//! It waits for nothing that a stalled handler could hold: not the loader's lock, standard error
//! or the user's callbacks. What it finds goes to the analyst through a queue.

mod episode;
mod proof;
mod punctuality;
mod samples;
mod split;
mod tools;
mod watched;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::SyncSender;

use super::analyst::Message;
use super::shared::Shared;
use super::unwind::Unwinder;
use crate::heartbeat::bell::BELL;
use crate::heartbeat::{Activity, Role, registry};
use crate::sys::clock::Stamp;
use tools::Tools;
use watched::Watched;

/// Rounds in which no loop stirs before the watchdog parks, and must be woken by a loop.
const QUIET_ROUNDS: u64 = 4;

/// Runs until the watch is told to stop.
pub fn run(watch: Arc<Shared>, unwinder: Unwinder, analyst: SyncSender<Message>) {
    let mut tools = Tools::new(watch, unwinder, analyst);
    let (mut threads, mut version, mut quiet_rounds) = (Vec::<Watched>::new(), 0, 0u64);
    while !tools.watch.stopping.load(Ordering::Acquire) {
        let flushes = std::mem::take(&mut *tools.watch.flushes.lock());
        if let Some(heartbeats) = registry::changed_since(&mut version) {
            // Only this thread removes a heartbeat, so the ones that it knows come first.
            threads.extend(heartbeats.into_iter().skip(threads.len()).map(Watched::new));
        }
        let (mut next_loop, mut next_worker, mut quiet) = (None, None, true);
        threads.retain_mut(|thread| {
            let retired =
                thread.heartbeat.is_retired() && thread.heartbeat.beat().activity == Activity::IDLE;
            // A fault of ours must cost one stall at most, and not the watch.
            let visit =
                catch_unwind(AssertUnwindSafe(|| thread.visit(&mut tools))).unwrap_or_else(|_| {
                    tools.watch.sources.count_dropped(1);
                    thread.start_afresh()
                });
            if retired {
                registry::remove(&thread.heartbeat);
            } else if let Role::Loop(_) = thread.heartbeat.role {
                (next_loop, quiet) = (earliest(next_loop, Some(visit.next)), quiet && visit.quiet);
            } else {
                next_worker = earliest(next_worker, Some(visit.next));
            }
            !retired
        });
        flushes.into_iter().for_each(|flush| tools.pass_on(flush));

        quiet_rounds = if quiet { quiet_rounds + 1 } else { 0 };
        let parked = quiet_rounds >= QUIET_ROUNDS
            && BELL.parking.may_park(|| threads.iter().all(Watched::is_at_rest));
        if parked {
            threads.iter_mut().for_each(Watched::rest);
        }
        tools.follow_throttling();
        let deadline = earliest(next_loop.filter(|_| !parked), next_worker);
        tools.watch.due.store(deadline.map_or(u64::MAX, |deadline| deadline.0), Ordering::Relaxed);
        tools.punctuality.sleep_until(deadline);
        tools.watch.due.fetch_min(Stamp::now().0, Ordering::Relaxed);
        BELL.parking.stay_up();
    }
}

fn earliest(a: Option<Stamp>, b: Option<Stamp>) -> Option<Stamp> {
    a.into_iter().chain(b).min()
}

//! Advises how many event loops the process should have.
//!
//! A loop should never block, so more loops than cores gain nothing, and demand is the CPU time
//! that the loops use. Time spent blocked calls for a pool, not for more loops.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::bounds::MIN_WINDOW;
use super::explain::count;
use crate::heartbeat::{Heartbeat, Role, registry};
use crate::pool::formula;
use crate::pool::report::{Binding, LoopAdvice};
use crate::sys::clock::Stamp;
use crate::sys::cpus;

/// Above about this utilisation, a loop's queue and its lag grow steeply.
const TARGET_UTILISATION: f64 = 0.7;
/// A loop that is this busy has work waiting, which hides the demand.
const SATURATED: f64 = 0.9;
const WINDOW: Duration = Duration::from_secs(10);
const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(1);

/// A loop's running totals, in seconds.
#[derive(Clone, Copy, Default)]
struct LoopReading {
    at: Stamp,
    busy: f64,
    cpu: f64,
}

/// Each loop's recent snapshots. They are taken only when advice is asked for, so that an idle
/// process never wakes for them. The window starts at the newest one that is at least `WINDOW` old,
/// or else at the loop's start.
static SNAPSHOTS: Mutex<Vec<(Weak<Heartbeat>, VecDeque<LoopReading>)>> = Mutex::new(Vec::new());

/// One loop's window: its length, and the shares of it spent busy and computing.
#[derive(Clone, Copy)]
pub struct LoopUsage {
    pub seconds: f64,
    pub busy: f64,
    pub computing: f64,
}

pub fn advise_on_loops() -> LoopAdvice {
    let mut loops = registry::all();
    loops.retain(|it| matches!(it.role, Role::Loop(_)) && !it.is_retired());
    let mut snapshots = SNAPSHOTS.lock();
    let mut known = std::mem::take(&mut *snapshots);
    let mut usage = Vec::new();
    for heartbeat in &loops {
        let index = known.iter().position(|(it, _)| it.as_ptr() == Arc::as_ptr(heartbeat));
        let mut history = match index {
            Some(index) => known.swap_remove(index).1,
            None => [LoopReading { at: heartbeat.created, ..LoopReading::default() }].into(),
        };
        usage.push(measure(heartbeat, &mut history));
        snapshots.push((Arc::downgrade(heartbeat), history));
    }
    advise(&usage, cpus::available(loops.iter().filter_map(|it| Some(it.thread()?.tid))).cores)
}

fn measure(heartbeat: &Heartbeat, history: &mut VecDeque<LoopReading>) -> LoopUsage {
    let now = Stamp::now();
    while history.get(1).is_some_and(|next| now - next.at >= WINDOW.into()) {
        history.pop_front();
    }
    let (first, last) = (history[0], history[history.len() - 1]);
    let cpu = heartbeat.thread().and_then(|thread| thread.tid.cpu_time().ok());
    let snapshot = match (heartbeat.busy_time(now), cpu) {
        (Some(busy), Some(cpu)) => {
            LoopReading { at: now, busy: busy.as_secs_f64(), cpu: cpu.as_secs_f64() }
        }
        _ => last,
    };
    if snapshot.at - last.at >= SNAPSHOT_INTERVAL.into() {
        history.push_back(snapshot);
    }
    let seconds = (snapshot.at - first.at).seconds();
    let share = |time: f64| (time / seconds.max(1e-9)).clamp(0.0, 1.0);
    let busy = share(snapshot.busy - first.busy);
    // Loop 0's thread also computes outside `block_on`, so CPU time is capped at busy time.
    LoopUsage { seconds, busy, computing: share(snapshot.cpu - first.cpu).min(busy) }
}

pub fn advise(usage: &[LoopUsage], cores: f64) -> LoopAdvice {
    let sum = |part: fn(&LoopUsage) -> f64| usage.iter().map(part).fold(0.0, |sum, it| sum + it);
    let (loops, busy, computing) = (usage.len(), sum(|it| it.busy), sum(|it| it.computing));
    let mut advice = LoopAdvice {
        loops,
        window_seconds: usage.iter().map(|it| it.seconds).fold(0.0, f64::max),
        busy_loops: busy,
        computing_loops: computing,
        cores,
        ..LoopAdvice::default()
    };
    if advice.window_seconds < MIN_WINDOW.as_secs_f64() {
        advice.explanation = "Too little data: no loop has run for a second.".into();
        return advice;
    }
    let by_cpu = (cores.round() as usize).max(1);
    let demand = (computing < SATURATED * loops as f64)
        .then(|| formula::round_up(computing / TARGET_UTILISATION));
    let (advised, binding, limit) = match demand {
        Some(demand) if demand <= by_cpu => (demand, Binding::Demand, "demand needs no more"),
        _ => (by_cpu, Binding::Cpu, "the CPUs can feed no more"),
    };
    advice.explanation = format!(
        "Use {}: {limit}. The loops compute on {} of {}, and each should be at most {:.0}% busy.",
        count(advised as f64, "loop"),
        count(computing, "core"),
        (cores * 100.0).round() / 100.0,
        TARGET_UTILISATION * 100.0,
    );
    if busy - computing > computing.max(0.1) {
        advice.explanation += " For most of their busy time they are blocked or have no CPU, \
                               which more loops will not cure: see the stalls.";
    }
    LoopAdvice { advised: Some(advised), binding: Some(binding), ..advice }
}

//! The whole watch, from heartbeat to store, on simulated threads and a virtual clock.
//!
//! Only the kernel and the passing of time are simulated. Each test is exact, and the same on
//! every machine. They need the library's private parts, so they are among its unit tests:
//! `cargo test --lib simulation`.

mod cases;
mod kernel;
mod properties;
mod recorded;
mod thread;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;

use super::analyst::{Analyst, QUEUE_SIZE};
use super::detector::{self, Detectors};
use super::sampler::PauseDetector;
use super::state::WatchState;
use super::watchdog::Watchdog;
use super::{Event, Listener, Policy, WatchHandle};
use crate::heartbeat::{Heartbeat, HeartbeatWriter, Role, WatchGroup};
use crate::record::Stall;
use crate::sys::clock::{Stamp, VIRTUAL_TIME};
use crate::sys::thread::Tid;
use crate::target::unwind::Unwinder;
use kernel::{KernelThread, Process};
use thread::{Rebound, ScriptedScheduler, ScriptedThread, Step, millis};

/// The threshold, in milliseconds.
const THRESHOLD: f64 = 10.0;

struct Simulation {
    /// There is one script for each loop.
    scripts: Vec<Vec<Step>>,
    /// Whether the loops are another scheduler's workers.
    is_foreign: bool,
    /// Gives the milliseconds for which the watchdog waits for a CPU, each time that it wakes.
    lateness: Box<dyn FnMut() -> f64>,
    /// Says whether the analyst gets to run after a round.
    analyst_runs: Box<dyn FnMut() -> bool>,
    queue_size: usize,
}

/// What the listeners were told.
#[derive(Default)]
struct Told {
    updates: Vec<Arc<Stall>>,
    lost: u64,
}

struct Outcome {
    told: Told,
    watch: WatchHandle,
}

impl Listener for Mutex<Told> {
    fn on_stall(&self, event: &Event) {
        self.lock().updates.push(event.stall.clone());
    }

    fn on_lost(&self, count: u64) {
        self.lock().lost += count;
    }
}

impl Outcome {
    /// The final record of each stall.
    fn stalls(&self) -> Vec<&Stall> {
        self.told.updates.iter().filter(|stall| !stall.ongoing).map(|stall| &**stall).collect()
    }

    fn counted(&self) -> u64 {
        self.watch.stall_counts().values().sum()
    }
}

impl Simulation {
    /// One loop, and a watchdog and an analyst that are always on time.
    fn of(script: impl Into<Vec<Step>>) -> Self {
        Self {
            scripts: vec![script.into()],
            is_foreign: false,
            lateness: Box::new(|| 0.0),
            analyst_runs: Box::new(|| true),
            queue_size: QUEUE_SIZE,
        }
    }

    fn run(mut self) -> Outcome {
        VIRTUAL_TIME.set(Some(Stamp(1 << 30)));
        let new_thread = |tid: usize| {
            Arc::new(KernelThread {
                tid: Tid(tid as i32),
                created: Stamp::now(),
                state: Mutex::default(),
            })
        };
        let threads = (0..self.scripts.len()).map(new_thread).collect();
        let process = Arc::new(Process { threads, ..Process::default() });
        let (unwinder, group) =
            (Unwinder::new(process.clone()), WatchGroup::new(millis(THRESHOLD)));
        let state = Arc::new(WatchState::new(&unwinder, Detectors::default()));
        let (watch, told) = (WatchHandle::new(state.clone(), None), Arc::new(Mutex::default()));
        watch.set_policy(
            &group,
            Some(Policy { hang_after: Duration::MAX, listeners: vec![told.clone()] }),
        );

        let start = |(script, kernel): (Vec<Step>, &Arc<KernelThread>)| {
            let mut heartbeat = Heartbeat::new(Role::Loop(kernel.tid.0 as usize), group.clone());
            let scheduler = ScriptedScheduler::default();
            if self.is_foreign {
                heartbeat = heartbeat.scheduled_by(Box::new((scheduler.clone(), kernel.clone())));
            }
            let (heartbeat, kernel) = (Arc::new(heartbeat), kernel.clone());
            let rebound =
                |id| Rebound(detector::of_heartbeat(id, heartbeat.clone(), 0), kernel.clone());
            state.detectors.add(|id| Arc::new(rebound(id)));
            // Each loop is idle for a moment first, as a real one is.
            let script = [vec![Step::Idle(1.0)], script].concat().into_iter();
            let writer = HeartbeatWriter::new(heartbeat);
            let mut thread = ScriptedThread { kernel, writer, scheduler, script, step: None };
            thread.next_step(Stamp::now());
            thread
        };
        let threads = self.scripts.into_iter().zip(&process.threads).map(start).collect();
        let mut machine = Machine { watchdog: new_thread(usize::MAX), process, threads };

        let (sender, messages) = mpsc::sync_channel(self.queue_size);
        let pauses = PauseDetector::new(machine.watchdog.clone());
        let mut watchdog = Watchdog::new(state.clone(), unwinder, pauses, sender);
        let (mut analyst, mut rounds_after_the_end) = (Analyst::new(state), 0);
        while rounds_after_the_end < 8 {
            let schedule = watchdog.round();
            let is_over = machine.threads.iter().all(|thread| thread.step.is_none());
            if (self.analyst_runs)() || is_over {
                analyst.handle(messages.try_iter().collect());
            }
            let due = schedule.for_loops.into_iter().chain(schedule.for_others).min();
            watchdog.pauses().sleep(|| {
                machine.let_watchdog_sleep(due.unwrap(), (self.lateness)());
                due
            });
            rounds_after_the_end += u32::from(is_over);
        }
        Outcome { told: std::mem::take(&mut *told.lock()), watch }
    }
}

struct Machine {
    process: Arc<Process>,
    threads: Vec<ScriptedThread>,
    watchdog: Arc<KernelThread>,
}

impl Machine {
    fn let_watchdog_sleep(&mut self, due: Stamp, lateness: f64) {
        // No wake-up is instant.
        self.run_until(due.max(Stamp::now()) + millis(0.02 + lateness).into());
        let mut waited = millis(lateness);
        while let Some((step @ (Step::Throttled(_) | Step::Stopped(_)), end)) = self.threads[0].step
        {
            if let Step::Throttled(_) = step {
                waited += (end - Stamp::now()).duration();
            }
            self.run_until(end);
        }
        self.watchdog.state.lock().schedstat.run_queue += waited;
    }

    fn run_until(&mut self, end: Stamp) {
        while Stamp::now() < end {
            let step_ends = self.threads.iter().filter_map(|thread| Some(thread.step?.1));
            let (now, next) = (Stamp::now(), step_ends.fold(end, Stamp::min));
            VIRTUAL_TIME.set(Some(next));
            for thread in &mut self.threads {
                let time = (next - now).duration();
                match thread.step {
                    Some((Step::Compute(_), _)) => thread.kernel.state.lock().run(now, time),
                    Some((Step::Throttled(_), _)) => *self.process.throttled.lock() += time,
                    _ => {}
                }
                if thread.step.is_some_and(|step| step.1 == next) {
                    thread.next_step(next);
                }
            }
        }
    }
}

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
mod waiting;

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;

use super::analyst::{Analyst, QUEUE_SIZE};
use super::detector::{self, Detectors};
use super::sampler::PauseDetector;
use super::state::WatchState;
use super::watchdog::{Standby, WakeSources, Watchdog};
use super::{Event, Listener, Policy, WatchHandle};
use crate::heartbeat::timer::WatchdogTimer;
use crate::heartbeat::{Heartbeat, HeartbeatWriter, Role, WatchGroup};
use crate::record::Stall;
use crate::sys::clock::{Stamp, Ticks, VIRTUAL_TIME};
use crate::sys::thread::Tid;
use crate::target::unwind::Unwinder;
use kernel::{KernelThread, Process};
use thread::{ScriptedScheduler, ScriptedThread, Step, millis};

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
    /// Whether each loop has a timer. If not, the watchdog polls it.
    has_timers: bool,
    /// The watchdog, but not the standby thread, is held up for this range of milliseconds.
    held_up: Range<f64>,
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
    /// How often the watchdog woke.
    rounds: u32,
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
            has_timers: true,
            held_up: 0.0..0.0,
        }
    }

    fn run(mut self) -> Outcome {
        VIRTUAL_TIME.set(Some(Stamp(1 << 30)));
        let new_thread =
            |tid: usize| Arc::new(KernelThread { tid: Tid(tid as i32), state: Mutex::default() });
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
            heartbeat.timer = self.has_timers.then(|| WatchdogTimer::new().unwrap());
            let scheduler = ScriptedScheduler::default();
            if self.is_foreign {
                heartbeat = heartbeat.scheduled_by(Box::new((scheduler.clone(), kernel.clone())));
            }
            let (heartbeat, kernel) = (Arc::new(heartbeat), kernel.clone());
            state.detectors.add(|id| detector::of_simulated(id, heartbeat.clone(), kernel.clone()));
            // Each loop is idle for a moment first, as a real one is.
            let script = [vec![Step::Idle(1.0)], script].concat().into_iter();
            let clocks = kernel.clone();
            let writer =
                HeartbeatWriter::with_clocks(heartbeat.clone(), Box::new(move |_| clocks.usage()));
            let mut thread =
                ScriptedThread { kernel, heartbeat, writer, scheduler, script, step: None };
            thread.next_step(Stamp::now());
            thread
        };
        let threads = self.scripts.into_iter().zip(&process.threads).map(start).collect();
        let mut machine = Machine { watchdog: new_thread(usize::MAX), process, threads };

        let (sender, messages) = mpsc::sync_channel(self.queue_size);
        let pauses = PauseDetector::new(Box::new(machine.watchdog.clone()));
        let standby = Arc::new(Standby::new(state.clone()).unwrap());
        let helpers = (WakeSources::new().unwrap(), standby.clone());
        let mut watchdog = Watchdog::new(state.clone(), unwinder, pauses, sender, helpers);
        let (mut analyst, mut rounds, mut rounds_after_the_end) =
            (Analyst::new(state.clone()), 0, 0);
        let [held_from, held_until] =
            [self.held_up.start, self.held_up.end].map(|ms| Stamp::now() + millis(ms).into());
        while rounds_after_the_end < 8 {
            state.watchdog_due.store(Stamp::now().0, Relaxed);
            while (held_from..held_until).contains(&Stamp::now()) {
                machine.run_until(Stamp::now() + standby.round().min(millis(THRESHOLD)).into());
            }
            let (due, for_loop_timers) = watchdog.round().deadline(Stamp::now(), false);
            let is_over = machine.is_over();
            if (self.analyst_runs)() || is_over {
                analyst.handle(messages.try_iter().collect());
            }
            let is_called = is_over || !state.requests.lock().is_empty();
            let due = if is_called { Some(Stamp::now() + millis(1.0).into()) } else { due };
            watchdog.pauses().sleep(|| {
                let due = machine.run_until_woken(due, for_loop_timers);
                machine.let_watchdog_wait((self.lateness)());
                Some(due)
            });
            rounds += u32::from(!is_over);
            rounds_after_the_end += u32::from(is_over);
        }
        Outcome { told: std::mem::take(&mut *told.lock()), watch, rounds }
    }
}

struct Machine {
    process: Arc<Process>,
    threads: Vec<ScriptedThread>,
    watchdog: Arc<KernelThread>,
}

impl Machine {
    fn is_over(&self) -> bool {
        self.threads.iter().all(|thread| thread.step.is_none())
    }

    /// Returns when the watchdog is woken: at its deadline, by a loop's timer or news, or by a stop.
    fn run_until_woken(&mut self, deadline: Option<Stamp>, for_loop_timers: bool) -> Stamp {
        let (start, news) = (Stamp::now(), self.news());
        loop {
            let timers = self.threads.iter().filter(|_| for_loop_timers);
            let timers = timers.filter_map(|it| it.heartbeat.timer.as_ref()?.due_after(start));
            let (due, now) = (timers.chain(deadline).min(), Stamp::now());
            let is_stopped = matches!(self.threads[0].step, Some((Step::Stopped(_), _)));
            if due.is_some_and(|due| due <= now)
                || self.news() != news
                || is_stopped
                || (due.is_none() && self.is_over())
            {
                return now;
            }
            let step_ends = self.threads.iter().filter_map(|thread| Some(thread.step?.1));
            self.run_until(step_ends.chain(due).min().unwrap());
        }
    }

    /// This changes whenever a loop would wake the watchdog.
    fn news(&self) -> Vec<(u64, bool)> {
        self.threads
            .iter()
            .map(|it| (it.heartbeat.finished(), it.heartbeat.backlog().is_some()))
            .collect()
    }

    fn let_watchdog_wait(&mut self, lateness: f64) {
        let woken = Stamp::now();
        // No wake-up is instant.
        self.run_until(woken + millis(0.02 + lateness).into());
        let mut waited = millis(lateness);
        while let Some((step @ (Step::Throttled(_) | Step::Stopped(_)), end)) = self.threads[0].step
        {
            match step {
                Step::Stopped(ms) => {
                    self.watchdog.state.lock().stopped_at = Some(end - Ticks::from(millis(ms)))
                }
                _ => waited += (end - Stamp::now()).duration(),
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

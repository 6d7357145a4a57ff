//! What a stable tokio tells of one worker, from outside it.

use std::sync::{Arc, Weak};

use ::tokio::runtime::RuntimeMetrics;

use super::crew::Crew;
use super::hooks::Turns;
use super::tripwire::Tripwire;
use crate::heartbeat::unmarked::{Duty, FrameName, Progress, Scheduler};

/// A multi-thread worker follows a task with up to three from its LIFO slot.
const POLLS_PER_TICK: u32 = 4;

pub struct Worker {
    crew: Weak<Crew>,
    metrics: Weak<RuntimeMetrics>,
    index: usize,
    is_current_thread: bool,
    turns: Turns,
    tripwire: Arc<Tripwire>,
}

impl Worker {
    pub fn new(
        crew: &Arc<Crew>,
        metrics: &Arc<RuntimeMetrics>,
        index: usize,
        turns: Turns,
    ) -> Self {
        let is_current_thread = crew.is_current_thread();
        let (crew, metrics) = (Arc::downgrade(crew), Arc::downgrade(metrics));
        Self { crew, metrics, index, is_current_thread, turns, tripwire: Arc::default() }
    }
}

impl Scheduler for Worker {
    /// tokio publishes a worker's busy time when it parks, and every `event_interval` ticks.
    fn progress(&self) -> Progress {
        let Some(metrics) = self.metrics.upgrade() else {
            return Progress { count: u64::MAX, parks: u64::MAX };
        };
        let parks = metrics.worker_park_unpark_count(self.index);
        let busy = metrics.worker_total_busy_duration(self.index);
        Progress { count: busy.as_nanos() as u64 + parks + self.tripwire.trips(), parks }
    }

    fn expose_next_turn(&self) {
        if !self.is_current_thread {
            self.tripwire.set();
        }
    }

    fn polls_per_turn(&self) -> Option<u32> {
        match self.turns {
            Turns::AnyLength => None,
            _ if !self.is_current_thread => Some(POLLS_PER_TICK),
            // One task, and the future that was given to `block_on`.
            Turns::Short => Some(2),
            Turns::ShortWithNamedRoot => Some(1),
        }
    }

    fn call_roll(&self) {
        self.crew.upgrade().inspect(|crew| crew.call_roll());
    }

    fn duty(&self, frames: &[FrameName<'_>]) -> Duty {
        duty(frames, self.is_current_thread)
    }
}

fn duty(frames: &[FrameName<'_>], is_current_thread: bool) -> Duty {
    let outermost = |modules: &[&str]| frames.iter().rposition(|frame| is_in(frame, modules));
    let hands_over = |frame: &FrameName<'_>| {
        is_in(frame, &["runtime::context::runtime_mt"])
            || (frame.function.contains("block_in_place")
                && is_in(frame, &["runtime::scheduler", "task::blocking"]))
    };
    // The thread that takes a worker over may have been started from inside `block_in_place`.
    let mut in_worker =
        frames.iter().take_while(|it| !it.function.ends_with("worker::Context::run"));
    let scheduler = if is_current_thread {
        // An optimised build with no lines may have kept only some of these.
        outermost(&["runtime::scheduler::current_thread"])
            .or_else(|| outermost(&["runtime::runtime", "runtime::context", "runtime::task"]))
    } else if in_worker.any(hands_over) {
        return Duty::HandedOver;
    } else {
        outermost(&["runtime::scheduler::multi_thread::worker"])
    };
    scheduler.map_or(Duty::Absent, Duty::On)
}

/// Whether the frame is in one of these modules of tokio. An inlined frame has a file and a short
/// name, and a build without lines has only paths.
fn is_in(frame: &FrameName<'_>, modules: &[&str]) -> bool {
    let by_path = frame.function.trim_start_matches('<').strip_prefix("tokio::");
    let by_file = frame.file.rsplit_once("/src/").filter(|parts| parts.0.contains("tokio"));
    modules.iter().any(|module| {
        let is_within = |path: &str, separator| {
            let mut parts = path.trim_end_matches(".rs").split(separator);
            module.split("::").all(|part| parts.next() == Some(part))
        };
        by_path.is_some_and(|path| is_within(path, "::"))
            || by_file.is_some_and(|(_, file)| is_within(file, "/"))
    })
}

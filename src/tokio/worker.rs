//! What a stable tokio tells of one worker, from outside it.

use std::sync::{Arc, Weak};

use ::tokio::runtime::RuntimeMetrics;

use super::crew::Crew;
use super::hooks::Turns;
use crate::heartbeat::unmarked::{Duty, FrameName, Progress, Scheduler};

/// A multi-thread worker follows a task with up to three from its LIFO slot.
const POLLS_PER_TICK: u32 = 4;

pub struct Worker {
    crew: Weak<Crew>,
    metrics: Weak<RuntimeMetrics>,
    index: usize,
    is_current_thread: bool,
    turns: Turns,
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
        Self { crew, metrics, index, is_current_thread, turns }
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
        Progress { count: busy.as_nanos() as u64 + parks, parks }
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
    // An inlined frame has a file and a short name, and a build without lines has only paths.
    let is_in = |frame: &FrameName<'_>, module: &str, file: &str| {
        frame
            .function
            .trim_start_matches('<')
            .strip_prefix("tokio::")
            .is_some_and(|it| it.starts_with(module))
            || (frame.file.contains("tokio") && frame.file.contains(file))
    };
    let is_worker = |frame: &FrameName<'_>| {
        is_in(frame, "runtime::scheduler::multi_thread::worker::", "/multi_thread/worker.rs")
    };
    let hands_over = |frame: &FrameName<'_>| {
        is_in(frame, "runtime::context::runtime_mt::exit_runtime", "/context/runtime_mt.rs")
            || (frame.function.contains("block_in_place") && is_in(frame, "", "/src/"))
    };
    let drives = |frame: &FrameName<'_>| {
        is_in(frame, "runtime::scheduler::current_thread::", "/scheduler/current_thread/")
            || is_in(frame, "runtime::runtime::Runtime::block_on", "/runtime/runtime.rs")
            || is_in(frame, "runtime::context::", "/runtime/context/")
            || is_in(frame, "runtime::task::", "/runtime/task/")
    };
    let outermost = if is_current_thread {
        // Such a runtime may itself run on another's blocking thread, whose frames lie further out.
        let is_scheduler = |frame: &FrameName<'_>| {
            is_in(frame, "runtime::scheduler::current_thread::", "/scheduler/current_thread/")
        };
        frames.iter().rposition(is_scheduler).or_else(|| frames.iter().rposition(drives))
    } else if frames.iter().any(hands_over) {
        return Duty::HandedOver;
    } else {
        frames.iter().rposition(is_worker)
    };
    outermost.map_or(Duty::Absent, Duty::On)
}

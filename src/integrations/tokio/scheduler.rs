//! What a stable tokio tells of one worker, from outside it.

use std::sync::{Arc, OnceLock, Weak};

use ::tokio::runtime::RuntimeMetrics;

use super::hooks::TurnLength;
use super::shutdown;
use super::yield_probe::YieldProbe;
use crate::heartbeat::scheduler::{FrameName, Progress, Scheduler, StackContext};
use crate::sys::clock::Stamp;

/// A multi-thread worker follows a task with up to three from its LIFO slot.
const POLLS_PER_TICK: u32 = 4;

/// The functions in which the schedulers drop their tasks.
const SHUTDOWN_FUNCTIONS: [&str; 4] =
    ["close_and_shutdown_all", "pre_shutdown", "shutdown_core", "shutdown2"];

pub struct WorkerScheduler {
    pub metrics: Weak<RuntimeMetrics>,
    pub index: usize,
    pub is_current_thread: bool,
    pub turn_length: TurnLength,
    pub shutdown_began: Arc<OnceLock<Stamp>>,
    pub yield_probe: Arc<YieldProbe>,
    pub discover: Box<dyn Fn() + Send + Sync>,
}

impl Scheduler for WorkerScheduler {
    /// tokio publishes a worker's busy time when it parks, and every `event_interval` ticks.
    fn progress(&self) -> Progress {
        let Some(metrics) = self.metrics.upgrade().filter(|_| !self.has_shut_down()) else {
            return Progress { count: u64::MAX, parks: u64::MAX, ..Progress::default() };
        };
        let parks = metrics.worker_park_unpark_count(self.index);
        let busy = metrics.worker_total_busy_duration(self.index);
        let untimed_turns = self.yield_probe.turns();
        Progress {
            count: busy.as_nanos() as u64 + parks + untimed_turns,
            parks,
            busy,
            untimed_turns,
        }
    }

    fn expose_next_turn(&self) {
        if !self.is_current_thread {
            self.yield_probe.arm();
        }
    }

    fn max_polls_per_turn(&self) -> Option<u32> {
        match self.turn_length {
            TurnLength::Any => None,
            _ if !self.is_current_thread => Some(POLLS_PER_TICK),
            // The turn holds one task, and the future that was given to `block_on`.
            TurnLength::Short => Some(2),
            TurnLength::ShortWithNamedRoot => Some(1),
        }
    }

    fn discover_workers(&self) {
        (self.discover)();
    }

    fn borrows_thread(&self) -> bool {
        self.is_current_thread
    }

    fn shutdown_began(&self) -> Option<Stamp> {
        self.shutdown_began.get().copied()
    }

    fn has_shut_down(&self) -> bool {
        let has_ended = || self.metrics.upgrade().is_none_or(|it| shutdown::has_ended(&it));
        self.is_current_thread && self.shutdown_began.get().is_some() && has_ended()
    }

    fn locate(&self, frames: &[FrameName<'_>]) -> StackContext {
        locate(frames, self.is_current_thread)
    }
}

fn locate(frames: &[FrameName<'_>], is_current_thread: bool) -> StackContext {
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
        // An optimised build with no line tables may have inlined the scheduler's frames away, so
        // its callers' modules count too.
        outermost(&["runtime::scheduler::current_thread"])
            .or_else(|| outermost(&["runtime::runtime", "runtime::context", "runtime::task"]))
    } else if in_worker.any(hands_over) {
        return StackContext::HandedOver;
    } else {
        outermost(&["runtime::scheduler::multi_thread::worker"])
    };
    let drops_tasks = |frame: &FrameName<'_>| {
        SHUTDOWN_FUNCTIONS.iter().any(|name| frame.function.contains(name))
            && is_in(frame, &["runtime"])
    };
    match scheduler {
        Some(index) if frames.iter().any(drops_tasks) => StackContext::ShuttingDown(index),
        Some(index) => StackContext::Scheduled(index),
        None => StackContext::Outside,
    }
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

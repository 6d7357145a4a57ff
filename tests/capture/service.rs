//! A watched service with default settings, on our runtime or on tokio.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use loopwatch::Watch;
use loopwatch::record::{Cause, Stall};
use loopwatch::tokio::TokioWatch;

use crate::shared::{ms, wait_for};

/// Evaluates the expression, and gives the line that it is on.
macro_rules! line_of {
    ($expression:expr) => {{
        let _ = $expression;
        std::hint::black_box(line!())
    }};
}
pub(crate) use line_of;

pub enum Service {
    Ours(loopwatch::Runtime),
    Tokio(tokio::runtime::Runtime, TokioWatch),
}

/// Runs `test` on each kind of service in turn.
pub fn on_each_runtime(test: impl Fn(&Service)) {
    test(&Service::tokio());
    test(&Service::ours());
}

impl Service {
    pub fn ours() -> Self {
        Self::Ours(loopwatch::Runtime::builder().loops(1).build().unwrap())
    }

    pub fn tokio() -> Self {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_time().build().unwrap();
        let watch = runtime.block_on(async { loopwatch::tokio::watch_current() }).unwrap();
        let service = Self::Tokio(runtime, watch);
        service.run(|| ());
        service
    }

    pub fn watch(&self) -> &Watch {
        match self {
            Self::Ours(runtime) => runtime.watch(),
            Self::Tokio(_, watch) => watch,
        }
    }

    /// Runs `handler` as a task with no name.
    pub fn run<T: Send + 'static>(&self, handler: impl FnOnce() -> T + Send + 'static) -> T {
        let task = async { handler() };
        match self {
            Self::Ours(runtime) => {
                runtime.block_on(async { loopwatch::spawn(task).await }).unwrap()
            }
            Self::Tokio(runtime, _) => runtime.block_on(runtime.spawn(task)).unwrap(),
        }
    }

    /// Runs `handler`, which gives the line at fault, until a stall of this cause has that line on
    /// its heaviest stack. On a crowded machine the watchdog can miss any one stall.
    #[track_caller]
    pub fn diagnose(
        &self,
        cause: Cause,
        handler: impl Fn() -> u32 + Clone + Send + 'static,
    ) -> Arc<Stall> {
        let file = std::panic::Location::caller().file();
        wait_for("a stall with its line", || {
            let line = self.run(handler.clone());
            std::thread::sleep(ms(50));
            self.stall_at(file, line).filter(|stall| stall.cause == cause)
        })
    }

    /// The newest stall that has this line on its heaviest stack.
    pub fn stall_at(&self, file: &str, line: u32) -> Option<Arc<Stall>> {
        let stalls = self.watch().report().stalls.into_iter().filter(|stall| {
            let mut frames = stall.stacks.iter().take(1).flat_map(|stack| &stack.frames);
            frames.any(|frame| (frame.file.as_deref(), frame.line) == (Some(file), Some(line)))
        });
        stalls.max_by_key(|stall| stall.id)
    }
}

/// Lets a handler and its test count for each other.
pub struct Counter(AtomicU32);

impl Counter {
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    pub fn add(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    pub fn get(&self) -> u32 {
        self.0.load(SeqCst)
    }
}

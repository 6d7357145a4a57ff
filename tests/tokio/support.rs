//! A watched tokio runtime whose stalls a test can wait for.

#[path = "../shared/mod.rs"]
mod shared;

use std::hint::black_box;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use loopwatch::record::{Cause, Stall};
use loopwatch::tokio::{Hooks, TokioWatch};
use loopwatch::{Builder, Watch};
use rustix::time::{ClockId, clock_gettime};
pub use shared::*;
use tokio::runtime::Runtime;

pub const THRESHOLD: Duration = ms(20);
/// Long enough for a watchdog on a crowded machine to get a look in.
pub const LONG: Duration = ms(300);
/// Under `--cfg tokio_unstable`, the hooks time every task.
pub const EXACT: bool = cfg!(tokio_unstable);

/// Evaluates the expression, and gives the line that it is on.
macro_rules! line_of {
    ($expression:expr) => {{
        let _ = $expression;
        line!()
    }};
}
pub(crate) use line_of;

pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

/// Computes for `time` of the thread's own CPU time.
#[inline(never)]
pub fn spin(time: Duration) {
    let end = cpu_time() + time;
    while cpu_time() < end {
        (0..2_000u64).for_each(|number| _ = black_box(number));
    }
}

/// The final records of one watch's stalls. Other tests' are in the same process's report.
#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<Vec<Stall>>>);

impl Recorder {
    pub fn watch(&self) -> Builder<Watch> {
        let recorder = self.clone();
        let keep = move |stall: &Stall| recorder.0.lock().unwrap().push(stall.clone());
        Watch::builder().threshold(THRESHOLD).log(false).on_stall_end(keep)
    }

    pub fn all(&self) -> Vec<Stall> {
        self.0.lock().unwrap().clone()
    }

    pub fn blamed(&self) -> Vec<Stall> {
        self.all().into_iter().filter(|stall| stall.cause.blames_code()).collect()
    }

    /// Waits for a stall that `is_it`, and takes it with all the others recorded so far.
    #[track_caller]
    pub fn take(&self, is_it: impl Fn(&Stall) -> bool) -> Stall {
        let deadline = Instant::now() + Duration::from_secs(30);
        wait_for("a stall", || {
            let all = self.all();
            let lines: Vec<_> = all.iter().map(Stall::to_string).collect();
            assert!(Instant::now() < deadline, "recorded only:\n{}", lines.join("\n"));
            all.into_iter().find(&is_it).inspect(|_| self.0.lock().unwrap().clear())
        })
    }

    #[track_caller]
    pub fn take_of(&self, cause: Cause) -> Stall {
        self.take(|stall| stall.cause == cause)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Workers(usize),
    CurrentThread,
    /// As under `#[tokio::main]`.
    NoHooks(usize),
}

pub const FLAVORS: [Flavor; 3] = [Flavor::Workers(2), Flavor::CurrentThread, Flavor::NoHooks(2)];

impl Flavor {
    pub fn builder(self) -> tokio::runtime::Builder {
        let mut builder = match self {
            Self::CurrentThread => tokio::runtime::Builder::new_current_thread(),
            Self::Workers(_) | Self::NoHooks(_) => tokio::runtime::Builder::new_multi_thread(),
        };
        if let Self::Workers(count) | Self::NoHooks(count) = self {
            builder.worker_threads(count);
        }
        builder.enable_all();
        builder
    }

    /// Whether a task that nobody named is timed all the same.
    pub fn is_exact(self) -> bool {
        EXACT && !matches!(self, Self::NoHooks(_))
    }
}

pub struct Fixture {
    pub runtime: Runtime,
    pub watch: TokioWatch,
    pub recorder: Recorder,
}

impl Fixture {
    pub fn new(flavor: Flavor) -> Self {
        Self::with(flavor, |watch| watch, |hooks| hooks)
    }

    pub fn with(
        flavor: Flavor,
        settings: impl FnOnce(Builder<Watch>) -> Builder<Watch>,
        hooks: impl FnOnce(Hooks) -> Hooks,
    ) -> Self {
        let (recorder, mut builder) = (Recorder::default(), flavor.builder());
        let watch = settings(recorder.watch()).build().unwrap();
        let watch = match flavor {
            Flavor::NoHooks(_) => TokioWatch::from(watch),
            _ => hooks(Hooks::new(watch)).install(&mut builder),
        };
        let runtime = builder.build().unwrap();
        watch.attach(runtime.handle());
        Self { runtime, watch, recorder }
    }

    /// Runs `work` in a task, which is named if `name` is given.
    pub fn run<T: Send + 'static>(
        &self,
        name: Option<&str>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let task = match name {
            Some(name) => self.runtime.spawn(loopwatch::named(name, async { work() })),
            None => self.runtime.spawn(async { work() }),
        };
        self.runtime.block_on(task).unwrap()
    }

    /// Shuts down, and gives every stall that there was.
    pub fn finish(self) -> Recorder {
        // A callback's thread may be slow, but the order of its calls is kept.
        let last = self.watch.clone();
        drop(self.runtime);
        std::thread::spawn(move || {
            let thread = last.register_thread().unwrap();
            thread.begin("the last");
            std::thread::sleep(THRESHOLD * 2);
        })
        .join()
        .unwrap();
        let is_last = |stall: &Stall| stall.handler.as_deref() == Some("the last");
        wait_for("the last stall", || self.recorder.all().into_iter().find(is_last));
        self.recorder.0.lock().unwrap().retain(|stall| !is_last(stall));
        self.recorder
    }
}

#[track_caller]
pub fn assert_site(stall: &Stall, file: &str, line: u32) {
    let location = stall.site.as_ref().map(|site| site.location());
    assert_eq!(location, Some(format!("{file}:{line}")), "{stall}");
}

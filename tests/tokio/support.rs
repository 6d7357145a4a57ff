//! A watched tokio runtime whose stalls a test can wait for.

#[path = "../diagnosis/usage.rs"]
mod usage;

use std::fmt::Debug;
use std::hint::black_box;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use loopwatch::record::{Cause, Stall};
use loopwatch::tokio::{Hooks, TokioWatch};
use loopwatch::{Builder, Watch};
use tokio::runtime::Runtime;
pub use usage::*;

pub use crate::shared::*;

pub const THRESHOLD: Duration = ms(20);
/// Long enough for the watchdog to take a stack, even on a crowded machine.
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

/// Keeps the final records of one watch's stalls. The process's report has other tests' too.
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

    /// Waits for a stall that matches, and gives it. The others recorded so far are discarded.
    #[track_caller]
    pub fn take(&self, is_it: impl Fn(&Stall) -> bool) -> Stall {
        let deadline = Instant::now() + Duration::from_secs(30);
        wait_for("a stall", || {
            let all = self.all();
            assert!(Instant::now() < deadline, "recorded only:\n{}", describe(&all));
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

/// The flavours in which one thread runs every task.
pub const ONE_THREAD: [Flavor; 3] = [Flavor::Workers(1), Flavor::CurrentThread, Flavor::NoHooks(1)];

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

/// Runs `test` for all the cases at once, since they mostly sleep. Each thread is named for its case.
pub fn for_each_case<T: Debug + Send>(cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    std::thread::scope(|scope| {
        for case in cases {
            let thread = std::thread::Builder::new().name(format!("{case:?}"));
            thread.spawn_scoped(scope, || test(case)).unwrap();
        }
    });
}

/// Runs `work` under a frame by which [`Fixture::finish`] knows the guilty twin's stall.
#[inline(never)]
pub fn guilty(work: impl FnOnce()) {
    work();
    black_box(());
}

/// A tokio runtime with a watch attached.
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
        Self::build(flavor, flavor.builder(), settings, hooks)
    }

    /// As [`Self::with`], from the flavour's builder with further settings of tokio's.
    pub fn build(
        flavor: Flavor,
        mut builder: tokio::runtime::Builder,
        settings: impl FnOnce(Builder<Watch>) -> Builder<Watch>,
        hooks: impl FnOnce(Hooks) -> Hooks,
    ) -> Self {
        let recorder = Recorder::default();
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

    /// Runs the test's guilty twin in a named task and in an unnamed one, and requires that both are
    /// blamed. Then it shuts down, and gives every other stall that there was.
    ///
    /// The twin must do its blocking inside [`guilty`].
    #[track_caller]
    pub fn finish<F>(self, twin: impl Fn() -> F) -> Vec<Stall>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.runtime.block_on(self.runtime.spawn(loopwatch::named("twin", twin()))).unwrap();
        self.runtime.block_on(self.runtime.spawn(twin())).unwrap();
        drop(self.runtime);

        // Callbacks keep their order, so one more stall marks the end of the runtime's.
        self.watch.report();
        self.watch.set_threshold(THRESHOLD).unwrap();
        std::thread::spawn(move || {
            let thread = self.watch.register_thread().unwrap();
            thread.begin("the last");
            std::thread::sleep(THRESHOLD * 2);
        })
        .join()
        .unwrap();
        let is_last = |stall: &Stall| stall.handler.as_deref() == Some("the last");
        wait_for("the last stall", || self.recorder.all().into_iter().find(is_last));

        let is_twin = |stall: &Stall| {
            let mut frames = stall.stacks.iter().take(1).flat_map(|stack| &stack.frames);
            stall.site.is_some() && frames.any(|frame| frame.name().contains("support::guilty"))
        };
        let (twins, others): (Vec<_>, Vec<_>) =
            self.recorder.all().into_iter().filter(|stall| !is_last(stall)).partition(is_twin);
        let named = twins.iter().filter(|stall| stall.handler.as_deref() == Some("twin")).count();
        assert_eq!(
            (named, twins.len()),
            (1, 2),
            "each guilty twin must be blamed once:\n{}\nThe other stalls:\n{}",
            describe(&twins),
            describe(&others)
        );
        others
    }
}

/// Each stall as it is logged, with its start and its time split.
pub fn describe<'a>(stalls: impl IntoIterator<Item = &'a Stall>) -> String {
    let describe = |it: &Stall| format!("{it}\n     at {:.4}: {:.4?}\n", it.started_at, it.time);
    stalls.into_iter().map(describe).collect()
}

#[track_caller]
pub fn assert_site(stall: &Stall, file: &str, line: u32) {
    let location = stall.site.as_ref().map(|site| site.location());
    assert_eq!(location, Some(format!("{file}:{line}")), "{stall}");
}

/// How many loops the process watches now.
pub fn watched_loops() -> usize {
    use prometheus::core::Collector;
    let families = loopwatch::Metrics::new().collect();
    let family = families.iter().find(|it| it.name() == "loopwatch_stalled_seconds");
    family.map_or(0, |family| family.get_metric().len())
}

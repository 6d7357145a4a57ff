//! A stall as users see it: in callbacks, in `/api/stalls` and in saved reports.

pub(crate) mod holder;
pub(crate) mod text;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use holder::Holder;

/// The format of [`Report`]. Within a version, fields are only ever added.
pub const REPORT_VERSION: u32 = 1;

/// Running samples may stand for at most this many times the CPU time that they cover.
pub(crate) const MAX_STRETCH: f64 = 8.0;

/// The body of `/api/stalls`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The format's version.
    pub version: u32,
    /// The newest stalls, ongoing ones included, oldest first.
    pub stalls: Vec<Arc<Stall>>,
    /// The newest jobs that ran past their worker pool's limit. They are not loop stalls.
    #[serde(default)]
    pub slow_jobs: Vec<Arc<Stall>>,
    /// The build id of the executable, in hex, if it has one.
    #[serde(default)]
    pub build_id: Option<Arc<str>>,
    /// The `own_code` setting, so that [`Self::symbolize`] blames what the service would have.
    #[serde(default)]
    pub own_code: Vec<String>,
}

impl Report {
    pub(crate) fn empty() -> Self {
        Self {
            version: REPORT_VERSION,
            stalls: Vec::new(),
            slow_jobs: Vec::new(),
            build_id: None,
            own_code: Vec::new(),
        }
    }
}

/// One episode in which a loop kept work waiting.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Stall {
    /// Unique in the process, and the same from a stall's start to its end.
    pub id: u64,
    /// The loop's number, as in the `loop` label. None for a pool's job.
    #[serde(rename = "loop")]
    pub loop_number: Option<usize>,
    /// The worker pool, for a job.
    pub pool: Option<Arc<str>>,
    /// What was running. None if no one handler was, as in an overload.
    pub handler: Option<String>,
    /// Why it stalled.
    pub cause: Cause,
    /// Whether it is still going on.
    pub ongoing: bool,
    /// True if the thread marks no handlers, so that this may be many short ones.
    pub suspected: bool,
    /// The reason given to [`expect_blocking`](crate::expect_blocking), if it was inside that.
    pub expected: Option<String>,
    /// When it began, in seconds since the Unix epoch.
    pub started_at: f64,
    /// How long it has lasted.
    pub duration_seconds: f64,
    /// The system call in which it spent most time.
    pub syscall: Option<String>,
    /// What it waited on: a path, a peer's address, a child. For `starved`, what withheld the CPU.
    pub resource: Option<String>,
    /// Where the duration went.
    pub time: TimeSplit,
    /// The line to blame. None when no code is, or when there is no stack to name it from.
    pub site: Option<Site>,
    /// The function outside the application's own code that the site called, and that held most of
    /// the time.
    pub call: Option<Arc<str>>,
    /// The application's own lines under the site, the hottest first.
    pub lines: Vec<Line>,
    /// For a lock wait, the thread that held the lock, if it was found.
    pub holder: Option<Holder>,
    /// True if no other thread held the lock, so that a suspended task's guard must have.
    pub held_by_task: bool,
    /// If the wait is in a deadlock, or behind one, its threads and where each of them waits.
    pub deadlock: Vec<Holder>,
    /// What to do about it, in one line.
    pub fix: String,
    /// The stacks that were sampled, the longest held first.
    pub stacks: Vec<Stack>,
    /// How long after its start the first stack was taken.
    pub first_stack_seconds: Option<f64>,
    /// Why a stack, a name or a line is missing, and how to get it.
    pub note: Option<String>,
    /// For an overload, the handlers that took most of the time.
    pub contributors: Vec<Contributor>,
    /// For a long lock wait, what the other threads were doing.
    pub other_threads: Vec<ThreadGroup>,
}

/// Why a loop stalled.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Cause {
    /// The handler computed, in user space or in the kernel.
    Cpu,
    /// It slept.
    Sleep,
    /// It waited on a futex: a mutex, a channel, a condition variable or a thread.
    Lock,
    /// It did file I/O, or waited for a file.
    File,
    /// It waited on a socket or a blocking client, or resolved a name.
    Network,
    /// It waited on a pipe or a terminal.
    Pipe,
    /// It spawned a child process, or waited for one.
    Process,
    /// It waited for a page of memory.
    Memory,
    /// It blocked in some other call.
    #[default]
    Wait,
    /// No handler was slow, but many together kept work waiting.
    Overload,
    /// The thread was runnable and had no CPU.
    Starved,
    /// The whole process stood still.
    Paused,
}

impl Cause {
    /// Every cause.
    pub const ALL: [Self; 12] = {
        use Cause::*;
        [Cpu, Sleep, Lock, File, Network, Pipe, Process, Memory, Wait, Overload, Starved, Paused]
    };

    /// The name in JSON and in the `cause` label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Sleep => "sleep",
            Self::Lock => "lock",
            Self::File => "file",
            Self::Network => "network",
            Self::Pipe => "pipe",
            Self::Process => "process",
            Self::Memory => "memory",
            Self::Wait => "wait",
            Self::Overload => "overload",
            Self::Starved => "starved",
            Self::Paused => "paused",
        }
    }

    /// Whether one handler's code is at fault, and not the load or the machine.
    pub fn blames_code(self) -> bool {
        !matches!(self, Self::Overload | Self::Starved | Self::Paused)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The parts of a stall, in seconds. They add up to its duration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TimeSplit {
    /// Running on a CPU.
    pub cpu: f64,
    /// Waiting in a system call or a page fault.
    pub blocked: f64,
    /// Runnable, with no CPU.
    pub run_queue: f64,
    /// Stopped with the whole process.
    pub paused: f64,
}

/// The narrowest piece of the application's own code that holds nearly all of a stall.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Site {
    /// The same in every stall of one bug, on every host, and after an edit elsewhere.
    pub id: String,
    /// The function or, in a stripped binary, an address such as `shop+0x5a3f0`.
    pub function: Arc<str>,
    /// Its file, from the workspace's root. None in a build without line tables.
    pub file: Option<Arc<str>>,
    /// The line, or the function's hottest one. None in a build without line tables.
    pub line: Option<u32>,
    /// The id in the service's own log and metrics, if [`Report::symbolize`] has given it another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub live_id: Option<String>,
}

impl Site {
    /// Whether it is in a stripped binary, so that an address stands for its function.
    pub(crate) fn is_address(&self) -> bool {
        self.file.is_none() && self.function.contains("+0x")
    }

    /// `file:line`, or nothing in a build without line tables.
    pub fn location(&self) -> String {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{file}:{line}"),
            (file, _) => file.as_deref().unwrap_or_default().to_owned(),
        }
    }
}

/// A line of the application's own code, and its share of a stall.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Line {
    /// The function.
    pub function: Arc<str>,
    /// Its file. None in a build without line tables.
    pub file: Option<Arc<str>>,
    /// Its line. None in a build without line tables.
    pub line: Option<u32>,
    /// The time spent on the line, and in the library code that it called.
    pub seconds: f64,
}

impl Line {
    /// How many lines a stall or a site lists.
    const MAX: usize = 8;

    /// Adds up the lines that are the same, and keeps the hottest, in order.
    pub(crate) fn hottest(lines: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut totals = BTreeMap::new();
        for Self { function, file, line, seconds } in lines {
            *totals.entry((file, line, function)).or_insert(0.0) += seconds;
        }
        let line = |((file, line, function), seconds)| Self { function, file, line, seconds };
        let mut hottest: Vec<_> = totals.into_iter().map(line).collect();
        hottest.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        hottest.truncate(Self::MAX);
        hottest.shrink_to_fit();
        hottest
    }
}

/// A stack, and the time for which it stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Stack {
    /// Its share of the stall.
    pub seconds: f64,
    /// What the thread was doing here: `cpu`, or the kind of wait.
    pub cause: Cause,
    /// Whether the outer frames could not be found.
    pub truncated: bool,
    /// How many of the frames are the handler's. The rest called the loop.
    pub handler_frames: usize,
    /// Innermost first, inlined ones included.
    pub frames: Vec<Arc<Frame>>,
}

/// One function on a stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Frame {
    /// None if the binary has no symbol for it.
    pub function: Option<Arc<str>>,
    /// The source file.
    pub file: Option<Arc<str>>,
    /// The line in it.
    pub line: Option<u32>,
    /// Whether it was inlined into the next frame.
    pub inlined: bool,
    /// Whether it is the application's own code.
    pub own: bool,
    /// The file name of the executable or library.
    pub module: Option<Arc<str>>,
    /// That file's build id, in hex.
    pub build_id: Option<Arc<str>>,
    /// The address in that file, as `addr2line` takes it.
    pub offset: u64,
    /// These stand for the function and for its line, on every host and after an edit elsewhere.
    #[serde(skip)]
    pub(crate) function_id: u32,
    #[serde(skip)]
    pub(crate) line_id: u32,
    #[serde(skip)]
    pub(crate) kind: FrameKind,
    #[serde(skip)]
    pub(crate) gap: Gap,
}

/// What the binary could not say of a frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(loopwatch_shell, allow(dead_code, reason = "only a running watch reads machine code"))]
pub(crate) enum Gap {
    #[default]
    None,
    /// Its name, since the executable is stripped.
    Symbol(Outline),
    /// Its line, since the split part of its debug information was not found.
    SplitPart,
    /// Its line, since the debug information could not be inflated.
    Compressed,
    /// Whether it is the application's own, since the build gave several crates one path.
    Owner,
}

/// What the machine code tells of a function that has no symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Outline {
    /// The offset of its first instruction.
    pub start: u64,
    pub author: Author,
    /// Whether it holds the body of an async function or block, or polls a task.
    pub is_async: bool,
    /// Whether this frame's call is through a pointer.
    pub calls_pointer: bool,
}

/// Whose source files a function's panics name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(loopwatch_shell, allow(dead_code, reason = "only a running watch reads machine code"))]
pub(crate) enum Author {
    /// At least one is the application's.
    Own,
    Library,
    /// It has no panics.
    Unknown,
}

/// What a frame's function is, as far as choosing a site goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum FrameKind {
    #[default]
    Plain,
    /// The body of an async function, block or closure.
    Async,
    /// The destructor of such a body's future.
    FutureDrop,
}

impl Frame {
    /// Its function or, with no symbol, its module and offset.
    pub fn name(&self) -> Cow<'_, str> {
        let address = || format!("{}+{:#x}", self.module.as_deref().unwrap_or("?"), self.offset);
        self.function.as_deref().map_or_else(|| address().into(), Cow::from)
    }
}

/// A handler's share of an overload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Contributor {
    /// Its name.
    pub handler: String,
    /// The time that it ran for.
    pub seconds: f64,
}

/// Threads that are doing the same thing in the same place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ThreadGroup {
    /// The threads.
    pub threads: Vec<Thread>,
    /// What they are doing.
    pub state: ThreadState,
    /// The system call that they are blocked in.
    pub syscall: Option<String>,
    /// Their stack, innermost first.
    pub frames: Vec<Arc<Frame>>,
    /// Whether the outer frames could not be found.
    pub truncated: bool,
    /// Why there is no stack.
    pub note: Option<String>,
}

/// A thread in a dump.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Thread {
    /// The kernel's id.
    pub tid: i32,
    /// The kernel's name for it.
    pub name: String,
    /// Its number, if it is a watched loop.
    #[serde(rename = "loop")]
    pub loop_number: Option<usize>,
    /// What it is running, if it is watched.
    pub handler: Option<String>,
}

/// What a thread is doing.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ThreadState {
    /// It is on a CPU, or waiting for one.
    #[default]
    Running,
    /// It is waiting in a system call or a page fault.
    Blocked,
    /// It is a watched thread with nothing to do.
    Idle,
}

/// The stalls of one site: an entry of `/api/sites`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SiteSummary {
    /// The site.
    #[serde(flatten)]
    pub site: Site,
    /// The handler that has most of its time, or a recent one if none has half.
    pub handler: String,
    /// The cause, chosen in the same way.
    pub cause: Cause,
    /// True while every one of its stalls is only suspected.
    pub suspected: bool,
    /// How many stalls it has had.
    pub count: u64,
    /// Their total length.
    pub total_seconds: f64,
    /// The longest.
    pub worst_seconds: f64,
    /// When the first began, in seconds since the Unix epoch.
    pub first_seen: f64,
    /// When the newest began.
    pub last_seen: f64,
    /// The call that goes with the cause.
    pub call: Option<Arc<str>>,
    /// Its hottest lines, with their time in all its stalls.
    pub lines: Vec<Line>,
    /// What to do about it, in one line.
    pub fix: String,
}

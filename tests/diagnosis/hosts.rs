//! Runs one test on plain tokio and on our runtime, each with perf and without.

use std::process::{Child, Stdio};

use loopwatch::{Runtime, Watch};

use crate::process::{refuse, role, unprivileged};
use crate::shared::{Running, TEST_TIMEOUT};

const ROLES: [&str; 4] = ["tokio", "tokio, no perf", "ours", "ours, no perf"];

/// A watched runtime, with the settings of the environment. Its tasks have no names.
pub enum Host {
    Tokio(tokio::runtime::Runtime, Watch),
    Ours(Runtime, std::cell::Cell<usize>),
}

impl Host {
    /// Starts the runtime of this process's role, with that many threads for handlers.
    pub fn start(threads: usize) -> Self {
        if role().unwrap().starts_with("ours") {
            return Self::Ours(Runtime::builder().loops(threads + 1).build().unwrap(), 0.into());
        }
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(threads).enable_all().build().unwrap();
        let watch = runtime.block_on(async { loopwatch::tokio::watch_current().unwrap() });
        Self::Tokio(runtime, (*watch).clone())
    }

    pub fn watch(&self) -> &Watch {
        match self {
            Self::Tokio(_, watch) => watch,
            Self::Ours(runtime, _) => runtime.watch(),
        }
    }

    /// Runs `handler` on a thread that is free, and returns once it has begun.
    pub fn begin(&self, handler: impl FnOnce() + Send + 'static) {
        let (begun, has_begun) = std::sync::mpsc::channel();
        let task = async move {
            begun.send(()).unwrap();
            handler();
        };
        match self {
            Self::Tokio(runtime, _) => drop(runtime.spawn(task)),
            Self::Ours(runtime, used) => {
                used.set(used.get() + 1);
                runtime.handle().loops()[used.get()].spawn(task);
            }
        }
        has_begun.recv().unwrap();
    }
}

/// Runs `service` in a process for each role, and `check` here on each process. What `service`
/// returns lives until the process is killed.
pub fn on_each_host<T>(
    variables: &[(&str, &str)],
    service: impl FnOnce() -> T,
    check: impl Fn(&mut Child),
) {
    if let Some(role) = role() {
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
        unsafe { libc::alarm(TEST_TIMEOUT.as_secs() as u32) };
        if role.ends_with("no perf") {
            refuse(&[libc::SYS_perf_event_open]);
        }
        let _kept = service();
        loop {
            std::thread::park();
        }
    }
    let start = |role| {
        let mut command = unprivileged(role);
        command.envs(variables.iter().copied()).stdin(Stdio::piped());
        (role, Running(command.spawn().unwrap()))
    };
    for (role, mut process) in ROLES.map(start) {
        println!("on {role}");
        check(&mut process.0);
    }
}

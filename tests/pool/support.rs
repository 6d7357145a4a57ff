//! What the pool tests share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use loopwatch::Runtime;
use loopwatch::pool::{Builder, Pool};
use parking_lot::{Condvar, Mutex};

/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn run<F: Future>(future: F) -> F::Output {
    let runtime = Runtime::builder().loops(1).build().unwrap();
    runtime.block_on(async { loopwatch::time::timeout(PATIENCE, future).await.expect("it hung") })
}

/// A pool named after the calling test, since names are the process's.
pub fn pool() -> Builder {
    Pool::builder(std::thread::current().name().unwrap())
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// The threads that the kernel lists under a pool's name, which must be short.
pub fn threads_of(pool: &str) -> usize {
    let name = format!("pool-{pool}\n");
    let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    let names = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("comm")).ok());
    names.filter(|found| *found == name).count()
}

/// Holds jobs until it is opened.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<(usize, bool)>, Condvar)>);

impl Gate {
    pub fn job(&self) -> impl FnOnce() + Send + use<> {
        let gate = self.clone();
        move || {
            let mut state = gate.0.0.lock();
            state.0 += 1;
            gate.0.1.wait_while(&mut state, |(_, open)| !*open);
        }
    }

    pub fn arrived(&self) -> usize {
        self.0.0.lock().0
    }

    #[track_caller]
    pub fn wait_for(&self, jobs: usize) {
        wait_until("the jobs reached the gate", || self.arrived() >= jobs);
    }

    pub fn open(&self) {
        self.0.0.lock().1 = true;
        self.0.1.notify_all();
    }
}

/// Runs the calling test again in a process of its own, with these variables. Returns true there,
/// and false here once that has passed.
pub fn is_alone_with(variables: &[(&str, &str)]) -> bool {
    const MARK: &str = "POOL_TEST_ALONE";
    if let Ok(mark) = std::env::var(MARK) {
        return mark == format!("{variables:?}");
    }
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact"]);
    command.env(MARK, format!("{variables:?}")).envs(variables.iter().copied());
    let output = String::from_utf8(command.output().unwrap().stdout).unwrap();
    assert!(output.contains("ok. 1 passed"), "{output}");
    false
}

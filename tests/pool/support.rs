//! What the pool tests share.

#[path = "../shared/mod.rs"]
mod shared;

use std::sync::Arc;

use loopwatch::Runtime;
use loopwatch::pool::{Builder, Pool};
use parking_lot::{Condvar, Mutex};
pub use shared::*;

pub fn run<F: Future>(future: F) -> F::Output {
    let runtime = Runtime::builder().loops(1).build().unwrap();
    runtime
        .block_on(async { loopwatch::time::timeout(TEST_TIMEOUT, future).await.expect("it hung") })
}

/// A pool named after the calling test, since names are the process's.
pub fn pool() -> Builder {
    Pool::builder(std::thread::current().name().unwrap())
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

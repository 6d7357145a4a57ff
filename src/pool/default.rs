//! The pool named "default", which the runtimes of a process share.

use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;

use super::handle::Pool;
use super::job::Job;
use super::scheduler::Phase;
use super::settings::Settings;

pub const NAME: &str = "default";

/// How long dropping the last runtime waits for the default pool's jobs.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

static POOL: LazyLock<Pool> = LazyLock::new(|| Pool::open(NAME, Settings::default()));
/// How many [`DefaultPoolGuard`]s exist, which is one for each live runtime.
static GUARDS: Mutex<usize> = Mutex::new(0);
/// The library's other pools, such as the resolver's, which close with the last runtime.
static LIBRARY_POOLS: Mutex<Vec<Pool>> = Mutex::new(Vec::new());

pub fn pool() -> &'static Pool {
    &POOL
}

/// Holds `pool` open until the last runtime is dropped.
pub(crate) fn keep_for_the_runtimes(pool: Pool) {
    let mut kept = LIBRARY_POOLS.lock();
    kept.retain(|other| other.name() != pool.name());
    kept.push(pool);
}

/// Runs `work`, which may block, on the pool named "default". It works from any thread.
///
/// ```
/// # loopwatch::Runtime::new()?.block_on(async {
/// let hosts = loopwatch::spawn_blocking(|| std::fs::read_to_string("/etc/hosts")).await?;
/// # std::io::Result::Ok(())
/// # })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[track_caller]
pub fn spawn_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Job<T> {
    pool().spawn(work)
}

/// Keeps the default pool open for one runtime. Its threads exit when the last guard is dropped.
#[derive(Debug)]
pub(crate) struct DefaultPoolGuard(());

impl DefaultPoolGuard {
    /// Opens the default pool. `adjust` changes and checks its settings. It starts from the
    /// defaults, or from the current settings if another runtime is alive.
    pub fn hold<E>(adjust: impl FnOnce(&mut Settings) -> Result<(), E>) -> Result<Self, E> {
        let (mut guards, scheduler) = (GUARDS.lock(), pool().scheduler());
        let mut settings = if *guards == 0 { Settings::default() } else { scheduler.settings() };
        adjust(&mut settings)?;
        scheduler.configure(settings);
        scheduler.set_phase(Phase::Open);
        *guards += 1;
        Ok(Self(()))
    }
}

impl Drop for DefaultPoolGuard {
    fn drop(&mut self) {
        let mut guards = GUARDS.lock();
        *guards -= 1;
        if *guards == 0 {
            pool().scheduler().set_phase(Phase::NoRuntime);
            LIBRARY_POOLS.lock().clear();
            drop(guards);
            // Jobs that outlast the timeout are not cancelled. Their threads exit when they finish.
            pool().scheduler().await_termination(DRAIN_TIMEOUT);
        }
    }
}

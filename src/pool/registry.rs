//! The list of the process's pools, by name.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::default;
use super::handle::{Pool, PoolInner};
use super::scheduler::PoolScheduler;
use super::settings::Settings;

/// How many pools may be open besides the default one. There is a limit because each adds a dozen
/// metric series.
const MAX_POOLS: usize = 1024;

/// A pool is listed for as long as it has a handle or a thread.
struct ListedPool {
    inner: Weak<PoolInner>,
    scheduler: Weak<PoolScheduler>,
}

static POOLS: Mutex<BTreeMap<Arc<str>, ListedPool>> = Mutex::new(BTreeMap::new());

impl ListedPool {
    fn is_open(&self) -> bool {
        self.scheduler.upgrade().is_some_and(|scheduler| !scheduler.is_closed())
    }
}

pub fn add(name: &str, settings: Settings) -> io::Result<Pool> {
    let mut pools = POOLS.lock();
    if name == default::NAME || pools.get(name).is_some_and(ListedPool::is_open) {
        let message = format!("there is already a pool named {name:?}: `Pool::named` finds it");
        return Err(io::Error::new(io::ErrorKind::AlreadyExists, message));
    }
    if pools.len() >= MAX_POOLS {
        pools.retain(|_, entry| entry.is_open());
    }
    if pools.len() >= MAX_POOLS {
        return Err(io::Error::other(format!(
            "pool {name:?}: the process already has {MAX_POOLS} pools"
        )));
    }
    let pool = Pool::open(name, settings);
    let entry =
        ListedPool { inner: Arc::downgrade(&pool.0), scheduler: Arc::downgrade(pool.scheduler()) };
    pools.insert(pool.scheduler().name.clone(), entry);
    Ok(pool)
}

impl Pool {
    /// Finds the open pool with this name. There is always one named "default".
    pub fn named(name: &str) -> Option<Self> {
        if name == default::NAME {
            return Some(default::pool().clone());
        }
        let inner = POOLS.lock().get(name)?.inner.upgrade();
        inner.map(Pool).filter(|pool| !pool.scheduler().is_closed())
    }
}

/// Returns the default pool, and then the others in order of name.
pub fn all() -> Vec<Arc<PoolScheduler>> {
    let mut all = vec![default::pool().scheduler().clone()];
    all.extend(POOLS.lock().values().filter_map(|entry| entry.scheduler.upgrade()));
    all
}

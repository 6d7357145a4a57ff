//! The process's pools, by name.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::default;
use super::handle::{Owner, Pool};
use super::settings::Settings;
use super::shared::Shared;

/// Pools open at once, besides the default one. Each is a dozen series of metrics.
const MAX_POOLS: usize = 1024;

/// A pool is listed for as long as it has a handle or a thread.
struct Entry {
    owner: Weak<Owner>,
    shared: Weak<Shared>,
}

static POOLS: Mutex<BTreeMap<Arc<str>, Entry>> = Mutex::new(BTreeMap::new());

impl Entry {
    fn is_open(&self) -> bool {
        self.shared.upgrade().is_some_and(|shared| !shared.is_closed())
    }
}

pub fn add(name: &str, settings: Settings) -> io::Result<Pool> {
    let mut pools = POOLS.lock();
    if name == default::NAME || pools.get(name).is_some_and(Entry::is_open) {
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
    let entry = Entry { owner: Arc::downgrade(&pool.0), shared: Arc::downgrade(pool.shared()) };
    pools.insert(pool.shared().name.clone(), entry);
    Ok(pool)
}

pub fn find(name: &str) -> Option<Pool> {
    if name == default::NAME {
        return Some(default::pool().clone());
    }
    let owner = POOLS.lock().get(name)?.owner.upgrade();
    owner.map(Pool).filter(|pool| !pool.shared().is_closed())
}

/// The default pool, and then the others by name.
pub fn all() -> Vec<Arc<Shared>> {
    let mut all = vec![default::pool().shared().clone()];
    all.extend(POOLS.lock().values().filter_map(|entry| entry.shared.upgrade()));
    all
}

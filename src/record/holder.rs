//! The thread that held a lock while a loop waited for it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The thread that held a lock, and where it spent the wait.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Holder {
    /// The kernel's name for the thread.
    pub thread: String,
    /// The function in which it spent the wait.
    pub function: Option<Arc<str>>,
    /// That function's file.
    pub file: Option<Arc<str>>,
    /// The line in it.
    pub line: Option<u32>,
    /// What it was doing there, in words, such as `reading /srv/stock.csv`.
    pub doing: Option<String>,
    /// True if it is proved to have held the lock, and false if that is only likely.
    pub certain: bool,
}

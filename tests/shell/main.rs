//! The shell of the API that other systems get. `scripts/test-shell` runs these tests on Linux.

#![cfg(loopwatch_shell)]

#[allow(dead_code, reason = "only some of it is used here")]
#[path = "../shared/child.rs"]
mod child;
#[cfg(target_os = "linux")]
mod symbolize;
mod testing;
mod watch;

//! The watch on a stock tokio, on any thread, and in tests.

mod attach;
mod calls;
mod culprits;
mod examples;
#[path = "../diagnosis/faults.rs"]
#[allow(dead_code, reason = "only some of the faults are planted here")]
mod faults;
mod hooks;
mod innocent;
mod metrics;
#[path = "../diagnosis/process.rs"]
#[allow(dead_code, unused_imports, unsafe_code, clippy::undocumented_unsafe_blocks)]
mod process;
mod reach;
#[path = "../shared/mod.rs"]
mod shared;
mod shutdown;
mod sites;
mod stripped;
mod support;
mod testing;
mod threads;

//! The watch on a stock tokio, on any thread, and in tests.

mod culprits;
mod examples;
mod hooks;
mod innocent;
mod metrics;
mod support;
mod testing;
mod threads;

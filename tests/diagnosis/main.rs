//! The watch, tried on real threads. Each test has a process of its own, since a process has one watch.

#![allow(unsafe_code, unused_unsafe, clippy::undocumented_unsafe_blocks)]

mod application;
mod assembly;
mod blocked_log;
mod culprit;
mod delays;
mod deployment;
mod end_of_life;
mod exit;
mod faults;
mod fork;
mod harm;
mod holders;
mod hosts;
mod inheritance;
mod innocent;
mod libraries;
mod logging;
mod lookalikes;
mod many_loops;
mod metrics;
mod process;
mod quota;
mod settings;
#[path = "../shared/mod.rs"]
mod shared;
mod usage;
mod watching;

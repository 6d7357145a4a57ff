//! Taking stacks must neither wait for a handler nor harm it. These tests have an allocator of their
//! own, and each has its own process.

#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod allocator;
mod held_up;
mod io_uring;
mod kernel_locks;
mod losses;
#[allow(dead_code, reason = "the diagnosis tests use the rest")]
#[path = "../diagnosis/process.rs"]
mod process;
mod seccomp;
mod service;
#[path = "../shared/mod.rs"]
mod shared;
mod truncation;

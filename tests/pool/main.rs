//! Worker pools, with real threads.

mod jobs;
mod lifecycle;
mod queue;
mod support;

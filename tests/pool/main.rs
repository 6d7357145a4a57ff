//! Worker pools, with real threads.

mod advice;
mod jobs;
mod lifecycle;
mod queue;
mod support;

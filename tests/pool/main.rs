//! Worker pools, with real threads.

mod advice;
mod default_pool;
mod jobs;
mod lifecycle;
mod queue;
mod support;
mod watched;

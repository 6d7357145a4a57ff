//! Worker pools, with real threads.

mod advice;
mod default_pool;
mod example;
mod jobs;
mod lifecycle;
mod pipeline;
mod queue;
mod support;
mod watched;

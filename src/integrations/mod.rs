//! The watch on threads that are not ours: tokio's workers, and any thread that marks its handlers.

pub mod thread;
#[cfg(feature = "tokio")]
pub mod tokio;

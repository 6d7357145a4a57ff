//! The event loop: its turn, tasks, timers and readiness, and the group of loops.

pub mod budget;
mod context;
mod event_loop;
mod group;
mod handle;
mod join;
mod mailbox;
mod poller;
mod readiness;
mod ready_queue;
mod remote;
mod source;
mod spawn;
pub mod stats;
pub mod task;
mod tasks;
pub mod time;
mod timers;
mod waker;

pub use group::Group;
pub use handle::{Handle, LoopHandle};
pub use join::{JoinError, JoinHandle};
pub use readiness::Direction;
pub use source::Source;
pub use spawn::{spawn, spawn_named, yield_now};

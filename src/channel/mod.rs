//! Channels and pipelines, in the manner of Netty.
//!
//! A channel is a connection that belongs to one loop for life. What arrives passes through its
//! [`Pipeline`] of [`InboundHandler`]s from head to tail, and what is written passes through its
//! [`OutboundHandler`]s from tail to head.
//!
//! ```no_run
//! use loopwatch::channel::{Lines, ServerBootstrap, on_read};
//! use loopwatch::net::TcpListener;
//!
//! let server = ServerBootstrap::new(|pipeline| {
//!     pipeline.add_last("lines", Lines::new())?;
//!     pipeline.add_last("shout", on_read(|ctx, line| Ok(ctx.write(line.text()?.to_uppercase()))))
//! });
//! loopwatch::Runtime::new()?.block_on(server.serve(TcpListener::bind("127.0.0.1:7000")?))?;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! A stall in that closure is reported as `shout.read`. [`EmbeddedChannel`] tests handlers with no
//! socket and a virtual clock.

mod bootstrap;
mod buffer;
mod context;
mod core;
mod crew;
mod dispatch;
mod driver;
mod embedded;
mod ends;
mod error;
mod event;
mod handle;
mod handler;
mod handlers;
mod log;
mod message;
pub(crate) mod metrics;
mod names;
mod node;
mod offload;
mod options;
mod outbox;
mod parts;
mod pipeline;
mod promise;
mod receiving;
mod sending;
mod stats;
mod tasks;
mod timers;
mod transport;
mod verbs;

pub use bootstrap::{Bootstrap, ServerBootstrap};
pub use context::Context;
pub use embedded::EmbeddedChannel;
pub use error::{Error, ErrorKind, Result};
pub use handle::{Channel, ContextHandle};
pub use handler::{InboundHandler, OutboundHandler};
pub use handlers::*;
pub use message::Message;
pub use offload::on_pool;
pub use options::Options;
pub use parts::{Handler, IntoHandler};
pub use pipeline::Pipeline;
pub use promise::{Completion, Promise};
pub use stats::{Stats, stats};
pub use timers::Timer;

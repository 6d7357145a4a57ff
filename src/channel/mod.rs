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

// Who owns what: a channel's task (`driver`) owns its `Core`. The core owns the `transport`, the
// `write_queue`, the `timers` and the list of `node`s, and each node owns its handlers. `Context`
// and `Pipeline` only borrow the core, for the length of a call. A `Channel` or `ContextHandle`
// owns only the `mailbox`, through which it reaches the core from any thread.
//
// The imports among those form one circle, which the model requires: the core calls a handler
// (through `dispatch`), the handler calls its context, and the context calls the core. The
// bootstraps, the handles and the library's own `handlers` are above it, and the buffers, messages,
// promises and transports below.
//
// The core's methods are in a file for each job: `receiving`, `sending`, `writability`,
// `head_tail`, `timers`, `mailbox` and `driver`. They call each other, as one type's methods do.

mod bootstrap;
mod boxed_handler;
mod buffer;
mod context;
mod core;
mod dispatch;
mod driver;
mod embedded;
mod error;
mod event;
mod handle;
mod handler;
mod handlers;
mod head_tail;
mod hook_names;
mod local_methods;
mod log;
mod mailbox;
mod message;
pub(crate) mod metrics;
mod node;
mod offload;
mod options;
mod outbound;
mod pipeline;
mod promise;
mod receiving;
mod sending;
mod shutdown_group;
mod stats;
mod tasks;
mod timers;
mod transport;
mod writability;
mod write_queue;

pub use bootstrap::{Bootstrap, ServerBootstrap};
pub use boxed_handler::{Handler, IntoHandler};
pub use context::Context;
pub use embedded::EmbeddedChannel;
pub use error::{Error, ErrorKind, Result};
pub use handle::{Channel, ContextHandle};
pub use handler::{InboundHandler, OutboundHandler};
pub use handlers::*;
pub use message::Message;
pub use offload::on_pool;
pub use options::Options;
pub use pipeline::Pipeline;
pub use promise::{Completion, Promise};
pub use stats::{Stats, stats};
pub use timers::Timer;

//! Sockets, descriptors, signals, names and graceful shutdown.

mod datagrams;
mod descriptors;
mod io_traits;
mod metrics;
mod names;
mod shutdown;
mod signals;
mod streams;
#[path = "../runtime/support.rs"]
mod support;
mod tls;

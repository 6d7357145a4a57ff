//! hyper on loopwatch's loops: serving and calling HTTP/1 and HTTP/2, with upgrades and TLS.
//!
//! Without the `runtime` feature this module has only the tower layer that names stalls, which works
//! on any watched thread.

#[cfg(feature = "axum")]
mod by_route;
#[cfg(feature = "http-client")]
mod client;
#[cfg(feature = "tower")]
mod naming;
#[cfg(feature = "runtime")]
mod rt;
#[cfg(feature = "runtime")]
mod server;
#[cfg(feature = "runtime")]
mod stream;
#[cfg(all(feature = "axum", feature = "runtime"))]
mod tokio_compat;

#[cfg(feature = "axum")]
pub use by_route::ByRoute;
#[cfg(feature = "http-client")]
pub use client::{Client, Connector, client, client_builder};
#[cfg(feature = "tower")]
pub use naming::{NameLayer, NameService, NamedBody, NamedResponse};
#[cfg(all(feature = "axum", feature = "runtime"))]
pub use server::tower::serve_axum;
#[cfg(feature = "runtime")]
pub use {
    rt::{Executor, Timer},
    server::{Peer, Server, serve},
};

//! What the watch knows, for people and for Prometheus.

mod log;
mod metrics;
mod server;
pub mod text;

pub use log::Log;
pub use server::Endpoint;

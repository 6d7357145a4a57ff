//! The HTTP server for the metrics, the reports and the page, and its access rules.
//!
//! `export` renders the content. This module decides who gets it, and on which route.

mod access;
mod connections;
mod page;
mod pieces;
mod registries;
mod reply;
mod routes;
mod server;
mod single_flight;

pub use access::Token;
pub use registries::serve_registry;
pub use server::Endpoint;

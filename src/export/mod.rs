//! Renders what the watch knows: as a log, as metrics, as JSON and as profiles.

#[cfg(feature = "endpoint")]
pub mod json;
mod log;
#[cfg(feature = "prometheus")]
pub mod metrics;
#[cfg(feature = "endpoint")]
pub mod profile;

pub use log::{Log, warn};

//! The commands' HTTP client.

use std::time::Duration;

/// A client that talks to the address that it is given and to no other: no proxy, no redirect.
pub fn new() -> ureq::Agent {
    ureq::Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_global(Some(Duration::from_secs(30)))
        .build()
        .into()
}

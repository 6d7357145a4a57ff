//! The commands' HTTP client.

use std::time::Duration;

/// Makes a client that talks only to the address that it is given. It uses no proxy and follows no
/// redirect.
pub fn new() -> ureq::Agent {
    ureq::Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_global(Some(Duration::from_secs(30)))
        .build()
        .into()
}

//! The builder's settings for the endpoint.

use std::sync::Arc;

use super::Builder;

impl<Builds> Builder<Builds> {
    /// Serves the metrics, the reports and the page on `address`. By default no port is opened.
    pub fn listen(mut self, address: impl ToString) -> Self {
        self.options.endpoint.listen = Some(address.to_string());
        self
    }

    /// The secret that opens the page, stacks and profiles on an address that is not loopback.
    /// Without one, only `/metrics` and `/healthz` are served there.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.options.endpoint.token = Some(token.into());
        self
    }

    /// Adds the application's metrics to the endpoint's `/metrics`. It may be called for several
    /// registries, and has no variable. For the other way round, see [`Metrics`](crate::Metrics).
    ///
    /// ```
    /// let registry = prometheus::default_registry().clone();
    /// let runtime = loopwatch::Runtime::builder().serve_registry(registry).build()?;
    /// # Ok::<(), loopwatch::Error>(())
    /// ```
    pub fn serve_registry(mut self, registry: prometheus::Registry) -> Self {
        self.options.endpoint.registries.push(Arc::new(registry));
        self
    }
}

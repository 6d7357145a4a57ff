//! Serving tower services, axum routers among them.

use std::future::poll_fn;
use std::io;

use hyper::body::{Body, Incoming};
use hyper::{Request, Response};
use parking_lot::Mutex;
use tower_service::Service;

use super::{BoxError, Server};
use crate::net::Transport;

/// Serves an axum router on all of the runtime's loops. A stall is named by its request's method
/// and matched route, such as `GET /orders/{id}`. [`Server::serve_axum`] takes settings.
///
/// Handlers run on the loops, with a tokio runtime beside them for whatever needs one: WebSockets,
/// tokio's timers and `spawn`, reqwest. One is started for the process, unless [`Server::tokio`]
/// gives yours.
///
/// ```no_run
/// let app = axum::Router::new().route("/", axum::routing::get(|| async { "hello\n" }));
/// let listener = loopwatch::net::TcpListener::bind("127.0.0.1:8080")?;
/// loopwatch::Runtime::new()?.block_on(loopwatch::http::serve_axum(listener, app))?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[cfg(feature = "axum")]
#[track_caller]
pub fn serve_axum<T: Transport>(
    listener: crate::net::Listener<T>,
    router: axum::Router,
) -> impl Future<Output = io::Result<()>> + Send {
    Server::new(listener).serve_axum(router)
}

impl<T: Transport> Server<T> {
    /// Answers each request with a clone of `service`, once that is ready. If the service fails,
    /// an HTTP/1 connection is closed and an HTTP/2 stream is reset.
    pub fn serve_tower<S, B>(self, service: S) -> impl Future<Output = io::Result<()>> + Send
    where
        S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
        S::Error: Into<BoxError>,
        B: Body<Error: Into<BoxError>> + 'static,
    {
        let service = Mutex::new(service);
        self.serve_with(move || {
            let service = service.lock().clone();
            move |request| {
                let mut service = service.clone();
                async move {
                    poll_fn(|cx| service.poll_ready(cx)).await?;
                    service.call(request).await
                }
            }
        })
    }

    /// Makes `runtime` tokio's current one for the handlers, which still run on the loops. tokio's
    /// timers, sockets and `spawn` then work in them. It must keep running by itself, as a
    /// multi-threaded one does.
    #[cfg(feature = "axum")]
    pub fn tokio(mut self, runtime: tokio::runtime::Handle) -> Self {
        self.tokio = Some(runtime);
        self
    }

    /// Serves an axum router. See [`serve_axum`].
    #[cfg(feature = "axum")]
    pub fn serve_axum(self, router: axum::Router) -> impl Future<Output = io::Result<()>> + Send {
        // Giving the state builds each route now, and not again for every request.
        let router = router.layer(crate::http::NameLayer::by_route()).with_state::<()>(());
        let tokio = self.tokio.clone().map_or_else(crate::http::tokio_compat::shared_tokio, Ok);
        let server = tokio.map(|tokio| self.tokio(tokio).serve_tower(router));
        async { server?.await }
    }
}

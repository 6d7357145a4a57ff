//! A tower layer that names the stalls of each request.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use hyper::body::{Body, Frame, SizeHint};
use hyper::http::request::Parts;
use hyper::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use crate::heartbeat::{HandlerName, Named, named};

/// Names any stall in a request's response future or response body. It works on any watched
/// thread, so on a stock tokio as well.
///
/// ```
/// use axum::{Router, routing::get};
///
/// let app: Router = Router::new()
///     .route("/orders/{id}", get(|| async { "an order" }))
///     .layer(loopwatch::http::NameLayer::by_route());
/// ```
#[derive(Clone, Copy, Debug)]
pub struct NameLayer<N = fn(&Parts) -> HandlerName>(N);

/// A service under a [`NameLayer`].
#[derive(Clone, Debug)]
pub struct NameService<S, N = fn(&Parts) -> HandlerName> {
    inner: S,
    namer: N,
}

pin_project_lite::pin_project! {
    /// The response future of a [`NameService`].
    #[derive(Debug)]
    pub struct NamedResponse<F> {
        name: HandlerName,
        #[pin]
        future: Named<F>,
    }
}

pin_project_lite::pin_project! {
    /// The response body of a [`NameService`]. A streaming handler does its work in here.
    #[derive(Debug)]
    pub struct NamedBody<B> {
        name: HandlerName,
        #[pin]
        body: B,
    }
}

impl<N: Fn(&Parts) -> HandlerName> NameLayer<N> {
    /// Names each request with `namer`, which should choose among a few names, and never pass on
    /// what a client sent.
    pub fn by(namer: N) -> Self {
        Self(namer)
    }
}

#[cfg(feature = "axum")]
impl NameLayer {
    /// Names each request by its method and axum's matched route, such as `GET /orders/{id}`. Add it
    /// with `Router::layer`, after the routes and the other layers.
    ///
    /// A method that is not standard is `OTHER`. Where axum gives no route, as for a fallback or
    /// under `nest_service`, the route is `(unrouted)`.
    pub fn by_route() -> Self {
        Self(name_by_route)
    }
}

#[cfg(feature = "axum")]
fn name_by_route(request: &Parts) -> HandlerName {
    thread_local! {
        static TEXT: std::cell::RefCell<String> = const { std::cell::RefCell::new(String::new()) };
    }
    let method = match request.method.as_str() {
        method @ ("GET" | "HEAD" | "POST" | "PUT" | "PATCH" | "DELETE" | "OPTIONS" | "CONNECT"
        | "TRACE") => method,
        _ => "OTHER",
    };
    let route = request.extensions.get::<axum::extract::MatchedPath>();
    TEXT.with_borrow_mut(|text| {
        text.clear();
        text.extend([method, " ", route.map_or("(unrouted)", |route| route.as_str())]);
        HandlerName::new(text)
    })
}

impl<S, N: Clone> Layer<S> for NameLayer<N> {
    type Service = NameService<S, N>;

    fn layer(&self, inner: S) -> Self::Service {
        NameService { inner, namer: self.0.clone() }
    }
}

impl<S, N, In, Out> Service<Request<In>> for NameService<S, N>
where
    S: Service<Request<In>, Response = Response<Out>>,
    N: Fn(&Parts) -> HandlerName,
{
    type Response = Response<NamedBody<Out>>;
    type Error = S::Error;
    type Future = NamedResponse<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (head, body) = request.into_parts();
        let name = (self.namer)(&head);
        NamedResponse {
            name,
            future: named(name, self.inner.call(Request::from_parts(head, body))),
        }
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for NamedResponse<F> {
    type Output = Result<Response<NamedBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let name = *this.name;
        this.future.poll(cx).map_ok(|response| response.map(|body| NamedBody { name, body }))
    }
}

impl<B: Body> Body for NamedBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        pin!(named(*this.name, poll_fn(|cx| this.body.as_mut().poll_frame(cx)))).poll(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

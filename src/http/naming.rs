//! A tower layer that names the stalls of each request.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use http::request::Parts;
use http::{Request, Response};
use http_body::{Body, Frame, SizeHint};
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
pub struct NameLayer<N>(pub(super) N);

/// A service under a [`NameLayer`].
#[derive(Clone, Debug)]
pub struct NameService<S, N> {
    pub(super) inner: S,
    namer: N,
}

pin_project_lite::pin_project! {
    /// The response future of a [`NameService`].
    #[derive(Debug)]
    pub struct NamedResponse<F, Inner, Outer> {
        name: HandlerName,
        #[pin]
        future: Named<F>,
        name_body: fn(HandlerName, Inner) -> Outer,
    }
}

impl<F: Future, Inner, Outer> NamedResponse<F, Inner, Outer> {
    #[inline]
    pub(super) fn new(
        name: HandlerName,
        future: F,
        name_body: fn(HandlerName, Inner) -> Outer,
    ) -> Self {
        Self { name, future: named(name, future), name_body }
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

impl<B> NamedBody<B> {
    pub(super) fn new(name: HandlerName, body: B) -> Self {
        Self { name, body }
    }
}

impl<N: Fn(&Parts) -> HandlerName> NameLayer<N> {
    /// Names each request with `namer`, which should choose among a few names, and never pass on
    /// what a client sent.
    pub fn by(namer: N) -> Self {
        Self(namer)
    }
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
    type Future = NamedResponse<S::Future, S::Response, Self::Response>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (head, body) = request.into_parts();
        let name = (self.namer)(&head);
        let future = self.inner.call(Request::from_parts(head, body));
        NamedResponse::new(name, future, |name, it| it.map(|body| NamedBody::new(name, body)))
    }
}

impl<F: Future<Output = Result<Inner, E>>, E, Inner, Outer> Future
    for NamedResponse<F, Inner, Outer>
{
    type Output = Result<Outer, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.future.poll(cx).map_ok(|response| (this.name_body)(*this.name, response))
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

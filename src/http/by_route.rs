//! Naming the stalls of a request by the route that axum matched.

use std::cell::RefCell;
use std::task::{Context, Poll};

use axum::body::{Body, HttpBody};
use axum::extract::MatchedPath;
use axum::response::{IntoResponse, Response};
use http::Request;
use tower_service::Service;

use super::naming::{NameLayer, NameService, NamedBody, NamedResponse};
use crate::heartbeat::HandlerName;

/// The namer of [`NameLayer::by_route`].
#[derive(Clone, Copy, Debug)]
pub struct ByRoute(());

impl NameLayer<ByRoute> {
    /// Names each request by its method and axum's matched route, such as `GET /orders/{id}`. Add it
    /// with `Router::layer`, after the routes and the other layers.
    ///
    /// A method that is not standard is `OTHER`. Where axum gives no route, as for a fallback or
    /// under `nest_service`, the route is `(unrouted)`. A response's body has the name too, unless it
    /// knows its length.
    pub fn by_route() -> Self {
        Self(ByRoute(()))
    }
}

impl<S, In> Service<Request<In>> for NameService<S, ByRoute>
where
    S: Service<Request<In>, Response: IntoResponse>,
{
    type Response = Response;
    type Error = S::Error;
    type Future = NamedResponse<S::Future, S::Response, Response>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Request<In>) -> Self::Future {
        let name = name_of(request.method(), request.extensions().get());
        NamedResponse::new(name, self.inner.call(request), name_a_stream)
    }
}

fn name_of(method: &http::Method, route: Option<&MatchedPath>) -> HandlerName {
    thread_local! {
        static TEXT: RefCell<String> = const { RefCell::new(String::new()) };
    }
    let method = match method.as_str() {
        method @ ("GET" | "HEAD" | "POST" | "PUT" | "PATCH" | "DELETE" | "OPTIONS" | "CONNECT"
        | "TRACE") => method,
        _ => "OTHER",
    };
    TEXT.with_borrow_mut(|text| {
        text.clear();
        text.push_str(method);
        text.push(' ');
        text.push_str(route.map_or("(unrouted)", MatchedPath::as_str));
        HandlerName::new(text)
    })
}

/// Names the stalls of a streaming body. A body that knows its length is nearly always bytes in
/// memory, and is left alone, since naming it would box it again.
fn name_a_stream(name: HandlerName, response: impl IntoResponse) -> Response {
    let response = response.into_response();
    match response.size_hint().exact() {
        Some(_) => response,
        None => response.map(|body| Body::new(NamedBody::new(name, body))),
    }
}

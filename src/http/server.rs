//! Serving HTTP on a listener.

use std::error::Error;
use std::io;

use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};

use super::Timer;
use crate::heartbeat::{HandlerName, named};
use crate::net::TcpListener;

/// Answers each request with `handler`, on all of the runtime's loops.
///
/// A stall is named by the caller's file and line, until the request's handler calls
/// [`set_handler_name`](crate::set_handler_name). That name lasts for the one request.
///
/// ```no_run
/// let listener = loopwatch::net::TcpListener::bind("127.0.0.1:8080")?;
/// loopwatch::Runtime::new()?.block_on(loopwatch::http::serve(listener, |_request| async {
///     hyper::Response::new("hello\n".to_owned())
/// }))?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[track_caller]
pub fn serve<H, F, B>(
    listener: TcpListener,
    handler: H,
) -> impl Future<Output = io::Result<()>> + Send
where
    H: Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Response<B>> + 'static,
    B: Body<Error: Into<Box<dyn Error + Send + Sync>>> + 'static,
{
    let name = HandlerName::here();
    listener.serve(move |stream, _| {
        let handler = handler.clone();
        async move {
            let respond = |request| {
                let handler = &handler;
                named(
                    name,
                    async move { Ok::<_, std::convert::Infallible>(handler(request).await) },
                )
            };
            // An error here is one client's, and has closed its connection.
            let _ = http1::Builder::new()
                .timer(Timer)
                .serve_connection(stream, service_fn(respond))
                .await;
        }
    })
}

//! The life of one served connection: its opening, its requests, and what follows an upgrade.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use hyper::body::{Body, Incoming};
use hyper::http::Extensions;
use hyper::server::conn::http1;
#[cfg(feature = "http2")]
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{Request, Response};

use super::head_timer::HeadTimer;
use super::{BoxError, Peer};
use crate::heartbeat::{HandlerName, named};
use crate::http::link::{Line, Link};
#[cfg(feature = "tls")]
use crate::net::tls::Session;
use crate::net::{Phase, ShutdownGuard, Stream, Transport};
use crate::runtime::time::sleep;

/// What an HTTP/2 client sends first.
const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// During a shutdown, how long a new connection's first request is waited for. A client does not
/// retry a request that fails on a new connection.
const LAST_OPENING: Duration = Duration::from_secs(1);

pub type Describe<T> = Box<dyn Fn(&Peer<'_, T>, &mut Extensions) + Send + Sync>;

/// What a server's connections share.
pub struct Settings<T: Transport> {
    pub header_timeout: Duration,
    pub http1: http1::Builder,
    #[cfg(feature = "http2")]
    pub http2: http2::Builder<crate::http::Executor>,
    #[cfg(feature = "tls")]
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub describers: Vec<Describe<T>>,
    pub name: HandlerName,
}

#[derive(Clone, Copy)]
enum Protocol {
    Http1,
    #[cfg(feature = "http2")]
    Http2,
}

/// Serves `stream` until it closes. An error on the way is one client's, and only closes it.
pub async fn serve<T, F, B, E>(
    settings: Arc<Settings<T>>,
    stream: Stream<T>,
    address: T::Address,
    mut guard: ShutdownGuard,
    respond: impl Fn(Request<Incoming>) -> F,
) where
    T: Transport,
    F: Future<Output = Result<Response<B>, E>> + 'static,
    B: Body<Error: Into<BoxError>> + 'static,
    E: Into<BoxError> + 'static,
{
    let mut link = Link::new(stream);
    let Ok(protocol) = open(&mut link, &settings, &mut guard).await else { return };
    let (mut extensions, name) = (Extensions::new(), settings.name);
    for describe in &settings.describers {
        describe(&Peer { address: &address, link: &link }, &mut extensions);
    }
    let service = service_fn(move |mut request: Request<Incoming>| {
        if !extensions.is_empty() {
            request.extensions_mut().extend(extensions.clone());
        }
        named(name, respond(request))
    });
    let line = poll_fn(|cx| Poll::Ready(link.keep(cx))).await;
    match protocol {
        Protocol::Http1 => {
            let timer = HeadTimer { line: line.clone(), head_limit: settings.header_timeout };
            let connection = settings.http1.clone().timer(timer).serve_connection(link, service);
            let connection = pin!(connection.with_upgrades());
            drive(connection, &mut guard, |it| it.graceful_shutdown()).await;
        }
        #[cfg(feature = "http2")]
        Protocol::Http2 => {
            // Boxed, so that an HTTP/1 connection does not keep room for it.
            let mut connection = Box::pin(settings.http2.serve_connection(link, service));
            drive(connection.as_mut(), &mut guard, |it| it.graceful_shutdown()).await;
        }
    }
    outlast_upgrade(line, guard).await;
}

/// Waits for the client to say something. Until then, no buffer is held for it.
async fn open<T: Transport>(
    link: &mut Link<T>,
    settings: &Settings<T>,
    guard: &mut ShutdownGuard,
) -> io::Result<Protocol> {
    #[cfg(feature = "tls")]
    if let Some(config) = &settings.tls {
        link.tls = Some(Session::server(config.clone())?);
    }
    let mut patience = sleep(settings.header_timeout);
    poll_fn(|cx| {
        if let Poll::Ready(opened) = poll_open(link, cx) {
            return Poll::Ready(opened);
        }
        let phase = guard.poll_phase(cx);
        if phase == Phase::Draining {
            patience.reset(patience.deadline().min(Instant::now() + LAST_OPENING));
        }
        if phase != Phase::Expired {
            ready!(Pin::new(&mut patience).poll(cx));
        }
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    })
    .await
}

/// hyper has no time limit on the preface, so all of it is waited for here.
fn poll_open<T: Transport>(link: &mut Link<T>, cx: &Context<'_>) -> Poll<io::Result<Protocol>> {
    #[cfg(feature = "tls")]
    if let Some(tls) = &mut link.tls {
        ready!(tls.poll_handshake(&link.line.stream, cx))?;
        let (protocol, opening) = match link.chose_http2() {
            #[cfg(feature = "http2")]
            true => (Protocol::Http2, PREFACE.len()),
            _ => (Protocol::Http1, 1),
        };
        let tls = link.tls.as_mut().expect("it was there a moment ago");
        return tls.poll_buffered(&link.line.stream, cx, opening).map_ok(|()| protocol);
    }
    link.line.stream.poll_peek::<{ PREFACE.len() }, _>(cx, |start| match start {
        #[cfg(feature = "http2")]
        [_, ..] if PREFACE.starts_with(start) => (start == PREFACE).then_some(Protocol::Http2),
        _ => Some(Protocol::Http1),
    })
}

/// Runs hyper's `connection`, and calls `drain` on it when the shutdown begins.
async fn drive<C: Future>(
    mut connection: Pin<&mut C>,
    guard: &mut ShutdownGuard,
    drain: impl FnOnce(Pin<&mut C>),
) {
    let mut drain = Some(drain);
    poll_fn(|cx| {
        // It is polled first, so that a request that has already arrived is answered.
        while connection.as_mut().poll(cx).is_pending() {
            let phase = guard.poll_phase(cx);
            match drain.take_if(|_| phase == Phase::Draining) {
                Some(drain) => drain(connection.as_mut()),
                None if phase == Phase::Expired => break,
                None => return Poll::Pending,
            }
        }
        Poll::Ready(())
    })
    .await;
}

/// Keeps a shutdown waiting while an upgrade's handler has the link, and cuts it at the deadline.
async fn outlast_upgrade<T: Transport>(line: Arc<Line<T>>, guard: ShutdownGuard) {
    let ours_alone = || Arc::strong_count(&line) == 1;
    let released = poll_fn(|_| if ours_alone() { Poll::Ready(()) } else { Poll::Pending });
    if guard.until_deadline(released).await.is_none() {
        let _ = line.stream.shutdown(std::net::Shutdown::Both);
    }
}

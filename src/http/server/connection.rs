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
use crate::http::stream::{HttpStream, SocketState};
#[cfg(feature = "tls")]
use crate::net::tls::Session;
use crate::net::{Phase, ShutdownGuard, Stream, Transport};
use crate::runtime::time::sleep;

/// What an HTTP/2 client sends first.
const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// During a shutdown, how long a new connection's first request is waited for. A client does not
/// retry a request that fails on a new connection.
const DRAINING_OPEN_TIMEOUT: Duration = Duration::from_secs(1);

pub type AddExtension<T> = Box<dyn Fn(&Peer<'_, T>, &mut Extensions) + Send + Sync>;

/// What a server's connections share.
pub struct ConnectionSettings<T: Transport> {
    pub header_timeout: Duration,
    pub http1: http1::Builder,
    #[cfg(feature = "http2")]
    pub http2: http2::Builder<crate::http::Executor>,
    #[cfg(feature = "tls")]
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub extensions: Vec<AddExtension<T>>,
    pub name: HandlerName,
}

#[derive(Clone, Copy)]
enum Protocol {
    Http1,
    #[cfg(feature = "http2")]
    Http2,
}

/// Serves `stream` until it closes. An error concerns only this client, so it just closes the
/// connection.
pub async fn serve<T, F, B, E>(
    settings: Arc<ConnectionSettings<T>>,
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
    let mut io = HttpStream::new(stream);
    let Ok(protocol) = open(&mut io, &settings, &mut guard).await else { return };
    let (mut extensions, name) = (Extensions::new(), settings.name);
    for add_extension in &settings.extensions {
        add_extension(&Peer { address: &address, io: &io }, &mut extensions);
    }
    let service = service_fn(move |mut request: Request<Incoming>| {
        if !extensions.is_empty() {
            request.extensions_mut().extend(extensions.clone());
        }
        named(name, respond(request))
    });
    let socket = poll_fn(|cx| Poll::Ready(io.share_socket(cx))).await;
    match protocol {
        Protocol::Http1 => {
            let timer = HeadTimer::new(socket.clone(), settings.header_timeout);
            let connection = settings.http1.clone().timer(timer).serve_connection(io, service);
            let connection = pin!(connection.with_upgrades());
            drive(connection, &mut guard, |it| it.graceful_shutdown()).await;
        }
        #[cfg(feature = "http2")]
        Protocol::Http2 => {
            // It is boxed, so that an HTTP/1 connection's task is not as large as this future.
            let mut connection = Box::pin(settings.http2.serve_connection(io, service));
            drive(connection.as_mut(), &mut guard, |it| it.graceful_shutdown()).await;
        }
    }
    wait_for_upgraded(socket, guard).await;
}

/// Waits for the client's first bytes, and tells the protocol from them. No buffer is held until
/// then.
async fn open<T: Transport>(
    io: &mut HttpStream<T>,
    settings: &ConnectionSettings<T>,
    guard: &mut ShutdownGuard,
) -> io::Result<Protocol> {
    #[cfg(feature = "tls")]
    if let Some(config) = &settings.tls {
        io.tls = Some(Session::server(config.clone())?);
    }
    let mut timeout = sleep(settings.header_timeout);
    poll_fn(|cx| {
        if let Poll::Ready(opened) = poll_open(io, cx) {
            return Poll::Ready(opened);
        }
        let phase = guard.poll_phase(cx);
        if phase == Phase::Draining {
            timeout.reset(timeout.deadline().min(Instant::now() + DRAINING_OPEN_TIMEOUT));
        }
        if phase != Phase::Expired {
            ready!(Pin::new(&mut timeout).poll(cx));
        }
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    })
    .await
}

/// hyper has no time limit on the preface, so all of it is waited for here.
fn poll_open<T: Transport>(io: &mut HttpStream<T>, cx: &Context<'_>) -> Poll<io::Result<Protocol>> {
    #[cfg(feature = "tls")]
    if let Some(tls) = &mut io.tls {
        ready!(tls.poll_handshake(&io.socket.stream, cx))?;
        let (protocol, opening) = match io.chose_http2() {
            #[cfg(feature = "http2")]
            true => (Protocol::Http2, PREFACE.len()),
            _ => (Protocol::Http1, 1),
        };
        let tls = io.tls.as_mut().expect("it was there a moment ago");
        return tls.poll_buffered(&io.socket.stream, cx, opening).map_ok(|()| protocol);
    }
    io.socket.stream.poll_peek::<{ PREFACE.len() }, _>(cx, |start| match start {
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

/// Makes a shutdown wait while an upgrade's handler owns the connection, and closes the socket at
/// the deadline.
async fn wait_for_upgraded<T: Transport>(socket: Arc<SocketState<T>>, guard: ShutdownGuard) {
    let is_last_owner = || Arc::strong_count(&socket) == 1;
    let released = poll_fn(|_| if is_last_owner() { Poll::Ready(()) } else { Poll::Pending });
    if guard.until_deadline(released).await.is_none() {
        let _ = socket.stream.shutdown(std::net::Shutdown::Both);
    }
}

//! Serving HTTP on a listener.

mod connection;
mod head_timer;
#[cfg(feature = "tower")]
pub(super) mod tower;

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
#[cfg(feature = "http2")]
use hyper::server::conn::http2;
use hyper::{Request, Response};

use super::stream::HttpStream;
use crate::heartbeat::HandlerName;
use crate::net::{Listener, Shutdown, Stream, Tcp, Transport};
use connection::ConnectionSettings;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// Load balancers commonly keep an idle connection for a minute. This is longer, so that they close
/// first, and never send a request on a connection that we are closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
/// hyper adds a timeout to the time now, which must not overflow.
const MAX_TIMEOUT: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
const MAX_HEAD_BYTES: u32 = 64 << 10;

/// Before hyper 1.12, only the size of the buffers limits a head, and not to the byte. From then on
/// hyper's own method of this name is called in place of this one.
#[allow(dead_code, reason = "only an older hyper needs it")]
trait MaxHeaderSize {
    fn max_header_size(&mut self, bytes: usize);
}

impl MaxHeaderSize for http1::Builder {
    fn max_header_size(&mut self, bytes: usize) {
        self.max_buf_size(bytes);
    }
}

/// Answers each request with `handler`, on all of the runtime's loops. [`Server`] has the settings.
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
pub fn serve<T, H, F, B>(
    listener: Listener<T>,
    handler: H,
) -> impl Future<Output = io::Result<()>> + Send
where
    T: Transport,
    H: Fn(Request<Incoming>) -> F + Send + Sync + 'static,
    F: Future<Output = Response<B>> + 'static,
    B: Body<Error: Into<BoxError>> + 'static,
{
    Server::new(listener).serve(handler)
}

/// An HTTP server's settings. It speaks HTTP/1, and with the feature `http2` it speaks HTTP/2 on
/// the same port.
///
/// ```no_run
/// use std::time::Duration;
/// use loopwatch::net::{Shutdown, TcpListener};
///
/// let server = loopwatch::http::Server::new(TcpListener::bind("127.0.0.1:8080")?)
///     .shutdown(&Shutdown::on_signals(Duration::from_secs(20))?)
///     .serve(|_request| async { hyper::Response::new("hello\n".to_owned()) });
/// loopwatch::Runtime::new()?.block_on(server)?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[must_use = "a server does nothing until it is given a handler and awaited"]
pub struct Server<T: Transport = Tcp> {
    listener: Listener<T>,
    shutdown: Shutdown,
    settings: ConnectionSettings<T>,
    #[cfg(feature = "axum")]
    tokio: Option<tokio::runtime::Handle>,
}

/// The client of a connection. See [`Server::extension`].
#[derive(Debug)]
pub struct Peer<'a, T: Transport = Tcp> {
    address: &'a T::Address,
    io: &'a HttpStream<T>,
}

impl<T: Transport> Peer<'_, T> {
    /// The client's address.
    pub fn address(&self) -> T::Address {
        self.address.clone()
    }

    /// The connection's socket, for its local address and its options.
    pub fn stream(&self) -> &Stream<T> {
        &self.io.socket.stream
    }

    /// What the TLS handshake settled, such as the client's certificates.
    #[cfg(feature = "tls")]
    pub fn tls(&self) -> Option<&rustls::Connection> {
        self.io.tls.as_ref().map(|tls| tls.get_ref())
    }
}

impl<T: Transport> Server<T> {
    /// A server with the default settings. Stalls outside a named handler get the caller's file and
    /// line as their name.
    #[track_caller]
    pub fn new(listener: Listener<T>) -> Self {
        let name = HandlerName::here();
        let mut settings = ConnectionSettings {
            header_timeout: HEADER_TIMEOUT,
            http1: http1::Builder::new(),
            #[cfg(feature = "http2")]
            http2: http2::Builder::new(super::Executor::named(name)),
            #[cfg(feature = "tls")]
            tls: None,
            extensions: Vec::new(),
            name,
        };
        settings.http1.max_header_size(MAX_HEAD_BYTES as usize);
        #[cfg(feature = "http2")]
        settings.http2.timer(super::Timer).max_header_list_size(MAX_HEAD_BYTES);
        let server = Self {
            listener,
            shutdown: Shutdown::new(),
            settings,
            #[cfg(feature = "axum")]
            tokio: None,
        };
        server.header_timeout(HEADER_TIMEOUT).idle_timeout(IDLE_TIMEOUT)
    }

    /// When `shutdown` begins, the listener and idle connections close. Requests in progress and
    /// upgraded connections have until its deadline, and then the server's future ends.
    pub fn shutdown(mut self, shutdown: &Shutdown) -> Self {
        self.shutdown = shutdown.clone();
        self
    }

    /// How long a new connection may take to begin a request, its TLS handshake included, and how
    /// long a request's head may take from its first byte. On HTTP/2 it bounds the answer to a
    /// ping. The default is 30 s.
    pub fn header_timeout(mut self, limit: Duration) -> Self {
        self.settings.header_timeout = limit.min(MAX_TIMEOUT);
        #[cfg(feature = "http2")]
        self.settings.http2.keep_alive_timeout(self.settings.header_timeout);
        self
    }

    /// How long a connection may be idle. Then an HTTP/1 connection is closed, and an HTTP/2
    /// connection is pinged. The default is 75 s.
    pub fn idle_timeout(mut self, limit: Duration) -> Self {
        let limit = limit.min(MAX_TIMEOUT);
        self.settings.http1.header_read_timeout(limit);
        #[cfg(feature = "http2")]
        self.settings.http2.keep_alive_interval(limit);
        self
    }

    /// Serves HTTPS. Unless `config` lists protocols itself, those that the server speaks are offered.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, config: impl Into<Arc<rustls::ServerConfig>>) -> Self {
        let mut config = config.into();
        if config.alpn_protocols.is_empty() {
            Arc::make_mut(&mut config).alpn_protocols = super::stream::protocols();
        }
        self.settings.tls = Some(config);
        self
    }

    /// Calls `make` for each connection, and puts a copy of its value in the extensions of each of
    /// that connection's requests.
    ///
    /// ```no_run
    /// # let listener = loopwatch::net::TcpListener::bind("127.0.0.1:8080")?;
    /// use axum::extract::ConnectInfo;
    ///
    /// let server = loopwatch::http::Server::new(listener).extension(|peer| ConnectInfo(peer.address()));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn extension<V: Clone + Send + Sync + 'static>(
        mut self,
        make: impl Fn(&Peer<'_, T>) -> V + Send + Sync + 'static,
    ) -> Self {
        self.settings.extensions.push(Box::new(move |peer, all| drop(all.insert(make(peer)))));
        self
    }

    /// Changes hyper's HTTP/1 settings, other than its timer.
    pub fn http1(
        mut self,
        change: impl FnOnce(&mut http1::Builder) -> &mut http1::Builder,
    ) -> Self {
        change(&mut self.settings.http1);
        self
    }

    /// Changes hyper's HTTP/2 settings.
    #[cfg(feature = "http2")]
    pub fn http2<C>(mut self, change: C) -> Self
    where
        C: FnOnce(&mut http2::Builder<super::Executor>) -> &mut http2::Builder<super::Executor>,
    {
        change(&mut self.settings.http2);
        self
    }

    /// Answers each request with `handler`. See [`serve`].
    pub fn serve<H, F, B>(self, handler: H) -> impl Future<Output = io::Result<()>> + Send
    where
        H: Fn(Request<Incoming>) -> F + Send + Sync + 'static,
        F: Future<Output = Response<B>> + 'static,
        B: Body<Error: Into<BoxError>> + 'static,
    {
        let handler = Arc::new(handler);
        self.serve_with(move || {
            // The `Rc` keeps each request from touching a reference count that other loops share.
            let handler = Rc::new(handler.clone());
            move |request| {
                let handler = handler.clone();
                async move { Ok::<_, Infallible>(handler(request).await) }
            }
        })
    }

    /// Serves connections. `responder` is called on each one's loop, to make its request handler.
    fn serve_with<M, R, F, B, E>(
        self,
        responder: M,
    ) -> impl Future<Output = io::Result<()>> + Send + use<T, M, R, F, B, E>
    where
        M: Fn() -> R + Send + Sync + 'static,
        R: Fn(Request<Incoming>) -> F + 'static,
        F: Future<Output = Result<Response<B>, E>> + 'static,
        B: Body<Error: Into<BoxError>> + 'static,
        E: Into<BoxError> + 'static,
    {
        let settings = Arc::new(self.settings);
        self.listener.serve_guarded(settings.name, &self.shutdown, move |stream, peer, guard| {
            let connection = connection::serve(settings.clone(), stream, peer, guard, responder());
            #[cfg(feature = "axum")]
            let connection =
                crate::http::tokio_compat::WithTokio::new(self.tokio.clone(), connection);
            connection
        })
    }
}

impl<T: Transport> fmt::Debug for Server<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("listener", &self.listener).finish_non_exhaustive()
    }
}

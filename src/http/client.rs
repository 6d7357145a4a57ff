//! Calling HTTP: hyper's pooling client on our sockets.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::Uri;
use hyper::body::Body;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::client::legacy::{self, Builder};

use super::stream::HttpStream;
use super::{Executor, Timer};
use crate::net::{Tcp, TcpStream};
use crate::runtime::time::timeout;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// This is less than most servers allow, so that we seldom send a request on a connection that is
/// closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(50);
const MAX_IDLE_PER_HOST: usize = 1024;

/// hyper's client, with a pool of connections. It is cheap to clone, and works on any loop.
pub type Client<B> = legacy::Client<Connector, B>;

/// A client for `http://` addresses, whose requests have bodies of type `B`. For `https://`, give
/// [`client_builder`] a [`Connector`] with TLS.
///
/// ```no_run
/// # async fn call() -> Result<(), Box<dyn std::error::Error>> {
/// use http_body_util::BodyExt;
///
/// let client = loopwatch::http::client::<String>();
/// let response = client.get("http://localhost:8080/".parse()?).await?;
/// let body = response.into_body().collect().await?.to_bytes();
/// # Ok(()) }
/// ```
pub fn client<B: Body<Data: Send> + Send>() -> Client<B> {
    client_builder().build(Connector::new())
}

/// hyper's client settings, with our executor and timer. A connection is kept for 50 s when idle,
/// and at most 1,024 idle ones for each host.
pub fn client_builder() -> Builder {
    let mut builder = Builder::new(Executor::named("(http client)"));
    builder.pool_timer(Timer).pool_idle_timeout(IDLE_TIMEOUT);
    builder.pool_max_idle_per_host(MAX_IDLE_PER_HOST);
    #[cfg(feature = "http2")]
    builder.timer(Timer);
    builder
}

/// Opens the connections of a [`Client`].
#[derive(Clone, Debug)]
pub struct Connector {
    timeout: Duration,
    #[cfg(feature = "tls")]
    tls: Option<std::sync::Arc<rustls::ClientConfig>>,
}

impl Connector {
    /// A connector for `http://` addresses.
    pub fn new() -> Self {
        Self {
            timeout: CONNECT_TIMEOUT,
            #[cfg(feature = "tls")]
            tls: None,
        }
    }

    /// How long resolving, connecting and the TLS handshake may take together. The default is 30 s.
    pub fn connect_timeout(mut self, limit: Duration) -> Self {
        self.timeout = limit;
        self
    }

    /// Adds `https://` addresses. Unless `config` lists protocols itself, those that the client
    /// speaks are offered.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, config: impl Into<std::sync::Arc<rustls::ClientConfig>>) -> Self {
        let mut config = config.into();
        if config.alpn_protocols.is_empty() {
            std::sync::Arc::make_mut(&mut config).alpn_protocols = super::stream::protocols();
        }
        self.tls = Some(config);
        self
    }

    async fn connect(self, uri: Uri) -> io::Result<HttpStream<Tcp>> {
        let invalid = |message| Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let dial =
            |default_port| TcpStream::connect((host, uri.port_u16().unwrap_or(default_port)));
        match uri.scheme_str() {
            _ if host.is_empty() => invalid("the address has no host"),
            Some("http") => Ok(HttpStream::new(dial(80).await?)),
            #[cfg(feature = "tls")]
            Some("https") if self.tls.is_some() => {
                let config = self.tls.expect("the guard has checked it");
                let mut tls = crate::net::tls::Session::client(config, host)?;
                let mut io = HttpStream::new(dial(443).await?);
                std::future::poll_fn(|cx| tls.poll_handshake(&io.socket.stream, cx)).await?;
                io.tls = Some(tls);
                Ok(io)
            }
            Some("https") => invalid("https needs the feature `tls` and `Connector::tls`"),
            _ => invalid("the address must start with http:// or https://"),
        }
    }
}

impl Default for Connector {
    fn default() -> Self {
        Self::new()
    }
}

impl tower_service::Service<Uri> for Connector {
    type Response = HttpStream<Tcp>;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<HttpStream<Tcp>>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let connecting = timeout(self.timeout, self.clone().connect(uri));
        Box::pin(async { connecting.await? })
    }
}

impl Connection for HttpStream<Tcp> {
    fn connected(&self) -> Connected {
        #[cfg(feature = "tls")]
        if self.chose_http2() {
            return Connected::new().negotiated_h2();
        }
        Connected::new()
    }
}

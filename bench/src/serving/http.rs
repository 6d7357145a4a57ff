//! HTTP servers. On tokio, hyper is given a timer, so that both sides put a time limit on a
//! request's header. axum's own `serve` is used unchanged.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use loopwatch::http::Server;
use rustls::{ClientConfig, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

use super::{Ports, Work};

pub const BODY: &str = "Hello, world!\n";

pub static TLS: LazyLock<(Arc<ServerConfig>, Arc<ClientConfig>)> = LazyLock::new(|| {
    // An Ed25519 key in PKCS #8. It is fixed, so that the server's process and the load's agree.
    let key =
        [b"\x30\x2e\x02\x01\0\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20", &[7; 32][..]].concat();
    let names = rcgen::CertificateParams::new(["localhost".to_owned()]).unwrap();
    let certificate = names.self_signed(&rcgen::KeyPair::try_from(&key[..]).unwrap()).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certificate.der().clone()).unwrap();
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let client = ClientConfig::builder_with_provider(provider.clone());
    let client =
        client.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let server =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let key = key.try_into().unwrap();
    let server =
        server.unwrap().with_no_client_auth().with_single_cert(vec![certificate.into()], key);
    (server.unwrap().into(), client.with_no_client_auth().into())
});

async fn hello(_: Request<Incoming>) -> Response<Full<Bytes>> {
    Response::new(BODY.into())
}

fn router() -> axum::Router {
    axum::Router::new().route("/", axum::routing::get(async || BODY))
}

fn on_loopwatch<F: Future + 'static>(ports: Ports, work: Work, serve: impl FnOnce(Server) -> F) {
    let server = serve(Server::new(loopwatch::net::TcpListener::from_std(ports.tcp).unwrap()));
    let runtime = loopwatch::Runtime::builder().loops(work.loops).log(false).build().unwrap();
    runtime.block_on(async { loopwatch::spawn(server).await }).unwrap();
}

fn on_tokio<F: Future<Output: Send> + Send + 'static>(
    ports: Ports,
    work: Work,
    serve: impl FnOnce(TcpListener) -> F,
) {
    use tokio::runtime::Builder;
    let mut builder =
        if work.loops == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = builder.worker_threads(work.loops).enable_all().build().unwrap();
    let server = async { tokio::spawn(serve(TcpListener::from_std(ports.tcp).unwrap())).await };
    runtime.block_on(server).unwrap();
}

async fn connection(stream: impl AsyncRead + AsyncWrite + Unpin) {
    let service = hyper::service::service_fn(async |it| Ok::<_, Infallible>(hello(it).await));
    let mut builder = hyper::server::conn::http1::Builder::new();
    let _ = builder.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service).await;
}

pub fn hyper_on_loopwatch(ports: Ports, work: Work) {
    on_loopwatch(ports, work, |server| server.serve(hello));
}

pub fn hyper_on_tokio(ports: Ports, work: Work) {
    on_tokio(ports, work, |listener| async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(connection(stream));
        }
    });
}

pub fn tls_on_loopwatch(ports: Ports, work: Work) {
    on_loopwatch(ports, work, |server| server.tls(TLS.0.clone()).serve(hello));
}

pub fn tls_on_tokio(ports: Ports, work: Work) {
    on_tokio(ports, work, |listener| async move {
        while let Ok((stream, _)) = listener.accept().await {
            let handshake = tokio_rustls::TlsAcceptor::from(TLS.0.clone()).accept(stream);
            tokio::spawn(async { connection(handshake.await.unwrap()).await });
        }
    });
}

pub fn axum_on_loopwatch(ports: Ports, work: Work) {
    on_loopwatch(ports, work, |server| server.serve_axum(router()));
}

pub fn layered_axum_on_tokio(ports: Ports, work: Work) {
    let router = router().layer(tower_layer::Identity::new());
    on_tokio(ports, work, |listener| axum::serve(listener, router).into_future());
}

pub fn named_axum_on_tokio(ports: Ports, work: Work) {
    let router = router().layer(loopwatch::http::NameLayer::by_route());
    on_tokio(ports, work, |listener| axum::serve(listener, router).into_future());
}

pub fn axum_on_tokio(ports: Ports, work: Work) {
    on_tokio(ports, work, |listener| axum::serve(listener, router()).into_future());
}

/// Serves on one worker of the kind of runtime that `#[tokio::main]` builds.
fn on_a_tokio_worker(ports: Ports, runtime: &tokio::runtime::Runtime, router: axum::Router) {
    let serve = async { axum::serve(TcpListener::from_std(ports.tcp)?, router).await };
    runtime.block_on(runtime.spawn(serve)).unwrap().unwrap();
}

pub fn axum_on_hooked_tokio(ports: Ports, _: Work) {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let watch = loopwatch::tokio::watch(&mut builder).unwrap();
    let runtime = builder.worker_threads(1).enable_all().build().unwrap();
    watch.attach(runtime.handle());
    on_a_tokio_worker(ports, &runtime, router().layer(loopwatch::http::NameLayer::by_route()));
}

pub fn axum_on_plainly_watched_tokio(ports: Ports, _: Work) {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(1).enable_all().build().unwrap();
    runtime.block_on(async { loopwatch::tokio::watch_current() }).unwrap();
    on_a_tokio_worker(ports, &runtime, router());
}

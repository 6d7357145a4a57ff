//! An ordinary axum application on loopwatch.
//!
//! ```text
//! cargo run --release --example axum_hello -- 127.0.0.1:8080
//! cargo run --release --example axum_hello -- 127.0.0.1:8443 cert.pem key.pem
//! ```
//!
//! It speaks HTTP/1 and HTTP/2 on the one port, through TLS if it is given a certificate and a key.
//! `GET /block/50` blocks its loop for 50 ms, and is reported as a stall of `GET /block/{millis}`.
//! Ctrl-C lets the requests in progress finish.

use std::error::Error;
use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use loopwatch::http::Server;
use loopwatch::net::{Shutdown, TcpListener};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

fn app() -> Router {
    Router::new()
        .route("/", get(|| async { "Hello, world!\n" }))
        .route("/block/{millis}", get(block))
}

async fn block(Path(millis): Path<u8>) -> &'static str {
    std::thread::sleep(Duration::from_millis(millis.into()));
    "That blocked the loop.\n"
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (address, tls) = match arguments.as_slice() {
        [address] => (address, None),
        [address, chain, key] => (address, Some(tls_config(chain, key)?)),
        _ => return Err("usage: axum_hello ADDR [CERT.pem KEY.pem]".into()),
    };
    let runtime = loopwatch::Runtime::new()?;
    let shutdown = Shutdown::on_signals(Duration::from_secs(20))?;
    let listener = TcpListener::bind(address)?;
    println!("listening on {}", listener.local_addr()?);
    let mut server = Server::new(listener).shutdown(&shutdown);
    if let Some(config) = tls {
        server = server.tls(config);
    }
    Ok(runtime.block_on(server.serve_axum(app()))?)
}

fn tls_config(chain: &str, key: &str) -> Result<rustls::ServerConfig, Box<dyn Error>> {
    let certificates = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect);
    let certificates = certificates.map_err(|error| format!("{chain}: {error}"))?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(|error| format!("{key}: {error}"))?;
    // ring builds quickly. A service should prefer aws-lc-rs, which has post-quantum key exchange.
    #[allow(deprecated)]
    let provider = rustls::crypto::ring::default_provider();
    let builder = rustls::ServerConfig::builder_with_provider(provider.into());
    Ok(builder
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates, key)?)
}

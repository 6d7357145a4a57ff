//! Servers and clients for the tests.

use std::net::SocketAddr;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode, Uri, Version};
use loopwatch::http::{Client, Connector, Server, client_builder};
use loopwatch::net::TcpStream;

use crate::support::*;

pub const GET: &[u8] = b"GET / HTTP/1.1\r\nHost: test\r\n\r\n";
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// Each version, in the clear and through TLS.
pub const WAYS: [(Version, bool); 4] = [
    (Version::HTTP_11, false),
    (Version::HTTP_11, true),
    (Version::HTTP_2, false),
    (Version::HTTP_2, true),
];

/// A client for one server.
#[derive(Clone)]
pub struct Caller {
    pub client: Client<Full<Bytes>>,
    pub address: SocketAddr,
    scheme: &'static str,
}

pub fn plain() -> (Server, Caller) {
    server_for(WAYS[0])
}

pub fn server_for((version, secure): (Version, bool)) -> (Server, Caller) {
    let (listener, address) = listen();
    let (mut server, mut connector) = (Server::new(listener), Connector::new());
    if secure {
        let (for_server, mut for_client) = tls_configs();
        if version == Version::HTTP_11 {
            for_client.alpn_protocols = vec![b"http/1.1".into()];
        }
        (server, connector) = (server.tls(for_server), connector.tls(for_client));
    }
    let client =
        client_builder().http2_only(version == Version::HTTP_2 && !secure).build(connector);
    (server, Caller { client, address, scheme: if secure { "https" } else { "http" } })
}

impl Caller {
    pub fn uri(&self, path: &str) -> Uri {
        let host = if self.scheme == "https" { "localhost" } else { "127.0.0.1" };
        format!("{}://{host}:{}{path}", self.scheme, self.address.port()).parse().unwrap()
    }

    pub async fn get(&self, path: &str) -> String {
        text(self.client.get(self.uri(path)).await.unwrap()).await
    }

    /// A connection on which `bytes` have been sent.
    pub async fn raw(&self, bytes: &[u8]) -> TcpStream {
        let stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_all(bytes).await.unwrap();
        stream
    }
}

pub async fn text(response: Response<Incoming>) -> String {
    String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
}

pub async fn hello(_: Request<Incoming>) -> Response<String> {
    Response::new("hello".to_owned())
}

/// Reads up to the end of `ending`, and no further.
pub async fn read_through(stream: &TcpStream, ending: &str) -> String {
    let (mut text, mut byte) = (String::new(), [0]);
    while !text.ends_with(ending) {
        stream.read_exact(&mut byte).await.unwrap();
        text.push(byte[0].into());
    }
    text
}

/// Waits for the server to close or reset the connection.
pub async fn closed(stream: &TcpStream) {
    while let Ok(1..) = stream.read(&mut [0; 1024]).await {}
}

/// Switches to a protocol that echoes.
pub async fn upgrade_to_echo(request: Request<Incoming>) -> Response<String> {
    let is_connect = request.method() == hyper::Method::CONNECT;
    loopwatch::spawn(async {
        let upgraded = hyper_util::rt::TokioIo::new(hyper::upgrade::on(request).await.unwrap());
        let (mut reader, mut writer) = tokio::io::split(upgraded);
        tokio::io::copy(&mut reader, &mut writer).await
    });
    let status = if is_connect { StatusCode::OK } else { StatusCode::SWITCHING_PROTOCOLS };
    Response::builder().status(status).body(String::new()).unwrap()
}

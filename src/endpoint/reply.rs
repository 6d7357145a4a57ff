//! An HTTP response, with its security headers and its compression.

use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http_body_util::{Either, Full};
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, Response, StatusCode};
use serde::Serialize;

use super::pieces::Pieces;

pub const TEXT: &str = "text/plain; charset=utf-8";
pub const JSON: &str = "application/json";
/// The content type of bytes that are already compressed.
pub const BINARY: &str = "application/octet-stream";

/// Below this, compressing saves no packet.
const MIN_COMPRESSED: usize = 1024;

/// The page may load its own files and nothing else, and no other page may frame it.
const CONTENT_SECURITY_POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub type Body = Either<Full<Bytes>, Pieces>;

pub struct Reply(Response<Bytes>);

impl Reply {
    pub fn new(content_type: &'static str, body: impl Into<Bytes>) -> Self {
        Self(Response::new(body.into()))
            .header(header::CONTENT_TYPE, content_type)
            .header(header::CACHE_CONTROL, "no-store")
            .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
            .header(header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY)
    }

    /// A response of one line, for a person to read.
    pub fn message(status: StatusCode, text: impl std::fmt::Display) -> Self {
        let mut reply = Self::new(TEXT, format!("{text}\n"));
        *reply.0.status_mut() = status;
        reply
    }

    pub fn json(value: &impl Serialize) -> Self {
        match serde_json::to_vec(value) {
            Ok(body) => Self::new(JSON, body),
            Err(error) => Self::message(StatusCode::INTERNAL_SERVER_ERROR, error),
        }
    }

    pub fn header(mut self, name: header::HeaderName, value: &'static str) -> Self {
        self.0.headers_mut().append(name, HeaderValue::from_static(value));
        self
    }

    /// Finishes the response, and compresses it if the request's headers allow.
    pub fn encode(mut self, request: &HeaderMap) -> Response<Body> {
        let is_compressed = self.0.headers()[header::CONTENT_TYPE] == BINARY;
        if self.0.body().len() >= MIN_COMPRESSED && !is_compressed && accepts_gzip(request) {
            *self.0.body_mut() = gzip(self.0.body()).into();
            self = self.header(header::CONTENT_ENCODING, "gzip");
        }
        self.finish().map(|whole| Either::Left(Full::new(whole)))
    }

    /// A finished response of JSON that is never held whole.
    pub async fn json_in_pieces(
        pieces: impl Iterator<Item = Vec<u8>> + Clone + 'static,
        request: &HeaderMap,
    ) -> Response<Body> {
        let (mut reply, compresses) = (Self::new(JSON, ""), accepts_gzip(request));
        if compresses {
            reply = reply.header(header::CONTENT_ENCODING, "gzip");
        }
        let body = Pieces::measure(pieces, compresses).await;
        reply.finish().map(|_| Either::Right(body))
    }

    fn finish(self) -> Response<Bytes> {
        self.header(header::VARY, "accept-encoding").0
    }
}

/// The memory that a body takes while its client has not read it.
pub fn held_bytes(body: &Body) -> u64 {
    match body {
        Either::Left(whole) => hyper::body::Body::size_hint(whole).lower(),
        Either::Right(pieces) => pieces.held_bytes,
    }
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("a Vec takes any write")
}

fn accepts_gzip(headers: &HeaderMap) -> bool {
    let lists = headers.get_all(header::ACCEPT_ENCODING).into_iter();
    lists.flat_map(HeaderValue::to_str).flat_map(|list| list.split(',')).any(|entry| {
        let (coding, weight) = entry.split_once(';').unwrap_or((entry, ""));
        let weight = weight.split_once('=').and_then(|(_, number)| number.trim().parse().ok());
        coding.trim().eq_ignore_ascii_case("gzip") && weight != Some(0.0)
    })
}

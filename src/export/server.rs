//! The endpoint: hyper on an unwatched loop of its own, so that it answers while every other hangs.

use std::io;
use std::net::SocketAddr;
use std::thread::JoinHandle;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::{Request, Response, StatusCode};
use prometheus::{Encoder, TextEncoder};
use serde_json::json;

use super::metrics;
use crate::net::{Shutdown, TcpListener};
use crate::runtime::{self, Group};
use crate::sys::task;
use crate::sys::thread::{self, Manner};
use crate::watch::WatchHandle;
use crate::watch::record::REPORT_VERSION;

/// A listening endpoint. Dropping it closes the port.
pub struct Endpoint {
    address: SocketAddr,
    stop: Shutdown,
    thread: Option<JoinHandle<()>>,
}

impl Endpoint {
    pub fn start(address: SocketAddr, watch: WatchHandle) -> io::Result<Self> {
        let (listener, group, stop) =
            (TcpListener::bind(address)?, Group::start(1, None)?, Shutdown::new());
        let (address, stopped) = (listener.local_addr()?, stop.clone());
        let thread = thread::spawn("endpoint", Manner::Prompt, move || {
            group.block_on(async {
                runtime::spawn(crate::http::serve(listener, move |request| {
                    respond(request, watch.clone())
                }));
                stopped.begun().await;
            });
        })?;
        Ok(Self { address, stop, thread: Some(thread) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.stop.begin(std::time::Duration::ZERO);
        self.thread.take().map(JoinHandle::join);
    }
}

type Reply = Response<Full<Bytes>>;

async fn respond(request: Request<Incoming>, watch: WatchHandle) -> Reply {
    match request.uri().path() {
        "/metrics" => match TextEncoder::new().encode_to_string(&metrics::gather(&watch)) {
            Ok(text) => reply(StatusCode::OK, TextEncoder::new().format_type(), text),
            Err(error) => plain(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
        },
        "/healthz" => match watch.hung_loops().first() {
            None => plain(StatusCode::OK, "ok"),
            Some((number, age)) => plain(
                StatusCode::SERVICE_UNAVAILABLE,
                &format!("loop {number} has hung for {age:.1?}"),
            ),
        },
        "/api/stalls" => json(&watch.report()),
        "/api/sites" => json(&json!({ "version": REPORT_VERSION, "sites": watch.sites() })),
        "/api/threads" => match off_the_loop(move || watch.dump_threads()).await {
            Ok(groups) => json(&json!({ "version": REPORT_VERSION, "groups": groups })),
            Err(error) => plain(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
        },
        _ => plain(StatusCode::NOT_FOUND, "no such route"),
    }
}

/// Runs slow work on a new thread, since the application's pools may be full or stuck.
async fn off_the_loop<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (job, joiner) = task::movable(|| std::future::ready(work()));
    thread::spawn("dump", Manner::Background, || {
        job.here().poll(&mut std::task::Context::from_waker(std::task::Waker::noop()));
    })?;
    Ok(runtime::JoinHandle(joiner).await?)
}

fn json(value: &impl serde::Serialize) -> Reply {
    reply(
        StatusCode::OK,
        "application/json",
        serde_json::to_vec(value).expect("our records have only string keys"),
    )
}

fn plain(status: StatusCode, text: &str) -> Reply {
    reply(status, "text/plain; charset=utf-8", format!("{text}\n"))
}

fn reply(status: StatusCode, content_type: &str, body: impl Into<Bytes>) -> Reply {
    let response = Response::builder().status(status).header(CONTENT_TYPE, content_type);
    response.body(Full::new(body.into())).expect("the header is valid")
}

//! The endpoint's connections, and the limits on them.
//!
//! A new connection is never refused, or slow clients could lock a scrape out. At a limit, the
//! connection that has gone longest without a request is closed instead.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use hyper::server::conn::http1;
use hyper::service::service_fn;

use super::reply::held_bytes;
use super::routes::{MAX_WINDOW, Routes};
use crate::http::Timer;
use crate::net::{TcpListener, TcpStream};
use crate::runtime::time::timeout_at;
use crate::runtime::{JoinHandle, spawn, yield_now};

const MAX_CONNECTIONS: usize = 64;
/// The most bytes of responses that clients may still have to read, not counting the newest
/// response.
const MAX_HELD_BYTES: u64 = 32 << 20;
/// This is large because a browser sends us the cookies of every other service on the host.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// How long a request's head may take to arrive, which is also how long an idle connection is kept.
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a response may take to be made and read.
const RESPONSE_TIMEOUT: Duration = MAX_WINDOW.saturating_add(Duration::from_secs(60));

struct ConnectionUsage {
    last_request: Cell<Instant>,
    last_response_bytes: Cell<u64>,
}

struct EndpointServer {
    routes: Routes,
    open: RefCell<Vec<(Rc<ConnectionUsage>, JoinHandle<()>)>>,
}

/// Serves until it is dropped, or the listener fails.
pub async fn serve(listener: TcpListener, routes: Routes) {
    let server = Rc::new(EndpointServer { routes, open: RefCell::default() });
    while let Ok((stream, _)) = listener.accept().await {
        let usage =
            ConnectionUsage { last_request: Instant::now().into(), last_response_bytes: 0.into() };
        let usage = Rc::new(usage);
        let task = spawn(server.clone().serve_connection(stream, usage.clone()));
        server.open.borrow_mut().push((usage.clone(), task));
        server.make_room_for(&usage);
        // The new connection gets its turn before a flood behind it can evict it.
        yield_now().await;
    }
}

impl EndpointServer {
    fn make_room_for(&self, kept: &Rc<ConnectionUsage>) {
        let mut open = self.open.borrow_mut();
        open.retain(|(_, task)| !task.is_finished());
        open.sort_by_key(|(usage, _)| Reverse(usage.last_request.get()));
        let (mut count, mut bytes) = (1, 0);
        open.retain(|(usage, task)| {
            if Rc::ptr_eq(usage, kept) {
                return true;
            }
            let held = bytes + usage.last_response_bytes.get();
            let fits = count < MAX_CONNECTIONS && held <= MAX_HELD_BYTES;
            if fits {
                (count, bytes) = (count + 1, held);
            } else {
                task.abort();
            }
            fits
        });
    }

    async fn serve_connection(self: Rc<Self>, stream: TcpStream, usage: Rc<ConnectionUsage>) {
        let respond = service_fn(|request| async {
            usage.last_request.set(Instant::now());
            let response = self.routes.respond(request).await;
            usage.last_response_bytes.set(held_bytes(response.body()));
            self.make_room_for(&usage);
            Ok::<_, Infallible>(response)
        });
        let mut http = http1::Builder::new();
        http.timer(Timer).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
        let mut connection = pin!(http.half_close(true).serve_connection(stream, respond));
        let deadline = || usage.last_request.get() + RESPONSE_TIMEOUT;
        // An error concerns only this client, and has already closed the connection.
        while timeout_at(deadline(), &mut connection).await.is_err() && Instant::now() < deadline()
        {
        }
    }
}

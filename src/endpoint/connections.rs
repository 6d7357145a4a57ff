//! The endpoint's connections, and the limits on them.
//!
//! A newcomer is never turned away, or slow clients could lock a scrape out. At a limit, the
//! connection that has gone longest without a request makes room.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use hyper::body::Body;
use hyper::server::conn::http1;
use hyper::service::service_fn;

use super::routes::{MAX_WINDOW, Routes};
use crate::http::Timer;
use crate::net::{TcpListener, TcpStream};
use crate::runtime::time::timeout_at;
use crate::runtime::{JoinHandle, spawn, yield_now};

const MAX_CONNECTIONS: usize = 64;
/// The answers that clients may have yet to read, beside the newest.
const MAX_HELD_BYTES: u64 = 32 << 20;
/// A browser sends us the cookies of every other service on the host.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// For a request's head to arrive, which is also how long an idle connection is kept.
const HEAD_TIME: Duration = Duration::from_secs(5);
/// For an answer to be made and read.
const ANSWER_TIME: Duration = MAX_WINDOW.saturating_add(Duration::from_secs(60));

struct Usage {
    last_request: Cell<Instant>,
    last_answer_bytes: Cell<u64>,
}

struct Server {
    routes: Routes,
    open: RefCell<Vec<(Rc<Usage>, JoinHandle<()>)>>,
}

/// Serves until it is dropped, or the listener fails.
pub async fn serve(listener: TcpListener, routes: Routes) {
    let server = Rc::new(Server { routes, open: RefCell::default() });
    while let Ok((stream, _)) = listener.accept().await {
        let usage = Usage { last_request: Instant::now().into(), last_answer_bytes: 0.into() };
        let usage = Rc::new(usage);
        let task = spawn(server.clone().converse(stream, usage.clone()));
        server.open.borrow_mut().push((usage.clone(), task));
        server.make_room_for(&usage);
        // The newcomer gets its turn before a flood behind it can push it out.
        yield_now().await;
    }
}

impl Server {
    fn make_room_for(&self, kept: &Rc<Usage>) {
        let mut open = self.open.borrow_mut();
        open.retain(|(_, task)| !task.is_finished());
        open.sort_by_key(|(usage, _)| Reverse(usage.last_request.get()));
        let (mut count, mut bytes) = (1, 0);
        open.retain(|(usage, task)| {
            if Rc::ptr_eq(usage, kept) {
                return true;
            }
            let held = bytes + usage.last_answer_bytes.get();
            let fits = count < MAX_CONNECTIONS && held <= MAX_HELD_BYTES;
            if fits {
                (count, bytes) = (count + 1, held);
            } else {
                task.abort();
            }
            fits
        });
    }

    async fn converse(self: Rc<Self>, stream: TcpStream, usage: Rc<Usage>) {
        let respond = service_fn(|request| async {
            usage.last_request.set(Instant::now());
            let response = self.routes.respond(request).await;
            usage.last_answer_bytes.set(response.body().size_hint().lower());
            self.make_room_for(&usage);
            Ok::<_, Infallible>(response)
        });
        let mut http = http1::Builder::new();
        http.timer(Timer).header_read_timeout(HEAD_TIME).max_buf_size(MAX_HEAD_BYTES);
        let mut connection = pin!(http.half_close(true).serve_connection(stream, respond));
        let deadline = || usage.last_request.get() + ANSWER_TIME;
        // An error of the connection is one client's, and has closed it.
        while timeout_at(deadline(), &mut connection).await.is_err() && Instant::now() < deadline()
        {
        }
    }
}

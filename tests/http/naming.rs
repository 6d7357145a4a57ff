//! The names that stalls in requests are given. A process's stalls are shared, so each test has its own.

use axum::Router;
use axum::body::Body;
use axum::routing::{any, get};
use futures_util::stream::once;
use http_body_util::Full;
use hyper::{Request, Version};
use loopwatch::{spawn, yield_now};

use crate::common::*;
use crate::support::*;

fn shop() -> Router {
    let blocks = async || stall();
    let streams = async || Body::from_stream(once(async { (stall(), std::io::Result::Ok("x")).1 }));
    let mut app = Router::new()
        .nest("/api", Router::new().route("/orders/{id}", any(blocks)))
        .route("/later", get(async || (yield_now().await, stall()).1))
        .route("/stream", get(streams))
        .fallback(blocks);
    for number in 0..20 {
        app = app.route(&format!("/quick/{number}"), get(async || "quick"));
    }
    app
}

#[test]
fn axum_stalls_are_named_by_method_and_route_and_never_by_what_the_client_sent() {
    in_own_process(|| {
        for version in [Version::HTTP_11, Version::HTTP_2] {
            let ((runtime, handlers), (server, caller)) = (watched(), server_for((version, false)));
            runtime.handle().spawn(server.serve_axum(shop()));
            for (method, path, name) in [
                ("POST", "/api/orders/secret?token=secret", "POST /api/orders/{id}"),
                ("SECRET", "/api/orders/7", "OTHER /api/orders/{id}"),
                ("GET", "/secret", "GET (unrouted)"),
                ("GET", "/later", "GET /later"),
                ("GET", "/stream", "GET /stream"),
            ] {
                run_on(&runtime, async {
                    for number in 0..20 {
                        assert_eq!(caller.get(&format!("/quick/{number}")).await, "quick");
                    }
                    let request = Request::builder().method(method).uri(caller.uri(path));
                    let response = caller.client.request(request.body(Full::default()).unwrap());
                    text(response.await.unwrap()).await;
                });
                assert_eq!(handlers.recv_timeout(TEST_TIMEOUT).unwrap(), name);
            }
        }
    });
}

#[test]
fn a_handlers_own_name_lasts_for_its_request() {
    in_own_process(|| {
        let ((runtime, handlers), (listener, address)) = (watched(), listen());
        let handler = |request: Request<_>| {
            if request.uri().path() == "/named" {
                loopwatch::set_handler_name("checkout");
            }
            stall();
            hello(request)
        };
        let (server, line) = (loopwatch::http::serve(listener, handler), line!());
        run_on(&runtime, async {
            spawn(server);
            let stream = loopwatch::net::TcpStream::connect(address).await.unwrap();
            for request in [b"GET /named HTTP/1.1\r\n\r\n", GET] {
                stream.write_all(request).await.unwrap();
                read_through(&stream, "hello").await;
            }
        });
        for name in ["checkout".to_owned(), format!("{}:{line}", file!())] {
            assert_eq!(handlers.recv_timeout(TEST_TIMEOUT).unwrap(), name);
        }
    });
}

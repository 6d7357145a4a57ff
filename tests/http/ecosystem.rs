use std::convert::Infallible;
use std::net::SocketAddr;
use std::task::{Context, Poll};

use axum::extract::ws::{WebSocket, WebSocketUpgrade};
use axum::extract::{ConnectInfo, Path, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::stream::{BoxStream, StreamExt, iter};
use http_body_util::Full;
use hyper::{Request, StatusCode, Version};
use loopwatch::http::{Connector, client_builder};
use loopwatch::net::Shutdown;
use loopwatch::spawn;
use tonic::codegen::{BoxFuture, Service};
use tonic::{Status, Streaming};
use tonic_prost::ProstCodec;

use crate::common::*;
use crate::support::*;

#[test]
fn an_axum_router_keeps_its_state_extractors_nesting_and_refusals() {
    let order = async |State(shop): State<&str>, Path(id): Path<u32>| format!("{shop} {id}");
    let total = async |Json(prices): Json<Vec<u32>>| Json(prices.iter().sum::<u32>());
    let app = Router::new()
        .nest("/api", Router::new().route("/orders/{id}", get(order)))
        .route("/total", post(total))
        .route("/me", get(async |ConnectInfo(me): ConnectInfo<SocketAddr>| me.ip().to_string()))
        .with_state("corner shop");
    for way in WAYS {
        let (server, caller) = server_for(way);
        run_on(&runtime(2), async {
            spawn(server.extension(|peer| ConnectInfo(peer.address())).serve_axum(app.clone()));
            assert_eq!(caller.get("/api/orders/7").await, "corner shop 7");
            assert_eq!(caller.get("/me").await, "127.0.0.1");
            let request =
                Request::post(caller.uri("/total")).header("content-type", "application/json");
            let response = caller.client.request(request.body(Full::from("[2,3]")).unwrap()).await;
            let response = response.unwrap();
            assert_eq!(response.headers()["content-length"], "1");
            assert_eq!(text(response).await, "5");
            let refusals =
                [("/no", StatusCode::NOT_FOUND), ("/total", StatusCode::METHOD_NOT_ALLOWED)];
            for (path, status) in refusals {
                assert_eq!(caller.client.get(caller.uri(path)).await.unwrap().status(), status);
            }
        });
    }
}

#[test]
fn an_axum_handler_stays_on_its_loop_and_may_use_tokio_even_as_it_is_dropped() {
    for way in WAYS {
        let ((server, caller), (upstream, to_upstream)) = (server_for(way), plain());
        let (url, shutdown, dropped) =
            (to_upstream.uri("/").to_string(), Shutdown::new(), Count::default());
        let relay = async move || {
            tokio::time::sleep(ms(1)).await;
            let client = reqwest::Client::builder().no_proxy().build().unwrap();
            let page = client.get(url).send().await.unwrap().text().await.unwrap();
            format!("{} from loop {}", tokio::spawn(async { page }).await.unwrap(), loop_index())
        };
        let (to_begin, count) = (shutdown.clone(), dropped.clone());
        let hangs = async move || {
            let _held = OnDrop(|| (drop(tokio::spawn(async {})), count.add()).1);
            to_begin.begin(ms(0));
            std::future::pending::<()>().await
        };
        let app = Router::new().route("/relay", get(relay)).route("/hang", get(hangs));
        run(async {
            spawn(upstream.serve(hello));
            spawn(server.shutdown(&shutdown).serve_axum(app));
            assert_eq!(caller.get("/relay").await, "hello from loop 0");
            caller.client.get(caller.uri("/hang")).await.unwrap_err();
            until(|| dropped.get() == 1).await;
        });
    }
}

#[test]
fn axum_websockets_work_on_the_tokio_that_is_given() {
    let tokio = tokio::runtime::Builder::new_multi_thread().thread_name("ours").build().unwrap();
    let greet = async |mut socket: WebSocket| {
        let asked = socket.recv().await.unwrap().unwrap().into_text().unwrap();
        let answer = format!("{asked} {}", std::thread::current().name().unwrap());
        socket.send(answer.into()).await.unwrap();
    };
    let app = Router::new().route("/", get(async move |it: WebSocketUpgrade| it.on_upgrade(greet)));
    let (server, caller) = plain();
    run(async {
        spawn(server.tokio(tokio.handle().clone()).serve_axum(app));
        let request = "GET / HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\
            Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
        let stream = caller.raw(request.as_bytes()).await;
        assert!(read_through(&stream, "\r\n\r\n").await.starts_with("HTTP/1.1 101"));
        // A text frame of two bytes, with a mask of zeros.
        stream.write_all(b"\x81\x82\0\0\0\0hi").await.unwrap();
        read_through(&stream, "hi ours").await;
    });
}

/// A gRPC service with one streaming method, in the shape that tonic's generator gives.
#[derive(Clone)]
struct Doubler;

impl tonic::server::NamedService for Doubler {
    const NAME: &str = "test.Doubler";
}

impl tonic::server::StreamingService<u64> for Doubler {
    type Response = u64;
    type ResponseStream = BoxStream<'static, Result<u64, Status>>;
    type Future = std::future::Ready<Result<tonic::Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, request: tonic::Request<Streaming<u64>>) -> Self::Future {
        let double =
            |number: Result<u64, _>| number?.checked_mul(2).ok_or(Status::out_of_range(""));
        std::future::ready(Ok(request
            .map(|numbers| numbers.map(double).boxed())
            .into_inner()
            .into()))
    }
}

impl Service<Request<tonic::body::Body>> for Doubler {
    type Response = hyper::Response<tonic::body::Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<tonic::body::Body>) -> Self::Future {
        let mut grpc = tonic::server::Grpc::new(ProstCodec::default());
        Box::pin(async move { Ok(grpc.streaming(Doubler, request).await) })
    }
}

macro_rules! check_doubler {
    ($client:expr) => {{
        let mut client = $client;
        let calls =
            [(vec![1, 2, 3], Ok(vec![2, 4, 6])), (vec![u64::MAX], Err(tonic::Code::OutOfRange))];
        for (numbers, expected) in calls {
            client.ready().await.unwrap();
            let (path, codec) =
                ("/test.Doubler/Double".parse().unwrap(), ProstCodec::<u64, u64>::default());
            let replies = client.streaming(tonic::Request::new(iter(numbers)), path, codec).await;
            let replies =
                futures_util::TryStreamExt::try_collect(replies.unwrap().into_inner()).await;
            assert_eq!(replies.map_err(|status| status.code()), expected);
        }
    }};
}

#[test]
fn a_tonic_service_answers_tonics_own_client_on_tokio() {
    let (server, caller) = plain();
    let client = move || {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let channel = tonic::transport::Channel::builder(caller.uri("/")).connect().await;
            check_doubler!(tonic::client::Grpc::new(channel.unwrap()));
        });
    };
    run_on(&runtime(2), async {
        spawn(server.serve_tower(tonic::service::Routes::new(Doubler)));
        beside(client).await;
    });
}

#[test]
fn a_tonic_client_runs_on_a_loop() {
    let (server, caller) = server_for((Version::HTTP_2, false));
    run(async {
        spawn(server.serve_axum(tonic::service::Routes::new(Doubler).into_axum_router()));
        let client = client_builder().http2_only(true).build(Connector::new());
        check_doubler!(tonic::client::Grpc::with_origin(client, caller.uri("/")));
    });
}

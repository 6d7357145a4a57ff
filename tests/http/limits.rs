use std::time::Instant;

use futures_util::future::select;
use hyper::Response;
use loopwatch::net::{TcpStream, TlsStream};
use loopwatch::spawn;
use loopwatch::time::sleep;

use crate::common::*;
use crate::support::*;

#[test]
fn a_connection_that_never_finishes_opening_is_closed() {
    let (server, caller) = plain();
    run(async {
        spawn(server.header_timeout(ms(50)).idle_timeout(FOREVER).serve(hello));
        for opening in [b"", &GET[..10], &PREFACE[..10], PREFACE] {
            let start = Instant::now();
            let stream = caller.raw(opening).await;
            // A whole preface makes an HTTP/2 connection, which may be idle.
            if opening == PREFACE {
                assert!(loopwatch::time::timeout(ms(150), closed(&stream)).await.is_err());
            } else {
                closed(&stream).await;
                assert!(start.elapsed() >= ms(50));
            }
        }
    });
}

#[test]
fn a_tls_client_that_stops_before_its_first_request_is_closed() {
    let ((listener, address), (for_server, mut for_client)) = (listen(), tls_configs());
    for_client.alpn_protocols = vec![b"h2".into()];
    let server = loopwatch::http::Server::new(listener).tls(for_server);
    run(async {
        spawn(server.header_timeout(ms(300)).idle_timeout(FOREVER).serve(hello));
        closed(&TcpStream::connect(address).await.unwrap()).await;
        let stream = TcpStream::connect(address).await.unwrap();
        // On a slow machine the limit may end the handshake itself.
        if let Ok(tls) = TlsStream::connect(stream, for_client.into(), "localhost").await {
            closed(tls.get_ref()).await;
        }
    });
}

#[test]
fn a_header_that_keeps_trickling_is_cut_off_even_after_a_good_request() {
    let (server, caller) = plain();
    run(async {
        spawn(server.header_timeout(ms(500)).idle_timeout(FOREVER).serve(hello));
        let stream = caller.raw(GET).await;
        read_through(&stream, "hello").await;
        let start = Instant::now();
        stream.write_all(b"GET / HTTP/1.1\r\nSlow: ").await.unwrap();
        let trickle = async {
            while stream.write_all(b"x").await.is_ok() {
                sleep(ms(20)).await;
            }
        };
        select(Box::pin(trickle), Box::pin(closed(&stream))).await;
        assert!(start.elapsed() >= ms(500));
    });
}

#[test]
fn the_header_limit_applies_neither_to_idleness_nor_to_a_slow_handler() {
    let (server, caller) = plain();
    run(async {
        let stream = caller.raw(GET).await;
        spawn(server.header_timeout(ms(20)).idle_timeout(FOREVER).serve(|request| async {
            sleep(ms(60)).await;
            hello(request).await
        }));
        read_through(&stream, "hello").await;
        sleep(ms(60)).await;
        stream.write_all(GET).await.unwrap();
        read_through(&stream, "hello").await;
    });
}

#[test]
fn an_idle_connection_is_closed_counting_from_its_last_response() {
    let (server, caller) = plain();
    run(async {
        let stream = caller.raw(GET).await;
        spawn(server.header_timeout(FOREVER).idle_timeout(ms(100)).serve(|request| async {
            sleep(ms(60)).await;
            hello(request).await
        }));
        let start = Instant::now();
        read_through(&stream, "hello").await;
        closed(&stream).await;
        assert!(start.elapsed() >= ms(160));
    });
}

#[test]
fn an_http2_client_that_stops_in_the_middle_of_a_header_is_closed() {
    let (server, caller) = plain();
    run(async {
        spawn(server.header_timeout(ms(50)).idle_timeout(ms(50)).serve(hello));
        let (settings, unfinished_headers) =
            ([0, 0, 0, 4, 0, 0, 0, 0, 0], [0, 0, 9, 1, 0, 0, 0, 0, 1]);
        closed(&caller.raw(&[PREFACE, &settings, &unfinished_headers].concat()).await).await;
    });
}

#[test]
fn an_endless_header_is_refused_and_a_large_one_is_served() {
    let (server, caller) = plain();
    let head = |length, end| format!("GET / HTTP/1.1\r\nCookie: {}{end}", "x".repeat(length));
    run(async {
        spawn(server.header_timeout(FOREVER).serve(hello));
        read_through(&caller.raw(head(60_000, "\r\n\r\n").as_bytes()).await, "hello").await;
        let status = read_through(&caller.raw(head(70_000, "").as_bytes()).await, "\r\n").await;
        assert!(status.starts_with("HTTP/1.1 431"), "{status}");
    });
}

#[test]
fn a_client_that_never_reads_stops_being_answered_and_others_are_served() {
    let ((server, caller), answered) = (plain(), Count::default());
    let count = answered.clone();
    run(async {
        spawn(server.serve(move |_| {
            count.add();
            async { Response::new("x".repeat(1 << 20)) }
        }));
        let _deaf = caller.raw(&GET.repeat(500)).await;
        until(|| answered.get() > 0).await;
        sleep(ms(100)).await;
        assert_eq!(caller.get("/").await.len(), 1 << 20);
        // The kernel's buffers take a few megabytes.
        assert!(answered.get() < 64, "{} megabytes were produced", answered.get());
    });
}

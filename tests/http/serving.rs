use std::net::SocketAddr;
use std::rc::Rc;

use futures_util::future::join_all;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response, Version};
use loopwatch::net::{UnixListener, UnixStream};
use loopwatch::spawn;
use loopwatch::time::sleep;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::common::*;
use crate::support::*;

#[test]
fn a_large_body_streams_both_ways_in_every_version() {
    let sent = bytes::Bytes::from(noise(3 << 20));
    for way in WAYS {
        let (server, caller) = server_for(way);
        run_on(&runtime(2), async {
            spawn(server.serve(|request| async { Response::new(request.into_body()) }));
            let request = Request::post(caller.uri("/")).body(Full::new(sent.clone())).unwrap();
            let response = caller.client.request(request).await.unwrap();
            assert_eq!(response.version(), way.0);
            assert!(response.into_body().collect().await.unwrap().to_bytes() == sent, "{way:?}");
        });
    }
}

#[test]
fn a_handler_need_not_be_send_and_requests_run_side_by_side() {
    for way in WAYS {
        let ((server, caller), arrived) = (server_for(way), Count::default());
        run(async {
            spawn(server.serve(move |request| {
                let (path, arrived) = (Rc::new(request.uri().path().to_owned()), arrived.clone());
                async move {
                    arrived.add();
                    until(|| arrived.get() == 8).await;
                    Response::new(path.to_string())
                }
            }));
            let paths: Vec<_> = (0..8).map(|number| format!("/{number}")).collect();
            assert_eq!(join_all(paths.iter().map(|path| caller.get(path))).await, paths);
        });
    }
}

#[test]
fn pipelined_requests_are_all_answered() {
    let (server, caller) = plain();
    run(async {
        spawn(server.serve(hello));
        let stream = caller.raw(&GET.repeat(300)).await;
        for _ in 0..300 {
            assert!(read_through(&stream, "hello").await.starts_with("HTTP/1.1 200 OK"));
        }
    });
}

#[test]
fn the_version_is_told_from_an_opening_that_comes_byte_by_byte() {
    let (server, caller) = plain();
    run(async {
        spawn(server.serve(hello));
        let trickle = async |bytes: &[u8]| {
            let stream = caller.raw(b"").await;
            for byte in bytes.chunks(1) {
                stream.write_all(byte).await.unwrap();
                sleep(ms(1)).await;
            }
            stream
        };
        read_through(&trickle(b"PROPFIND / HTTP/1.1\r\n\r\n").await, "hello").await;
        let mut frame = [0; 9];
        trickle(PREFACE).await.read_exact(&mut frame).await.unwrap();
        assert_eq!(frame[3], 4, "an HTTP/2 server starts with a SETTINGS frame");
    });
}

#[test]
fn an_upgraded_connection_carries_its_own_protocol() {
    for way in WAYS {
        let (server, caller) = server_for(way);
        run(async {
            spawn(server.serve(upgrade_to_echo));
            let request = match way.0 {
                Version::HTTP_2 => Request::connect(caller.uri("")),
                _ => Request::get(caller.uri("/")).header("upgrade", "echo"),
            };
            let response = caller.client.request(request.body(Full::default()).unwrap()).await;
            let upgraded = hyper::upgrade::on(response.unwrap()).await.unwrap();
            let (mut tunnel, mut reply) = (hyper_util::rt::TokioIo::new(upgraded), [0; 4]);
            tunnel.write_all(b"ping").await.unwrap();
            tunnel.read_exact(&mut reply).await.unwrap();
            assert_eq!(&reply, b"ping", "{way:?}");
        });
    }
}

#[test]
fn a_panic_in_a_handler_fails_that_request_alone() {
    for way in WAYS {
        let (server, caller) = server_for(way);
        run(async {
            spawn(server.serve(|request| {
                assert_ne!(request.uri().path(), "/panic");
                hello(request)
            }));
            caller.client.get(caller.uri("/panic")).await.unwrap_err();
            assert_eq!(caller.get("/").await, "hello");
        });
    }
}

#[test]
fn a_handler_is_dropped_when_its_client_leaves() {
    let ((server, caller), started, dropped) = (plain(), Count::default(), Count::default());
    let counts = (started.clone(), dropped.clone());
    run(async {
        spawn(server.serve(move |_| {
            counts.0.add();
            let held = counts.1.on_drop();
            async move { (std::future::pending::<Response<String>>().await, held).0 }
        }));
        let stream = caller.raw(GET).await;
        until(|| started.get() == 1).await;
        drop(stream);
        until(|| dropped.get() == 1).await;
    });
}

#[test]
fn each_request_carries_what_is_known_of_its_connection() {
    for way in WAYS {
        let (server, caller) = server_for(way);
        let server = server.extension(|peer| (peer.address(), peer.tls().is_some()));
        run(async {
            spawn(server.serve(|request| async move {
                let (peer, secure) = request.extensions().get::<(SocketAddr, bool)>().unwrap();
                Response::new(format!("{} {secure}", peer.ip()))
            }));
            for _ in 0..2 {
                assert_eq!(caller.get("/").await, format!("127.0.0.1 {}", way.1));
            }
        });
    }
}

#[test]
fn http_is_served_on_a_unix_socket_to_hypers_own_client() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("http");
    run(async {
        spawn(loopwatch::http::serve(UnixListener::bind(&path).unwrap(), hello));
        let stream = UnixStream::connect(&path).await.unwrap();
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.unwrap();
        spawn(connection);
        let response = sender.send_request(Request::new(String::new())).await.unwrap();
        assert_eq!(text(response).await, "hello");
    });
}

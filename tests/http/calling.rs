use std::error::Error;

use hyper::{Response, Version};
use loopwatch::http::{Connector, client, client_builder};
use loopwatch::spawn;

use crate::common::*;
use crate::support::*;

fn cause(error: impl Error) -> String {
    error.source().expect("the client's error has a cause").to_string()
}

#[test]
fn one_connection_serves_calls_from_every_loop() {
    for way in WAYS.into_iter().filter(|way| way.0 == Version::HTTP_2) {
        let ((server, caller), runtime) = (server_for(way), runtime(3));
        let connections = Count::default();
        let count = connections.clone();
        run_on(&runtime, async {
            spawn(server.extension(move |_| count.add()).serve(hello));
            for each in runtime.handle().loops() {
                let caller = caller.clone();
                assert_eq!(
                    each.spawn(async move { caller.get("/").await }).await.unwrap(),
                    "hello"
                );
            }
        });
        assert_eq!(connections.get(), 1);
    }
}

#[test]
fn an_http1_connection_is_used_again() {
    let (server, caller) = plain();
    run(async {
        spawn(server.extension(|peer| peer.address().port()).serve(|request| async move {
            Response::new(request.extensions().get::<u16>().unwrap().to_string())
        }));
        assert_eq!(caller.get("/").await, caller.get("/").await);
    });
}

#[test]
fn https_is_never_sent_in_the_clear_or_to_a_stranger() {
    let (server, caller) = server_for((Version::HTTP_11, true));
    run(async {
        spawn(server.serve(hello));
        let error = client::<String>().get(caller.uri("/")).await.unwrap_err();
        assert!(cause(error).contains("Connector::tls"));
        let wary = client_builder().build::<_, String>(Connector::new().tls(tls_configs().1));
        assert!(cause(wary.get(caller.uri("/")).await.unwrap_err()).contains("certificate"));
    });
}

#[test]
fn a_handshake_that_is_never_answered_times_out() {
    let (_never_served, caller) = server_for((Version::HTTP_11, true));
    let connector = Connector::new().tls(tls_configs().1).connect_timeout(ms(30));
    let client = client_builder().build::<_, String>(connector);
    assert_eq!(cause(run(client.get(caller.uri("/"))).unwrap_err()), "the deadline passed");
}

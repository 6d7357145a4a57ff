use hyper::Response;
use loopwatch::net::Shutdown;
use loopwatch::spawn;

use crate::common::*;
use crate::support::*;

#[test]
fn a_request_in_progress_is_finished_in_every_version() {
    for way in WAYS {
        let ((server, caller), shutdown, step) =
            (server_for(way), Shutdown::new(), Count::default());
        let handlers_step = step.clone();
        run_on(&runtime(2), async {
            let mut server = spawn(server.shutdown(&shutdown).serve(move |request| {
                let step = handlers_step.clone();
                async move {
                    step.add();
                    until(|| step.get() == 2).await;
                    hello(request).await
                }
            }));
            let reply = spawn(caller.client.get(caller.uri("/")));
            until(|| step.get() == 1).await;
            shutdown.begin(FOREVER);
            assert!(stays_pending(&mut server).await, "{way:?}");
            step.add();
            assert_eq!(text(reply.await.unwrap().unwrap()).await, "hello");
            server.await.unwrap().unwrap();
        });
    }
}

#[test]
fn idle_and_silent_connections_do_not_hold_it_up() {
    for way in WAYS {
        let ((server, caller), shutdown) = (server_for(way), Shutdown::new());
        let server = server.header_timeout(FOREVER).idle_timeout(FOREVER).shutdown(&shutdown);
        run(async {
            let server = spawn(server.serve(hello));
            let _silent = if way == WAYS[0] { Some(caller.raw(b"").await) } else { None };
            assert_eq!(caller.get("/").await, "hello");
            shutdown.begin(FOREVER);
            server.await.unwrap().unwrap();
        });
    }
}

#[test]
fn a_request_that_was_sent_before_the_shutdown_is_answered() {
    let ((server, caller), shutdown) = (plain(), Shutdown::new());
    run(async {
        let stream = caller.raw(GET).await;
        shutdown.begin(FOREVER);
        server.shutdown(&shutdown).serve(hello).await.unwrap();
        assert!(read_to_end(&stream).await.ends_with(b"hello"));
    });
}

#[test]
fn the_deadline_drops_a_handler_that_never_ends() {
    for way in WAYS {
        let ((server, caller), shutdown, dropped) =
            (server_for(way), Shutdown::new(), Count::default());
        let (to_begin, count) = (shutdown.clone(), dropped.clone());
        run(async {
            let server = spawn(server.shutdown(&shutdown).serve(move |_| {
                to_begin.begin(ms(20));
                let held = count.on_drop();
                async move { (std::future::pending::<Response<String>>().await, held).0 }
            }));
            caller.client.get(caller.uri("/")).await.unwrap_err();
            server.await.unwrap().unwrap();
            assert_eq!(shutdown.finished().await, 1, "{way:?}");
            until(|| dropped.get() == 1).await;
        });
    }
}

#[test]
fn an_upgraded_connection_is_waited_for_and_cut_at_the_deadline() {
    for client_leaves in [true, false] {
        let ((server, caller), shutdown) = (plain(), Shutdown::new());
        run(async {
            let mut server = spawn(server.shutdown(&shutdown).serve(upgrade_to_echo));
            let stream = caller.raw(b"GET / HTTP/1.1\r\nUpgrade: echo\r\n\r\n").await;
            assert!(read_through(&stream, "\r\n\r\n").await.starts_with("HTTP/1.1 101"));
            shutdown.begin(FOREVER);
            assert!(stays_pending(&mut server).await);
            ping(&stream).await;
            if client_leaves {
                drop(stream);
            } else {
                shutdown.begin(ms(0));
                closed(&stream).await;
            }
            server.await.unwrap().unwrap();
            assert_eq!(shutdown.finished().await, usize::from(!client_leaves));
        });
    }
}

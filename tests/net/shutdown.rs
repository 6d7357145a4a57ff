use std::future::{pending, poll_fn};
use std::sync::mpsc;
use std::task::Poll;
use std::time::Instant;

use loopwatch::net::{Phase, Shutdown, TcpListener, TcpStream};
use loopwatch::spawn;

use crate::support::*;

#[test]
fn accepting_stops_and_open_connections_are_waited_for() {
    in_own_process(|| {
        let ((listener, address), shutdown) = (listen(), Shutdown::new());
        run_on(&runtime(2), async {
            let mut server = spawn(listener.serve_until(&shutdown, |stream, _| echo(stream)));
            let client = TcpStream::connect(address).await.unwrap();
            ping(&client).await;
            shutdown.begin(FOREVER);
            until(|| TcpListener::bind(address).is_ok()).await;
            assert!(stays_pending(&mut server).await);
            ping(&client).await;
            drop(client);
            server.await.unwrap().unwrap();
            assert_eq!(shutdown.finished().await, 0);
        });
    });
}

#[test]
fn connections_that_were_still_queued_are_served() {
    let ((listener, address), shutdown) = (listen(), Shutdown::new());
    run(async {
        let mut clients = Vec::new();
        for _ in 0..100 {
            clients.push(TcpStream::connect(address).await.unwrap());
        }
        shutdown.begin(FOREVER);
        let greet = |stream: TcpStream, _| async move { stream.write_all(b"hi").await.unwrap() };
        listener.serve_until(&shutdown, greet).await.unwrap();
        for client in clients {
            assert_eq!(read_to_end(&client).await, b"hi");
        }
    });
}

#[test]
fn the_deadline_cuts_what_is_left_and_never_comes_early() {
    let ((listener, address), shutdown) = (listen(), Shutdown::new());
    run(async {
        let server = spawn(listener.serve_until(&shutdown, |stream, _| echo(stream)));
        let client = TcpStream::connect(address).await.unwrap();
        ping(&client).await;
        let start = Instant::now();
        shutdown.begin(ms(50));
        assert_eq!(read_to_end(&client).await, b"");
        assert!(start.elapsed() >= ms(50));
        server.await.unwrap().unwrap();
        assert_eq!(shutdown.finished().await, 1);
    });
}

#[test]
fn a_later_call_brings_the_deadline_forward_and_never_puts_it_off() {
    let shutdown = Shutdown::new();
    run(async {
        let mut work = spawn(shutdown.guard().until_deadline(pending::<()>()));
        shutdown.begin(FOREVER);
        assert!(stays_pending(&mut work).await);
        shutdown.begin(ms(1));
        shutdown.begin(FOREVER);
        assert_eq!(work.await.unwrap(), None);
    });
}

#[test]
fn a_guard_is_told_of_each_phase_in_turn() {
    let shutdown = Shutdown::new();
    let mut guard = shutdown.guard();
    let mut seen = Vec::new();
    run(poll_fn(|cx| {
        let phase = guard.poll_phase(cx);
        seen.push(phase);
        let shutdown = shutdown.clone();
        match phase {
            Phase::Running => drop(std::thread::spawn(move || shutdown.begin(FOREVER))),
            Phase::Draining => shutdown.begin(ms(0)),
            Phase::Expired => return Poll::Ready(()),
        }
        Poll::Pending
    }));
    seen.dedup();
    assert_eq!(seen, [Phase::Running, Phase::Draining, Phase::Expired]);
}

#[test]
fn a_hung_loop_does_not_keep_the_shutdown_from_finishing() {
    let (shutdown, runtime) = (Shutdown::new(), runtime(2));
    let (guard, (_release, released)) = (shutdown.guard(), mpsc::channel::<()>());
    runtime.handle().loops()[1].spawn(guard.until_deadline(async move { released.recv() }));
    shutdown.begin(ms(0));
    assert_eq!(run_on(&runtime, shutdown.finished()), 1);
    // The timeout polls its future first, so only a second wait of a second can lose to it.
    let again = async { loopwatch::time::timeout(ms(900), shutdown.finished()).await.ok() };
    assert_eq!(run_on(&runtime, again), Some(1));
}

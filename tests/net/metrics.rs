//! The figures are the whole process's, so each test has a process of its own.

use std::time::Instant;

use loopwatch::net::{TcpStream, UdpSocket};
use loopwatch::time::sleep;
use loopwatch::{Runtime, spawn, yield_now};

use crate::support::*;

fn exporting(loops: usize) -> Runtime {
    Runtime::builder().loops(loops).log(false).listen("127.0.0.1:0").build().unwrap()
}

/// The value of one series.
fn scrape(runtime: &Runtime, series: &str) -> Option<f64> {
    let (_, page) = http_get(runtime.watch().endpoint().unwrap(), "/metrics");
    let start = format!("loopwatch_{series} ");
    page.lines().find_map(|line| Some(line.strip_prefix(&start)?.parse().unwrap()))
}

fn traffic(runtime: &Runtime) -> [f64; 6] {
    let names = [
        "connections_open",
        "connections_accepted_total",
        "connections_closed_total",
        "received_bytes_total",
        "sent_bytes_total",
        "accept_errors_total",
    ];
    names.map(|name| scrape(runtime, name).unwrap())
}

#[test]
fn connections_and_bytes_are_counted_exactly_and_scrapes_are_not() {
    in_own_process(|| {
        let (runtime, (listener, address)) = (exporting(2), listen());
        assert_eq!(traffic(&runtime), [0.0; 6]);
        run_on(&runtime, async {
            spawn(listener.serve(|stream, _| echo(stream)));
            let mut clients = Vec::new();
            for _ in 0..3 {
                clients.push(TcpStream::connect(address).await.unwrap());
                ping(clients.last().unwrap()).await;
            }
            until(|| traffic(&runtime) == [6.0, 3.0, 0.0, 24.0, 24.0, 0.0]).await;
            clients.pop();
            let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
            udp.send_to(b"12345", udp.local_addr().unwrap()).await.unwrap();
            until(|| traffic(&runtime) == [4.0, 3.0, 2.0, 24.0, 29.0, 0.0]).await;
        });
    });
}

#[test]
fn no_count_falls_when_a_runtime_makes_way_for_another() {
    in_own_process(|| {
        let lasting = exporting(1);
        for round in [1.0, 2.0] {
            let (passing, (stream, _peer)) = (runtime(1), connected());
            passing
                .block_on(async move { (stream.write_all(b"x").await, sleep(ms(1)).await) })
                .0
                .unwrap();
            block_until(|| scrape(&lasting, r#"timers_fired_total{loop="1"}"#) == Some(round));
            drop(passing);
            assert_eq!(traffic(&lasting), [0.0, 0.0, round, 0.0, round, 0.0]);
        }
    });
}

#[test]
fn the_accept_queue_shows_while_the_loop_is_blocked_and_goes_with_its_listener() {
    in_own_process(|| {
        let (runtime, (listener, address)) = (exporting(1), listen());
        socket2::SockRef::from(&listener).listen(17).unwrap();
        let queue = || {
            ["depth", "limit"]
                .map(|it| scrape(&runtime, &format!("accept_queue_{it}{{listener=\"{address}\"}}")))
        };
        run_on(&runtime, async {
            let server = spawn(listener.serve(|stream, _| echo(stream)));
            yield_now().await;
            let _clients = [(); 5].map(|()| std::net::TcpStream::connect(address).unwrap());
            block_until(|| queue() == [Some(5.0), Some(17.0)]);
            until(|| queue() == [Some(0.0), Some(17.0)]).await;
            server.abort();
            until(|| queue() == [None, None]).await;
        });
    });
}

#[test]
fn running_out_of_descriptors_shows_as_accept_errors() {
    in_own_process(|| {
        let (runtime, (listener, address)) = (exporting(1), listen());
        let _client = std::net::TcpStream::connect(address).unwrap();
        run_on(
            &runtime,
            without_descriptors(async { assert!(stays_pending(listener.accept()).await) }),
        );
        assert!(scrape(&runtime, "accept_errors_total").unwrap() >= 1.0);
    });
}

#[test]
fn ready_tasks_and_late_timers_show_by_loop() {
    in_own_process(|| {
        let (runtime, start) = (exporting(2), Instant::now());
        let of_loop =
            |name, number| scrape(&runtime, &format!("{name}{{loop=\"{number}\"}}")).unwrap();
        runtime.block_on(async {
            (0..9).for_each(|_| drop(spawn(async { sleep(ms(1)).await })));
            yield_now().await;
            let tenth = sleep(ms(1));
            std::thread::sleep(ms(51));
            tenth.await;
            assert_eq!(of_loop("ready_tasks", 0), 10.0);
        });
        assert_eq!([0, 1].map(|number| of_loop("timers_fired_total", number)), [10.0, 0.0]);
        let lateness = of_loop("timer_lateness_seconds_total", 0);
        assert!(0.5 <= lateness && lateness <= 10.0 * start.elapsed().as_secs_f64(), "{lateness}");
        assert_eq!(of_loop("ready_tasks", 0), 0.0);
    });
}

//! Memory under hostile peers and many peers. Each test measures its whole process, so it runs in
//! one of its own.

use std::io::{ErrorKind::WouldBlock, Write};
use std::net::TcpStream;
use std::process::Stdio;

use loopwatch::channel::*;

use crate::support::*;

/// Bytes that the allocator has given out, with its own overhead for each.
#[allow(unsafe_code)]
fn heap() -> usize {
    // SAFETY: the call has no preconditions.
    let usage = unsafe { libc::mallinfo2() };
    usage.uordblks + usage.hblkhd
}

#[track_caller]
fn assert_served(mut client: &TcpStream) {
    client.write_all(b"ping\n").unwrap();
    assert_eq!(read_line(client), "ping\n");
}

#[test]
fn a_peer_that_sends_and_never_reads_is_held_back_and_others_are_served() {
    in_own_process(|| {
        let server = Server::start(line_echo);
        let ((mut greedy, channel), (other, _)) = (server.connect(), server.connect());
        let (lines, before) = ("0123456789abcde\n".repeat(4096), heap());
        greedy.set_nonblocking(true).unwrap();
        let (mut sent, mut refusals) = (0, 0);
        while refusals < 200 {
            match greedy.write(lines.as_bytes()) {
                Ok(count) => (sent, refusals) = (sent + count, 0),
                Err(error) if error.kind() == WouldBlock => refusals += 1,
                Err(error) => panic!("{error}"),
            }
            assert!(sent < 256 << 20, "the server never stopped reading");
            assert_served(&other);
        }
        assert!(heap() < before + (1 << 20), "the heap grew by {}", heap() - before);
        let held = stats();
        assert_eq!(held.unwritable_channels, 1);
        assert!((32 << 10..128 << 10).contains(&held.pending_write_bytes), "{held:?}");
        drop(greedy);
        wait(channel.closed()).unwrap_err();
        let left = stats();
        assert_eq!(
            (left.unwritable_channels, left.pending_write_bytes, left.held_bytes),
            (0, 0, 0)
        );
    });
}

/// Sends `start` and then 64 MiB of one letter, to a server that forgives errors.
fn assert_skipped<H: IntoHandler + 'static>(frames: fn() -> H, start: &[u8], ping: &[u8]) {
    let log = Log::default();
    let seen = log.clone();
    let server = Server::start(move |pipeline| {
        pipeline.add_last("frames", frames())?;
        pipeline.add_last("echo", echo())?;
        pipeline.add_last("errors", seen.errors())
    });
    let ((mut hostile, _), (mut other, _)) = (server.connect(), server.connect());
    let (filler, before) = (vec![b'x'; 1 << 20], heap());
    hostile.write_all(start).unwrap();
    for _ in 0..64 {
        hostile.write_all(&filler).unwrap();
        other.write_all(ping).unwrap();
        assert_eq!(read_line(&other).as_bytes(), ping);
        assert!(heap() < before + (6 << 20), "the heap grew by {}", heap() - before);
    }
    log.wait_for("TooLong");
    assert_eq!(log.take(), ["TooLong"]);
}

#[test]
fn an_endless_line_costs_bounded_memory_and_others_are_served() {
    in_own_process(|| assert_skipped(Lines::new, b"", b"ping\n"));
}

#[test]
fn a_huge_declared_length_costs_bounded_memory_and_others_are_served() {
    in_own_process(|| assert_skipped(|| LengthField::new(4), &[0xff; 4], b"\0\0\0\x05ping\n"));
}

#[test]
fn a_declared_length_within_the_limit_reserves_nothing_ahead_of_its_bytes() {
    in_own_process(|| {
        let mut channel = only(LengthField::new(4));
        channel.write_inbound(b"\0\xff\xff\xffstart").unwrap();
        assert_eq!(stats().held_bytes, 256);
    });
}

#[test]
fn by_default_an_endless_line_closes_its_channel() {
    let server = Server::start(line_echo);
    let (mut hostile, channel) = server.connect();
    hostile.write_all(&vec![b'x'; (1 << 20) + 1]).unwrap();
    assert_eq!(wait(channel.closed()).unwrap_err().kind(), ErrorKind::TooLong);
}

#[test]
fn the_gauge_of_bytes_held_shows_a_handler_that_hoards_messages() {
    in_own_process(|| {
        let server = Server::start(|pipeline| {
            let mut hoard = Vec::new();
            let hoarder = on_read(move |ctx, line| {
                hoard.push(line.into_owned());
                ctx.write("ping");
                Ok(())
            });
            pipeline.add_last("lines", Lines::new())?;
            pipeline.add_last("hoarder", hoarder)
        });
        let (client, channel) = server.connect();
        (0..100).for_each(|_| assert_served(&client));
        assert_eq!(ask(&channel, |_| stats().held_bytes), 400);
        wait(channel.close()).unwrap();
        assert_eq!(stats().held_bytes, 0);
    });
}

#[test]
fn cancelled_timers_and_abandoned_waits_leave_memory_flat() {
    in_own_process(|| {
        let embedded = only(echo());
        let (channel, before) = (embedded.channel(), heap());
        for _ in 0..50_000 {
            drop(channel.closed());
            let timer = |ctx: &Context<'_>| ctx.schedule(SECOND, |_| Ok(())).cancel();
            assert!(embedded.pipeline().with_context("only", timer).unwrap());
        }
        assert!(heap() < before + (64 << 10), "the heap grew by {}", heap() - before);
    });
}

#[test]
fn a_pipeline_refuses_its_257th_handler() {
    in_own_process(|| {
        let (log, mut channel) = (Log::default(), EmbeddedChannel::new(|_| Ok(())).unwrap());
        let add = |index: usize| channel.pipeline().add_last(&index.to_string(), log.inbound());
        (0..256).try_for_each(add).unwrap();
        assert_eq!(add(256).unwrap_err().kind(), ErrorKind::Full);
        channel.write_inbound("deep").unwrap();
        assert_eq!(texts(&mut channel), ["deep"]);
    });
}

#[test]
fn a_handler_name_for_each_connection_leaves_memory_flat() {
    in_own_process(|| {
        let name = |index| EmbeddedChannel::new(|it| it.add_last(&format!("user {index}"), echo()));
        (0..1000).for_each(|index| drop(name(index).unwrap()));
        let before = heap();
        (1000..5000).for_each(|index| drop(name(index).unwrap()));
        assert!(heap() < before + (16 << 10), "the heap grew by {}", heap() - before);
        assert_eq!(loopwatch::HandlerName::new("still room").as_str(), "still room");
    });
}

#[test]
fn one_loop_holds_10_000_idle_connections_in_650_bytes_each() {
    const CONNECTIONS: usize = 10_000;
    const SERVER: &str = "CHANNEL_TEST_SERVER";
    in_own_process(|| {
        let needed = CONNECTIONS as u64 + 100;
        assert!(rlimit::increase_nofile_limit(needed).unwrap() >= needed, "raise `ulimit -Hn`");
        // The clients have a process too, so that no one process needs twice the descriptors.
        if let Ok(address) = std::env::var(SERVER) {
            let mut clients = Vec::new();
            while clients.len() < CONNECTIONS {
                clients.extend((0..500).map(|_| connect(address.parse().unwrap())));
                clients[clients.len() - 500..].iter().for_each(assert_served);
            }
            eprintln!("all served");
            std::io::stdin().lines().count();
            return;
        }
        let listener = loopwatch::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        std::thread::spawn(|| {
            // The symbols for one stall report, which a loaded machine may cause, would be counted.
            let runtime = loopwatch::Runtime::builder().loops(1).threshold(TEST_TIMEOUT).build();
            runtime.unwrap().block_on(ServerBootstrap::new(line_echo).serve(listener))
        });
        let first = connect(address);
        assert_served(&first);
        let (before, mut command) = (heap(), this_test(&role().unwrap()));
        command.env(SERVER, address.to_string()).stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut clients = command.stdout(Stdio::null()).spawn().unwrap();
        assert_eq!(read_line(clients.stderr.as_mut().unwrap()), "all served\n");
        assert_served(&first);
        let each = (heap() - before) / CONNECTIONS;
        println!("{each} bytes of heap for each idle connection");
        assert!(each <= 650, "{each} bytes for each connection");
        wait_until("the last reply's buffer to go back", || stats().held_bytes == 0);
        assert!(clients.wait().unwrap().success());
    });
}

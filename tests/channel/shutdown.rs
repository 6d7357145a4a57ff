//! Graceful shutdown.

use std::io::{Read, Write};
use std::time::Duration;

use loopwatch::channel::*;

use crate::support::*;

#[test]
fn shutdown_closes_idle_channels_and_sends_queued_replies_in_full() {
    let mut server = Server::start(line_echo);
    let ((idle, _), (mut slow, channel)) = (server.connect(), server.connect());
    channel.write_and_flush(vec![b'x'; 16 << 20]);
    ask(&channel, |_| ());
    server.shutdown.begin(TEST_TIMEOUT);
    assert_eq!(read_line(&idle), "");
    assert_eq!(slow.read_to_end(&mut Vec::new()).unwrap(), (16 << 20) + 1);
    server.join();
    wait(channel.closed()).unwrap();
}

#[test]
fn a_request_that_is_half_received_is_finished_and_answered() {
    let log = Log::default();
    let seen = log.clone();
    let mut server = Server::start(move |pipeline| {
        pipeline.add_last("raw", seen.inbound())?;
        line_echo(pipeline)
    });
    let (mut client, _) = server.connect();
    client.write_all(b"hal").unwrap();
    log.wait_for("raw.read ");
    server.shutdown.begin(TEST_TIMEOUT);
    log.wait_for("raw.draining");
    client.write_all(b"f\n").unwrap();
    assert_eq!([read_line(&client), read_line(&client)], ["half\n", ""]);
    server.join();
}

#[test]
fn frames_that_were_held_back_are_all_answered_before_draining_closes() {
    let mut channel = EmbeddedChannel::new(line_echo).unwrap();
    let lines = format!("{}\n", "x".repeat(999)).repeat(500);
    channel.set_peer_room(0).unwrap();
    channel.write_inbound(&lines).unwrap();
    channel.drain().unwrap();
    channel.set_peer_room(usize::MAX).unwrap();
    assert!(channel.is_closed() && channel.outbound_bytes() == lines.as_bytes());
}

struct Busy(Log);

impl InboundHandler for Busy {
    fn draining(&mut self, ctx: &Context<'_>) -> Result {
        self.0.note(ctx, "draining");
        Ok(())
    }
}

#[test]
fn a_handler_can_put_off_closing_until_its_work_is_done() {
    let log = Log::default();
    let seen = log.clone();
    let mut server = Server::start(move |pipeline| pipeline.add_last("busy", Busy(seen.clone())));
    let (client, channel) = server.connect();
    server.shutdown.begin(TEST_TIMEOUT);
    log.wait_for("draining");
    wait(channel.send("done\n")).unwrap();
    channel.close();
    assert_eq!(read_line(&client), "done\n");
    server.join();
    assert_eq!(log.take(), ["busy.draining"]);
}

#[test]
fn channels_still_open_at_the_deadline_are_aborted() {
    let mut server = Server::start(|pipeline| pipeline.add_last("busy", Busy(Log::default())));
    let (client, channel) = server.connect();
    server.shutdown.begin(Duration::from_millis(20));
    assert_eq!(read_line(&client), "");
    assert_eq!(wait(channel.closed()).unwrap_err().kind(), ErrorKind::TimedOut);
    server.join();
}

#[test]
fn a_request_that_waits_in_the_accept_queue_is_answered() {
    let listener = loopwatch::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = connect(listener.local_addr().unwrap());
    client.write_all(b"just in time\n").unwrap();
    let shutdown = loopwatch::net::Shutdown::new();
    shutdown.begin(TEST_TIMEOUT);
    runtime().block_on(ServerBootstrap::new(line_echo).serve_until(listener, &shutdown)).unwrap();
    assert_eq!([read_line(&client), read_line(&client)], ["just in time\n", ""]);
}

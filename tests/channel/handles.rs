//! Reaching a channel from other threads.

use std::io::{BufRead, BufReader, Read};

use loopwatch::channel::*;

use crate::support::*;

#[test]
fn handles_and_results_can_cross_threads() {
    fn shared<T: Send + Sync>() {}
    fn sent<T: Send>() {}
    shared::<(Channel, ContextHandle, Promise, Completion, Error, Bootstrap, ServerBootstrap)>();
    sent::<Message<'static>>();
}

#[test]
fn writes_from_other_threads_keep_each_threads_order() {
    let server = Server::start(line_echo);
    let (client, channel) = server.connect();
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let channel = &channel;
            scope.spawn(move || (0..2000).for_each(|it| channel.write(format!("{thread} {it}"))));
        }
    });
    channel.close();
    let mut next = [0; 4];
    for line in BufReader::new(client).lines().map(std::result::Result::unwrap) {
        let (thread, number) = line.split_once(' ').unwrap();
        let expected = &mut next[thread.parse::<usize>().unwrap()];
        assert_eq!(number, expected.to_string());
        *expected += 1;
    }
    assert_eq!(next, [2000; 4]);
}

#[test]
fn on_its_own_loop_a_handle_acts_at_once() {
    let server = Server::start(line_echo);
    let (_client, channel) = server.connect();
    let task = channel.event_loop().unwrap().clone().execute(move || channel.send("now").is_done());
    assert!(runtime().block_on(task).unwrap());
}

#[test]
fn from_another_thread_a_handle_only_queues() {
    let mut embedded = only(Lines::new());
    let channel = embedded.channel();
    let sent = std::thread::spawn(move || channel.send(&[0; 70_000])).join().unwrap();
    assert!(!sent.is_done() && !embedded.channel().is_writable());
    embedded.run().unwrap();
    assert!(succeeded(&sent) && embedded.channel().is_writable());
}

#[test]
fn a_context_handle_keeps_its_place_even_after_its_handler_is_removed() {
    let log = Log::default();
    let mut embedded = only(Lines::new());
    embedded.pipeline().add_last("worker", echo()).unwrap();
    embedded
        .pipeline()
        .add_last("later", Handler::combined(log.inbound(), log.outbound()))
        .unwrap();
    let ctx = embedded.pipeline().with_context("worker", |ctx| ctx.handle()).unwrap();
    embedded.pipeline().remove("worker").unwrap();
    log.take();
    let worker = std::thread::spawn(move || {
        ctx.write_and_flush("reply");
        ctx.execute(|ctx| {
            ctx.fire_read("result");
            Ok(())
        });
    });
    worker.join().unwrap();
    embedded.run().unwrap();
    assert_eq!(embedded.outbound_bytes(), b"reply\n");
    assert_eq!(log.take(), ["later.read result"]);
}

#[test]
fn a_producer_that_waits_for_writability_keeps_the_queue_short() {
    const PIECE: usize = 16 << 10;
    let server = Server::start(|_| Ok(()));
    let (mut client, channel) = server.connect();
    let reader = std::thread::spawn(move || client.read_to_end(&mut Vec::new()).unwrap());
    let runtime = runtime();
    for _ in 0..1000 {
        runtime.block_on(channel.writable()).unwrap();
        channel.write_and_flush(&[0; PIECE]);
        assert!(ask(&channel, |pipeline| pipeline.pending_bytes()) <= (64 << 10) + PIECE);
    }
    runtime.block_on(channel.close()).unwrap();
    assert_eq!(reader.join().unwrap(), 1000 * PIECE);
    assert_eq!(failure(&channel.writable()), ErrorKind::Closed);
}

#[test]
fn mail_for_a_loop_that_never_runs_is_refused_at_the_limit() {
    let mut embedded = EmbeddedChannel::new(|_| Ok(())).unwrap();
    let (channel, megabyte) = (embedded.channel(), bytes::Bytes::from(vec![0; 1 << 20]));
    embedded.pipeline().set_options(Options::new().max_pending_bytes(16 << 20));
    let flood = move || (0..100).position(|_| channel.send(megabyte.clone()).is_done());
    assert_eq!(std::thread::spawn(flood).join().unwrap(), Some(16));
    assert_eq!(embedded.run().unwrap_err().kind(), ErrorKind::Full);
    assert!(embedded.is_closed());
}

#[test]
fn a_runtime_that_shuts_down_closes_its_channels_and_answers_their_handles() {
    let (server, log, runtime) = (Server::start(line_echo), Log::default(), runtime());
    let seen = log.clone();
    let bootstrap = Bootstrap::new(move |pipeline| pipeline.add_last("in", seen.inbound()));
    let channel = runtime.block_on(bootstrap.connect(server.address)).unwrap();
    let queued = channel.send("never sent");
    log.take();
    drop(runtime);
    assert_eq!(log.take(), ["in.inactive", "in.unregistered", "in.removed"]);
    assert_eq!(failure(&queued), ErrorKind::Closed);
    assert!(channel.closed().is_done() && !channel.is_active());
}

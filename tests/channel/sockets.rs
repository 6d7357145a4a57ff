//! Servers and clients on real sockets.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use loopwatch::channel::*;
use loopwatch::net::{UnixListener, UnixStream};
use parking_lot::Mutex;

use crate::support::*;

#[test]
fn a_client_binds_connects_and_closes_through_its_pipeline() {
    let (server, log) = (Server::start(line_echo), Log::default());
    let seen = log.clone();
    let bootstrap = Bootstrap::new(move |pipeline| {
        pipeline.add_last("out", seen.outbound())?;
        pipeline.add_last("lines", Lines::new())?;
        pipeline.add_last("in", seen.inbound())?;
        pipeline.write_and_flush("early");
        let bye = on_read(|ctx, _| {
            ctx.close();
            Ok(())
        });
        pipeline.add_last("bye", bye)
    });
    let bootstrap = bootstrap.bind(([127, 0, 0, 2], 0).into());
    let channel = runtime().block_on(async {
        let channel = bootstrap.connect(server.address).await.unwrap();
        channel.closed().await.map(|()| channel).unwrap()
    });
    assert_eq!(channel.peer_addr(), Some(server.address));
    assert_eq!(channel.local_addr(), server.accepted().peer_addr());
    assert_eq!(channel.local_addr().unwrap().ip().to_string(), "127.0.0.2");
    assert_eq!(
        log.take().join(", "),
        "in.added, out.write early\n, out.flush, in.registered, out.bind, out.connect, in.active, \
         in.read early, out.close, in.read_complete, out.flush, in.inactive, in.unregistered, \
         in.removed"
    );
}

#[test]
fn a_refused_connection_names_its_address_and_is_never_active() {
    // A socket that is bound and does not listen refuses, and keeps the port from other tests.
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let (address, log) = (socket.local_addr().unwrap().as_socket().unwrap(), Log::default());
    let seen = log.clone();
    let bootstrap = Bootstrap::new(move |pipeline| pipeline.add_last("in", seen.inbound()));
    let error = runtime().block_on(bootstrap.connect(address)).unwrap_err();
    assert!(error.to_string().contains(&address.to_string()), "{error}");
    assert_eq!(std::io::Error::from(error).kind(), std::io::ErrorKind::ConnectionRefused);
    assert_eq!(log.take(), ["in.added", "in.registered", "in.unregistered", "in.removed"]);
}

#[test]
fn connecting_gives_up_at_its_timeout() {
    // Once a listener's queue is full, the kernel ignores further attempts.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    socket2::SockRef::from(&listener).listen(0).unwrap();
    let bootstrap = Bootstrap::new(|_| Ok(())).connect_timeout(Duration::from_millis(20));
    let (runtime, address) = (runtime(), listener.local_addr().unwrap());
    let error = (0..10).find_map(|_| runtime.block_on(bootstrap.connect(address)).err());
    assert_eq!(error.unwrap().kind(), ErrorKind::TimedOut);
}

#[test]
fn a_client_whose_pipeline_fails_to_build_says_why() {
    let bootstrap = Bootstrap::new(|_| Err("no keys".into()));
    assert_eq!(runtime().block_on(bootstrap.register()).unwrap_err().to_string(), "no keys");
}

#[test]
fn a_group_spreads_clients_and_lets_a_foreign_executor_connect() {
    let server = Server::start(line_echo);
    let runtime = loopwatch::Runtime::builder().loops(3).log(false).build().unwrap();
    let bootstrap = Bootstrap::new(|_| Ok(()));
    let foreign = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let error = foreign.block_on(bootstrap.connect(server.address)).unwrap_err();
    assert!(error.to_string().contains("needs a loop"), "{error}");
    let bootstrap = bootstrap.group(runtime.handle());
    let mut loops = std::collections::BTreeSet::new();
    wait_until("both running loops to be used", || {
        let channel = foreign.block_on(bootstrap.connect(server.address)).unwrap();
        loops.insert(channel.event_loop().unwrap().index());
        foreign.block_on(channel.close()).unwrap();
        loops.len() == 2
    });
    assert!(!loops.contains(&0));
}

#[test]
fn channels_run_over_unix_sockets() {
    let directory = tempfile::tempdir().unwrap();
    let (path, log) = (directory.path().join("socket"), Log::default());
    let serving = ServerBootstrap::new(line_echo).serve(UnixListener::bind(&path).unwrap());
    let seen = log.clone();
    let client = Bootstrap::new(move |pipeline| pipeline.add_last("in", seen.inbound()));
    runtime().block_on(async {
        loopwatch::spawn(serving);
        let channel = client.adopt(UnixStream::connect(&path).await.unwrap()).await.unwrap();
        channel.write("ping\r\n");
        channel.close_output().await.unwrap();
        channel.closed().await.unwrap();
    });
    assert_eq!(log.take_with("read "), ["in.read ping\n"]);
}

#[test]
fn with_half_close_all_bytes_arrive_the_event_fires_once_and_writing_goes_on() {
    let (log, received) = (Log::default(), Arc::new(Mutex::new(Vec::new())));
    let (seen, sink) = (log.clone(), received.clone());
    let server =
        Server::with_options(Options::new().half_close(true).auto_read(false), move |it| {
            let sink = sink.clone();
            it.add_last(
                "sink",
                on_read(move |_, bytes| Ok(sink.lock().write_all(bytes.bytes()?)?)),
            )?;
            it.add_last("in", seen.inbound())
        });
    let ((mut client, channel), sent) = (server.connect(), noise(1, 150 << 10));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (&client).write_all(&sent).unwrap();
            client.shutdown(Shutdown::Write).unwrap();
        });
        channel.read();
        log.wait_for("read_complete");
        ask(&channel, |_| ());
        assert_eq!(log.take_with("read_complete").len(), 1);
        channel.set_auto_read(true);
        log.wait_for("input_closed");
    });
    assert!(*received.lock() == sent);
    wait(channel.send("still here\n")).unwrap();
    assert_eq!(read_line(&client), "still here\n");
    channel.close_output();
    assert_eq!(client.read(&mut [0]).unwrap(), 0);
    wait(channel.closed()).unwrap();
    assert_eq!(log.take_with("input_closed").len(), 1);
}

#[test]
fn any_mix_of_copied_and_shared_writes_arrives_intact() {
    let server = Server::start(|pipeline| pipeline.add_last("frames", LengthField::new(4)));
    for seed in 0..8 {
        let ((mut client, channel), mut random) =
            (server.connect(), fastrand::Rng::with_seed(seed));
        let lengths = (0..200).map(|_| random.usize(..1 << 19) >> random.u32(0..19));
        let messages: Vec<_> = lengths.map(|it| Bytes::from(noise(it as u64, it))).collect();
        let mut expected = Vec::new();
        for message in &messages {
            expected.extend((message.len() as u32).to_be_bytes());
            expected.extend_from_slice(message);
        }
        channel.execute(move |pipeline| {
            pipeline.with_socket(|socket| socket.set_send_buffer_size(100_000)).unwrap()?;
            for message in messages {
                if random.bool() {
                    pipeline.write(&message)
                } else {
                    pipeline.write(message)
                }
                (random.u8(..) < 20).then(|| pipeline.flush());
            }
            pipeline.close();
            Ok(())
        });
        let mut received = Vec::new();
        client.read_to_end(&mut received).unwrap();
        assert!(received == expected, "seed {seed}");
    }
}

#[test]
fn a_client_that_writes_everything_first_does_not_deadlock_with_its_server() {
    const TOTAL: usize = 24 << 20;
    let server = Server::start(|pipeline| pipeline.add_last("echo", echo()));
    let client = Bootstrap::new(|pipeline| {
        let mut received = 0;
        let counter = on_read(move |ctx, bytes| {
            received += bytes.bytes()?.len();
            (received == TOTAL).then(|| ctx.close());
            Ok(())
        });
        pipeline.add_last("counter", counter)
    });
    let exchange = async {
        let channel = client.connect(server.address).await?;
        channel.send(vec![0; TOTAL]).await?;
        channel.closed().await
    };
    runtime()
        .block_on(async { loopwatch::time::timeout(TEST_TIMEOUT, exchange).await })
        .unwrap()
        .unwrap();
}

#[test]
fn a_last_reply_reaches_a_peer_that_is_still_sending() {
    const REPLY: usize = 1 << 20;
    let server = Server::start(|pipeline| {
        let refuse = on_read(|ctx, _| {
            ctx.write(vec![0; REPLY]);
            ctx.close();
            Ok(())
        });
        pipeline.add_last("refuse", refuse)
    });
    let (mut client, _channel) = server.connect();
    let (mut received, mut buffer) = (0, [0; 16 << 10]);
    while received < REPLY {
        // Once the whole reply is here the server may go, and then this fails.
        let _ = client.write_all(b"more");
        match client.read(&mut buffer).unwrap() {
            0 => panic!("the reply was cut short at {received} bytes"),
            count => received += count,
        }
    }
}

#[test]
fn a_reset_is_an_error_and_the_peer_is_still_known_in_inactive() {
    struct Farewell(Log);
    impl InboundHandler for Farewell {
        fn inactive(&mut self, ctx: &Context<'_>) -> Result {
            self.0.push(ctx.peer_addr().unwrap().to_string());
            Ok(())
        }
    }
    let log = Log::default();
    let seen = log.clone();
    let server = Server::start(move |it| it.add_last("farewell", Farewell(seen.clone())));
    let (client, channel) = server.connect();
    let address = client.local_addr().unwrap();
    socket2::SockRef::from(&client).set_linger(Some(Duration::ZERO)).unwrap();
    drop(client);
    assert_eq!(wait(channel.closed()).unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(log.take(), [address.to_string()]);
}

#[test]
fn a_value_that_reaches_the_socket_fails_its_write() {
    let server = Server::start(|_| Ok(()));
    let (_client, channel) = server.connect();
    let error = wait(channel.send(Message::value(7_u8))).unwrap_err();
    assert!(error.to_string().contains("encoder missing"), "{error}");
}

#[test]
fn a_client_connects_by_host_name() {
    let server = Server::start(line_echo);
    let connecting = Bootstrap::new(|_| Ok(())).connect(("localhost", server.address.port()));
    assert_eq!(runtime().block_on(connecting).unwrap().peer_addr(), Some(server.address));
}

#[test]
fn edits_in_the_middle_of_a_batch_apply_to_the_very_next_line() {
    struct Shout;
    impl OutboundHandler for Shout {
        fn write(&mut self, ctx: &Context<'_>, message: Message<'_>, promise: Promise) -> Result {
            ctx.write_with(message.text()?.to_uppercase(), promise);
            Ok(())
        }
    }
    let server = Server::start(|pipeline| {
        let editor = on_read(|ctx, line| {
            let pipeline = ctx.pipeline();
            match line.text()? {
                "shout" => pipeline.add_first("shout", Shout)?,
                "hush" => pipeline.remove("shout")?,
                "crlf" => pipeline.replace("out", "out", LineEncoder::<true>)?,
                "bare" => pipeline.remove("out")?,
                "yield" => pipeline.add_before("editor", "echo", echo())?,
                _ => ctx.write(line),
            }
            Ok(())
        });
        pipeline.add_last("in", LineDecoder::default())?;
        pipeline.add_last("out", LineEncoder::<false>)?;
        pipeline.add_last("editor", editor)
    });
    let ((mut client, _channel), mut replies) = (server.connect(), String::new());
    client.write_all(b"a\nb\nshout\nc\nhush\nd\ncrlf\ne\nbare\nf\nyield\nshout\n").unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    client.read_to_string(&mut replies).unwrap();
    assert_eq!(replies, "a\nb\nC\nd\ne\r\nfshout");
}

#[test]
fn large_frames_among_small_ones_are_passed_on_uncopied_and_stay_whole_when_kept() {
    let (keep, kept) = std::sync::mpsc::channel();
    let server = Server::start(move |pipeline| {
        let keep = keep.clone();
        let keeper = on_read(move |_, frame| {
            let lent_at = frame.bytes()?.as_ptr();
            let frame = frame.into_bytes()?;
            keep.send((frame.as_ptr() == lent_at, frame)).map_err(Error::other)
        });
        pipeline.add_last("frames", LengthField::new(4))?;
        pipeline.add_last("keeper", keeper)
    });
    let (mut client, mut random) = (server.connect().0, fastrand::Rng::with_seed(1));
    let lengths = [1 << 20, 3, (1 << 20) - 4, 300_000, 300_000, 0, 70_000, 5_000_000, 9, 200_000];
    let frames = lengths.map(|length| noise(random.u64(..), length));
    let framed = |frame: &Vec<u8>| [&(frame.len() as u32).to_be_bytes(), &frame[..]].concat();
    let stream = frames.iter().flat_map(framed).collect::<Vec<_>>();
    let mut rest = &stream[..];
    while !rest.is_empty() {
        let most = rest.len().min(1 << random.u32(1..21));
        client.write_all(rest.split_off(..random.usize(1..=most)).unwrap()).unwrap();
    }
    let received = lengths.map(|_| kept.recv_timeout(TEST_TIMEOUT).unwrap());
    for ((was_shared, frame), sent) in received.iter().zip(&frames) {
        assert!(frame == sent, "a frame of {} bytes was damaged", sent.len());
        assert!(*was_shared || sent.len() < 100_000, "{} bytes were copied", sent.len());
    }
}

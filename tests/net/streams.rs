use std::io::{ErrorKind, IoSlice, Write};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;

use futures_util::future::{join, join_all};
use loopwatch::net::{Stream, TcpListener, TcpStream, Transport, UnixListener, UnixStream};
use socket2::{Domain, SockAddr, SockRef, Socket, Type};

use crate::support::*;

async fn echoes_more_than_the_buffers_hold<T: Transport>(stream: Stream<T>) {
    let sent = noise(16 << 20);
    let write = async {
        stream.write_all(&sent).await.unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
    };
    assert!(join(write, read_to_end(&stream)).await.1 == sent);
}

#[test]
fn tcp_reads_and_writes_at_once_through_back_pressure() {
    let (listener, address) = listen();
    run_on(&runtime(2), async {
        loopwatch::spawn(listener.serve(|stream, _| echo(stream)));
        echoes_more_than_the_buffers_hold(TcpStream::connect(address).await.unwrap()).await;
    });
}

#[test]
fn a_unix_socket_reads_and_writes_at_once_through_back_pressure() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("echo");
    let listener = UnixListener::bind(&path).unwrap();
    assert_eq!(listener.local_addr().unwrap().as_pathname(), Some(&*path));
    run_on(&runtime(2), async {
        loopwatch::spawn(listener.serve(|stream, peer| {
            assert!(peer.is_unnamed());
            echo(stream)
        }));
        echoes_more_than_the_buffers_hold(UnixStream::connect(&path).await.unwrap()).await;
    });
}

#[test]
fn a_unix_socket_may_have_an_abstract_name() {
    let name = format!("loopwatch-test-{}", fastrand::u64(..));
    let listener = UnixListener::bind(format!("\0{name}")).unwrap();
    run(async {
        let client = UnixStream::connect(format!("\0{name}")).await.unwrap();
        loopwatch::spawn(echo(listener.accept().await.unwrap().0));
        ping(&client).await;
        assert_eq!(client.peer_addr().unwrap().as_abstract_name(), Some(name.as_bytes()));
    });
}

#[test]
fn a_unix_connect_waits_for_room_in_a_full_queue() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("small");
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None).unwrap();
    socket.bind(&SockAddr::unix(&path).unwrap()).unwrap();
    socket.listen(0).unwrap();
    let listener = UnixListener::from_std(socket.into()).unwrap();
    run(async {
        let _first = UnixStream::connect(&path).await.unwrap();
        let mut second = Box::pin(UnixStream::connect(&path));
        assert!(stays_pending(&mut second).await);
        listener.accept().await.unwrap();
        second.await.unwrap();
    });
}

#[test]
fn both_ends_know_their_addresses_and_send_without_delay() {
    let (listener, address) = listen();
    run(async {
        let client = TcpStream::connect(address).await.unwrap();
        let (server, peer) = listener.accept().await.unwrap();
        assert_eq!((peer, address), (client.local_addr().unwrap(), client.peer_addr().unwrap()));
        assert_eq!(server.peer_addr().unwrap(), peer);
        assert!([client, server].iter().all(|end| SockRef::from(end).tcp_nodelay().unwrap()));
    });
}

#[test]
fn a_port_in_use_is_an_error() {
    let (_listener, address) = listen();
    assert_eq!(TcpListener::bind(address).unwrap_err().kind(), ErrorKind::AddrInUse);
}

#[test]
fn a_reset_wakes_a_reader_with_the_error() {
    let (stream, peer) = connected();
    run(async {
        assert!(stays_pending(stream.read(&mut [0; 8])).await);
        SockRef::from(&peer).set_linger(Some(ms(0))).unwrap();
        drop(peer);
        assert_eq!(stream.read(&mut [0; 8]).await.unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert_eq!(stream.write(b"late").await.unwrap_err().kind(), ErrorKind::BrokenPipe);
    });
}

#[test]
fn a_gathered_write_takes_more_buffers_than_the_kernel_does() {
    run(async {
        let (left, right) = UnixStream::pair().unwrap();
        let buffers = vec![IoSlice::new(b"x"); 5000];
        let write = std::future::poll_fn(|cx| left.poll_write_vectored(cx, &buffers));
        let written = write.await.unwrap();
        drop(left);
        assert!(written > 0);
        assert_eq!(read_to_end(&right).await, vec![b'x'; written]);
    });
}

#[test]
fn every_task_that_waits_on_one_socket_is_woken() {
    let (stream, mut peer) = connected();
    let stream = std::sync::Arc::new(stream);
    let runtime = runtime(3);
    run_on(&runtime, async {
        let readers = (0..30).map(|_| {
            let stream = stream.clone();
            runtime.handle().spawn(async move { stream.read(&mut [0]).await.unwrap() })
        });
        let mut readers = join_all(readers);
        assert!(stays_pending(&mut readers).await);
        peer.write_all(&[0; 30]).unwrap();
        assert!(readers.await.into_iter().all(|count| count.unwrap() == 1));
    });
}

#[test]
fn dropping_a_server_closes_its_port_though_a_loop_is_not_running() {
    in_own_process(|| {
        let ((listener, address), runtime) = (listen(), runtime(2));
        // Loop 0 never runs, so its acceptor is never dropped.
        let server = runtime.handle().loops()[1].spawn(listener.serve(|stream, _| echo(stream)));
        let client = runtime.handle().loops()[1]
            .spawn(async move { ping(&TcpStream::connect(address).await.unwrap()).await });
        off_loop(client).unwrap();
        server.abort();
        assert!(off_loop(server).unwrap_err().is_cancelled());
        TcpListener::bind(address).unwrap();
    });
}

#[test]
fn an_idle_stream_is_small() {
    assert!(size_of::<TcpStream>() <= 48, "{}", size_of::<TcpStream>());
}

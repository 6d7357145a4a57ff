//! Echo servers, each as its runtime's users would write it.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use rustix::event::epoll;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::{Ports, Work};
use crate::harness;

const BUFFER: usize = 1024;

/// Accepts connections, and gives each a task.
macro_rules! serve_each {
    ($listener:expr, $spawn:path, |$stream:pat_param| $serve:expr) => {
        async {
            let listener = $listener.unwrap();
            while let Ok(($stream, _)) = listener.accept().await {
                $spawn($serve);
            }
        }
    };
}

/// Sends each message back once all of it has arrived.
macro_rules! echo {
    ($stream:ident, $work:ident) => {
        async move {
            let (mut buffer, mut filled) = (vec![0; BUFFER.max($work.length + 1)], 0);
            while let Ok(count @ 1..) = $stream.read(&mut buffer[filled..]).await {
                filled += count;
                if filled >= $work.length {
                    $stream.write_all(&buffer[..std::mem::take(&mut filled)]).await.unwrap();
                }
            }
        }
    };
}

pub fn on_loopwatch(ports: Ports, work: Work) {
    let listener = loopwatch::net::TcpListener::from_std(ports.tcp);
    harness::loopwatch().block_on(serve_each!(listener, loopwatch::spawn, |it| echo!(it, work)));
}

pub fn on_tokio(ports: Ports, work: Work) {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;
    harness::tokio().block_on(serve_each!(
        TcpListener::from_std(ports.tcp),
        tokio::spawn,
        |mut it| echo!(it, work)
    ));
}

pub fn on_monoio(ports: Ports, _: Work) {
    use monoio::io::{AsyncReadRent, AsyncWriteRentExt};
    use monoio::net::TcpListener;
    harness::monoio().block_on(serve_each!(
        TcpListener::from_std(ports.tcp),
        monoio::spawn,
        |mut stream| async move {
            let mut buffer = Vec::with_capacity(BUFFER);
            while let (Ok(1..), filled) = stream.read(buffer).await {
                let (written, emptied) = stream.write_all(filled).await;
                buffer = written.map(|_| emptied).unwrap();
            }
        }
    ));
}

/// The lower bound for any runtime: no tasks, one buffer, and one read and one write for each
/// event.
pub fn on_bare_epoll(ports: Ports, _: Work) {
    let (poller, mut streams) = (
        epoll::create(epoll::CreateFlags::CLOEXEC).unwrap(),
        Vec::<Option<std::net::TcpStream>>::new(),
    );
    let add = |fd: BorrowedFd<'_>| {
        let token = epoll::EventData::new_u64(fd.as_raw_fd() as u64);
        epoll::add(&poller, fd, token, epoll::EventFlags::IN | epoll::EventFlags::ET).unwrap();
    };
    add(ports.tcp.as_fd());
    let (mut events, mut buffer) = ([MaybeUninit::uninit(); 1024], [0; BUFFER]);
    loop {
        for event in epoll::wait(&poller, &mut events, None).unwrap().0 {
            let fd = { event.data }.u64() as usize;
            let Some(Some(stream)) = streams.get(fd) else {
                while let Ok((stream, _)) = ports.tcp.accept() {
                    let fd = stream.as_raw_fd() as usize;
                    streams.resize_with(streams.len().max(fd + 1), || None);
                    add(streams[fd].insert(stream).as_fd());
                }
                continue;
            };
            match recv(stream, &mut buffer, RecvFlags::DONTWAIT) {
                Ok((length @ 1.., _)) => {
                    assert_eq!(send(stream, &buffer[..length], SendFlags::empty()), Ok(length));
                }
                Err(rustix::io::Errno::AGAIN) => {}
                _ => streams[fd] = None,
            }
        }
    }
}

macro_rules! echo_messages {
    ($ports:ident, $socket:ty, $spawn:path) => {
        async {
            let socket = <$socket>::from_std($ports.udp).unwrap();
            let task = $spawn(async move {
                let mut buffer = [0; BUFFER];
                while let Ok((length, sender)) = socket.recv_from(&mut buffer).await {
                    socket.send_to(&buffer[..length], sender).await.unwrap();
                }
            });
            task.await.unwrap();
        }
    };
}

pub fn udp_on_loopwatch(ports: Ports, _: Work) {
    use loopwatch::net::UdpSocket;
    harness::loopwatch().block_on(echo_messages!(ports, UdpSocket, loopwatch::spawn));
}

pub fn udp_on_tokio(ports: Ports, _: Work) {
    harness::tokio().block_on(echo_messages!(ports, tokio::net::UdpSocket, tokio::spawn));
}

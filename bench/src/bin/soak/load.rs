//! The clients. Any reply that is wrong, lost or very late ends the run.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use loopwatch::net::TcpStream;
use loopwatch::time::{sleep, timeout};

use crate::service::faults;

const HANG: Duration = Duration::from_secs(60);

pub struct Load {
    pub service: SocketAddr,
    pub until: Instant,
    pub replies: Cell<u64>,
    pub connections: Cell<u64>,
    /// Some faults need a descriptor, and some get EINTR from SIGSTOP itself, so they can be held off.
    pub calm: Cell<bool>,
    pub faults_in_flight: Cell<u32>,
}

/// The status and the body of one request.
pub async fn request(stream: &TcpStream, path: &str) -> (u16, String) {
    let exchange = async {
        stream
            .write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes())
            .await
            .unwrap();
        let (mut reply, mut buffer) = (Vec::new(), [0; 1024]);
        let mut expected = None;
        while expected.is_none_or(|(head, length)| reply.len() < head + length) {
            let count = stream.read(&mut buffer).await.unwrap();
            assert!(count > 0, "the reply to {path} was lost");
            reply.extend(&buffer[..count]);
            expected = expected.or_else(|| {
                let text = String::from_utf8_lossy(&reply);
                let head = text.split_once("\r\n\r\n")?.0;
                Some((
                    head.len() + 4,
                    head.lines()
                        .find_map(|it| it.strip_prefix("content-length: "))?
                        .parse::<usize>()
                        .ok()?,
                ))
            });
        }
        let reply = String::from_utf8(reply).unwrap();
        (reply[9..12].parse().unwrap(), reply[expected.unwrap().0..].to_owned())
    };
    timeout(HANG, exchange).await.unwrap_or_else(|_| panic!("{path} hung"))
}

pub async fn get(address: SocketAddr, path: &str) -> (u16, String) {
    request(&TcpStream::connect(address).await.unwrap(), path).await
}

/// One connection at a time, each for a few requests about five seconds apart.
pub async fn client(load: Rc<Load>, number: u64) {
    let mut random = fastrand::Rng::with_seed(number);
    sleep(Duration::from_millis(random.u64(..5_000))).await;
    while Instant::now() < load.until {
        let stream = TcpStream::connect(load.service).await.unwrap();
        load.connections.update(|count| count + 1);
        for _ in 0..random.u8(1..20) {
            let action = match random.u8(..100) {
                0..6 if !load.calm.get() => faults::ALL[random.usize(..faults::ALL.len())].name,
                6 if !load.calm.get() => ["dlopen", "overload"][random.usize(..2)],
                7..10 => "pool",
                _ => "echo",
            };
            let (path, is_fault) = (
                format!("/{action}/{}", random.u64(..)),
                u32::from(!["echo", "pool"].contains(&action)),
            );
            load.faults_in_flight.update(|count| count + is_fault);
            assert_eq!(request(&stream, &path).await, (200, path));
            load.faults_in_flight.update(|count| count - is_fault);
            load.replies.update(|count| count + 1);
            let pause = Duration::from_millis(random.u64(..10_000));
            loopwatch::time::sleep_until(load.until.min(Instant::now() + pause)).await;
            if Instant::now() >= load.until {
                return;
            }
        }
    }
}

impl Load {
    /// Runs `abuse` while no fault is in flight.
    pub async fn calmly(&self, abuse: impl Future) {
        self.calm.set(true);
        while self.faults_in_flight.get() > 0 {
            sleep(Duration::from_millis(1)).await;
        }
        abuse.await;
        self.calm.set(false);
    }
}

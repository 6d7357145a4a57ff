//! The clients, which check every reply.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::time::{Duration, Instant};

use super::Work;
use super::http::{BODY, TLS};
use crate::harness::quantile;

/// A reply that takes this long counts as lost.
const REPLY_TIMEOUT: Option<Duration> = Some(Duration::from_secs(30));

trait Connection: Read + Write {}
impl<T: Read + Write> Connection for T {}

/// One request, or one pipelined batch of them, and the reply that it must get.
pub struct Exchange {
    request: Vec<u8>,
    /// The body that an HTTP reply must end with. If it is None, the reply must equal the request,
    /// which ends with its sequence number.
    body: Option<Vec<u8>>,
    reply: Vec<u8>,
}

/// Keeps one exchange in flight on each connection, and goes round them in turn.
pub struct Load {
    exchange: Exchange,
    connections: Vec<Box<dyn Connection>>,
    /// Set if each request has a connection of its own.
    reconnect_to: Option<SocketAddr>,
    sent: usize,
}

impl Exchange {
    pub fn get(path: &str, headers: &str, body: &str) -> Self {
        let request = format!("GET {path} HTTP/1.1\r\nHost: bench\r\n{headers}\r\n").into();
        Self { request, body: Some(body.into()), reply: vec![0; 1024] }
    }

    pub fn of(work: &Work) -> Self {
        if ["hyper", "tls", "axum"].contains(&work.protocol) {
            return Self::get(
                "/",
                if work.reconnects { "Connection: close\r\n" } else { "" },
                BODY,
            );
        }
        let mut message: Vec<_> =
            (1..work.length).map(|_| fastrand::alphanumeric() as u8).chain([b'\n']).collect();
        if work.protocol == "frames" {
            message[..4].copy_from_slice(&(work.length as u32 - 4).to_be_bytes());
        }
        let request = message.repeat(work.depth);
        Self { reply: request.clone(), request, body: None }
    }

    fn numbered(&mut self, number: usize) -> &[u8] {
        if self.body.is_none() {
            for (digit, byte) in self.request.iter_mut().rev().skip(1).take(8).enumerate() {
                *byte = b'a' + (number >> (4 * digit) & 15) as u8;
            }
        }
        &self.request
    }

    fn send(&mut self, connection: &mut dyn Connection, number: usize) {
        connection.write_all(self.numbered(number)).unwrap();
    }

    /// Reads and checks a reply. One read is enough for HTTP, because a short reply is written
    /// whole and arrives whole on loopback.
    fn receive(&mut self, connection: &mut dyn Connection, number: usize) -> io::Result<()> {
        if let Some(body) = &self.body {
            let length = connection.read(&mut self.reply)?;
            let reply = &self.reply[..length];
            let is_right = reply.starts_with(b"HTTP/1.1 200 OK") && reply.ends_with(body);
            assert!(is_right, "a wrong reply: {}", reply.escape_ascii());
        } else {
            connection.read_exact(&mut self.reply)?;
            self.numbered(number);
            assert!(self.reply == self.request, "a wrong reply");
        }
        Ok(())
    }
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_nodelay(true).and(stream.set_read_timeout(REPLY_TIMEOUT)).unwrap();
    stream
}

/// Gives a connected UDP socket the interface of a stream.
struct UdpConnection(UdpSocket);

impl Read for UdpConnection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.recv(buffer)
    }
}

impl Write for UdpConnection {
    fn write(&mut self, message: &[u8]) -> io::Result<usize> {
        self.0.send(message)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn open(address: SocketAddr, work: &Work) -> Box<dyn Connection> {
    match work.protocol {
        _ if work.reconnects => Box::new(io::empty()),
        "tls" => {
            let name = "localhost".try_into().unwrap();
            let session = rustls::ClientConnection::new(TLS.1.clone(), name).unwrap();
            Box::new(rustls::StreamOwned::new(session, connect(address)))
        }
        "udp" => {
            let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
            socket.connect(address).and(socket.set_read_timeout(REPLY_TIMEOUT)).unwrap();
            Box::new(UdpConnection(socket))
        }
        _ => {
            // Closing with a reset leaves no port in TIME_WAIT. Otherwise thousands of connections
            // would use up the ports.
            let stream = connect(address);
            socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
            Box::new(stream)
        }
    }
}

impl Load {
    /// Connects, and makes one exchange on each connection.
    pub fn new(address: SocketAddr, work: &Work, exchange: Exchange) -> Self {
        let connections = (0..work.connections).map(|_| open(address, work)).collect();
        let reconnect_to = work.reconnects.then_some(address);
        let mut load = Self { exchange, connections, reconnect_to, sent: 0 };
        load.run_passes(1);
        load
    }

    /// Returns how many exchanges were made, all of which have been answered.
    pub fn run_for(&mut self, time: Duration) -> usize {
        let start = Instant::now();
        self.run_while(|pass| pass == 0 || start.elapsed() < time)
    }

    /// Sends evenly spaced requests, and returns how many. A reply is read only when its connection
    /// is needed again, so that a slow one does not lower the rate.
    pub fn run_at(&mut self, rate: u32, time: Duration) -> usize {
        let (start, gap) = (Instant::now(), Duration::from_secs(1) / rate);
        let (count, width) = (time.div_duration_f64(gap).round() as usize, self.connections.len());
        for number in 0..count + width {
            let connection = &mut self.connections[number % width];
            if let Some(earlier) = number.checked_sub(width) {
                self.exchange.receive(connection, earlier).unwrap();
            }
            if number < count {
                self.exchange.send(connection, number);
                std::thread::sleep((gap * (number as u32 + 1)).saturating_sub(start.elapsed()));
            }
        }
        count
    }

    pub fn run_passes(&mut self, passes: usize) -> usize {
        self.run_while(|pass| pass < passes)
    }

    fn run_while(&mut self, continues: impl Fn(usize) -> bool) -> usize {
        let (first, count) = (self.sent, self.connections.len());
        for pass in 0.. {
            let continues = continues(pass);
            for (connection, number) in self.connections.iter_mut().zip(self.sent..) {
                if pass > 0 {
                    self.exchange.receive(connection, number - count).unwrap();
                }
                if continues {
                    if let Some(address) = self.reconnect_to {
                        *connection = Box::new(connect(address));
                    }
                    self.exchange.send(connection, number);
                }
            }
            if !continues {
                break;
            }
            self.sent += count;
        }
        self.sent - first
    }
}

/// Sends requests at a fixed rate, and returns the 99th percentile of their latency. Latency counts
/// from when a request was due, so a server that delays the client is charged for that too.
pub fn p99_micros(address: SocketAddr, work: &Work, rate: u32, time: Duration) -> f64 {
    let (mut exchange, count) = (Exchange::of(work), work.connections);
    let mut streams: Vec<_> = (0..count).map(|_| connect(address)).collect();
    for stream in &mut streams {
        exchange.send(stream, 0);
        exchange.receive(stream, 0).and(stream.set_nonblocking(true)).unwrap();
    }
    let (start, gap) = (Instant::now(), Duration::from_secs(1) / rate);
    let (mut due, mut in_flight) = (0..time.div_duration_f64(gap) as usize, VecDeque::new());
    let mut latencies = Vec::with_capacity(due.len());
    while !due.is_empty() || !in_flight.is_empty() {
        let now = start.elapsed();
        assert!(Some(now.saturating_sub(time)) < REPLY_TIMEOUT, "a reply was lost");
        if in_flight.len() < count
            && gap * due.start as u32 <= now
            && let Some(number) = due.next()
        {
            exchange.send(&mut streams[number % count], number);
            in_flight.push_back(number);
        }
        let Some(&oldest) = in_flight.front() else { continue };
        match exchange.receive(&mut streams[oldest % count], oldest) {
            Ok(()) => {
                in_flight.pop_front();
                latencies.push((start.elapsed() - gap * oldest as u32).as_secs_f64() * 1e6);
            }
            Err(error) => assert_eq!(error.kind(), io::ErrorKind::WouldBlock),
        }
    }
    quantile(&latencies, 0.99)
}

//! A minimal HTTP client that can hold 10,000 connections on one thread. It panics if a reply is
//! lost or very late.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use loopwatch::net::TcpStream;
use loopwatch::time::timeout;

/// Any wait on the service that lasts this long counts as a hang.
pub const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Connection(TcpStream);

impl Connection {
    pub async fn open(address: SocketAddr) -> Self {
        let stream = timeout(TIMEOUT, TcpStream::connect(address)).await.expect("connecting hung");
        Self(stream.expect("the service takes a connection"))
    }

    /// Sends a request such as `GET /`, and returns the reply's status and body.
    pub async fn request(&self, request: &str) -> (u16, String) {
        let reply = timeout(TIMEOUT, self.exchange(request)).await;
        let reply = reply.unwrap_or_else(|_| panic!("{request} hung"));
        reply.unwrap_or_else(|error| panic!("the reply to {request} was lost: {error}"))
    }

    /// Returns the body at `path`, and panics unless the status is 200.
    pub async fn get(&self, path: &str) -> String {
        let (status, body) = self.request(&format!("GET {path}")).await;
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    async fn exchange(&self, request: &str) -> io::Result<(u16, String)> {
        let head = format!("{request} HTTP/1.1\r\nHost: localhost\r\n\r\n");
        self.0.write_all(head.as_bytes()).await?;
        let (mut received, mut buffer) = (Vec::new(), [0; 1024]);
        let (status, head_length, body_length) = loop {
            match self.0.read(&mut buffer).await? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => received.extend(&buffer[..count]),
            }
            if let Some(head) = parse_head(&received) {
                break head;
            }
        };
        let mut body = received.split_off(head_length);
        let so_far = body.len();
        assert!(so_far <= body_length, "the reply to {request} runs on past its end");
        body.resize(body_length, 0);
        self.0.read_exact(&mut body[so_far..]).await?;
        Ok((status, String::from_utf8_lossy(&body).into_owned()))
    }
}

/// Returns the status and the lengths of the head and the body, or `None` if the head is incomplete.
fn parse_head(bytes: &[u8]) -> Option<(u16, usize, usize)> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut head = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(length) = head.parse(bytes).unwrap() else { return None };
    let stated = head.headers.iter().find(|header| header.name == "content-length").unwrap();
    Some((head.code?, length, str::from_utf8(stated.value).unwrap().parse().unwrap()))
}

/// Calls [`Connection::get`] on a new connection.
pub async fn get(address: SocketAddr, path: &str) -> String {
    Connection::open(address).await.get(path).await
}

//! An HTTP client that hides nothing.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::shared::TEST_TIMEOUT;

pub struct Answer {
    pub status: u16,
    head: String,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {}", self.text()))
    }
}

/// Sends a request, such as "GET /", and leaves its answer unread.
pub fn send(address: SocketAddr, request: &str, headers: &[&str]) -> TcpStream {
    let has_host = headers.iter().any(|header| header.starts_with("Host:"));
    let host = if has_host { "" } else { "Host: localhost\r\n" };
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let text = format!("{request} HTTP/1.1\r\n{host}{headers}Connection: close\r\n\r\n");
    let mut stream = connect(address);
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

pub fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    stream
}

pub fn receive(mut stream: TcpStream) -> Answer {
    let mut bytes = Vec::new();
    // A server that refuses a request half-read resets the connection after its answer.
    let ended = stream.read_to_end(&mut bytes);
    let end_of_head = bytes.windows(4).position(|window| window == b"\r\n\r\n");
    let body = bytes.split_off(end_of_head.unwrap_or_else(|| panic!("no answer: {ended:?}")) + 4);
    let head = String::from_utf8(bytes).unwrap();
    Answer { status: head[9..12].parse().unwrap(), head, body }
}

pub fn ask(address: SocketAddr, request: &str, headers: &[&str]) -> Answer {
    receive(send(address, request, headers))
}

//! An echo server on plain mio, watched through the heartbeat API. Send it `sleep` to see a stall.
//!
//! ```text
//! cargo run --example mio_echo -- 127.0.0.1:8080
//! ```

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use loopwatch::{HandlerName, Watch};
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};

const LISTENER: Token = Token(0);

struct Connection {
    stream: TcpStream,
    unsent: Vec<u8>,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:8080".to_owned());
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(256));
    let mut listener = TcpListener::bind(address.parse()?)?;
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    println!("listening on {}", listener.local_addr()?);

    let thread = Watch::builder().build()?.register_thread()?;
    let (accepting, echoing) = (HandlerName::new("accept"), HandlerName::new("echo"));
    let (mut connections, mut last_token) = (HashMap::new(), LISTENER);
    loop {
        thread.idle();
        match poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            result => result?,
        }
        for token in events.iter().map(|event| event.token()) {
            if token == LISTENER {
                thread.begin(accepting);
                while let Ok((mut stream, _)) = listener.accept() {
                    last_token.0 += 1;
                    let interest = Interest::READABLE | Interest::WRITABLE;
                    poll.registry().register(&mut stream, last_token, interest)?;
                    connections.insert(last_token, Connection { stream, unsent: Vec::new() });
                }
            } else if let Some(connection) = connections.get_mut(&token) {
                thread.begin(echoing);
                if !echo(connection).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                    connections.remove(&token);
                }
            }
            thread.end();
        }
    }
}

/// Echoes until the peer has finished, or the socket would block.
fn echo(Connection { stream, unsent }: &mut Connection) -> io::Result<()> {
    loop {
        while !unsent.is_empty() {
            let sent = stream.write(unsent)?;
            unsent.drain(..sent);
        }
        let mut buffer = [0; 4096];
        match stream.read(&mut buffer)? {
            0 => return Ok(()),
            length => unsent.extend(&buffer[..length]),
        }
        if unsent.starts_with(b"sleep") {
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

//! examples/three_ways.rs, as a program.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use crate::support::PATIENCE;

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn each_of_the_three_ways_serves_several_connections_at_once() {
    let test = std::env::current_exe().unwrap();
    let example = test.ancestors().nth(2).unwrap().join("examples/three_ways");
    for way in ["threads", "pool", "loops"] {
        let child =
            Command::new(&example).args([way, "127.0.0.1:0"]).stdout(Stdio::piped()).spawn();
        let mut server =
            Running(child.expect("`cargo test` or `cargo build --examples` builds it"));
        let line = BufReader::new(server.0.stdout.as_mut().unwrap()).lines().next();
        let address = line.unwrap().unwrap().replace("listening on ", "");
        let streams = [(); 3].map(|()| TcpStream::connect(&address).unwrap());
        // The last is asked first, while the others stay open.
        for (mut stream, byte) in streams.iter().rev().zip(b'a'..) {
            let mut reply = [0];
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            stream.write_all(&[byte]).and_then(|()| stream.read_exact(&mut reply)).unwrap();
            assert_eq!(reply, [byte], "{way}");
        }
    }
}

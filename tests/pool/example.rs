//! examples/three_ways.rs, as a program.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::{Running, TEST_TIMEOUT, example};

#[test]
fn each_of_the_three_ways_serves_several_connections_at_once() {
    for way in ["threads", "pool", "loops"] {
        let (_server, [address]) = Running::start(example("three_ways").args([way, "127.0.0.1:0"]));
        let streams = [(); 3].map(|()| TcpStream::connect(address).unwrap());
        // The last is asked first, while the others stay open.
        for (mut stream, byte) in streams.iter().rev().zip(b'a'..) {
            let mut reply = [0];
            stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
            stream.write_all(&[byte]).and_then(|()| stream.read_exact(&mut reply)).unwrap();
            assert_eq!(reply, [byte], "{way}");
        }
    }
}

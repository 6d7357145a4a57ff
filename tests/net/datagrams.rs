use std::io::ErrorKind;

use futures_util::future::join;
use loopwatch::net::{UdpSocket, UnixDatagram};

use crate::support::*;

fn udp() -> UdpSocket {
    UdpSocket::bind("127.0.0.1:0").unwrap()
}

#[test]
fn udp_keeps_each_message_apart_even_short_and_empty_ones() {
    let (server, client) = (udp(), udp());
    run(async {
        let messages: [&[u8]; 3] = [b"one", b"", b"three"];
        for message in messages {
            client.send_to(message, server.local_addr().unwrap()).await.unwrap();
        }
        for message in messages {
            let mut buffer = [0; 64];
            let (length, sender) = server.recv_from(&mut buffer).await.unwrap();
            assert_eq!((&buffer[..length], sender), (message, client.local_addr().unwrap()));
        }
        assert!(stays_pending(server.recv(&mut [0; 64])).await);
    });
}

#[test]
fn udp_connects_by_name_to_an_address_of_its_own_family() {
    let (server, client) = (udp(), udp());
    run(async {
        client.connect(("localhost", server.local_addr().unwrap().port())).await.unwrap();
        assert_eq!(client.peer_addr().unwrap(), server.local_addr().unwrap());
        client.send(b"too long").await.unwrap();
        let mut buffer = [0; 3];
        assert_eq!((server.recv(&mut buffer).await.unwrap(), &buffer), (3, b"too"));
    });
}

#[test]
fn a_refusal_wakes_a_udp_receiver() {
    let (server, client) = (udp(), udp());
    run(async {
        // A socket that is connected elsewhere refuses, and keeps the port from other tests.
        server.connect(server.local_addr().unwrap()).await.unwrap();
        client.connect(server.local_addr().unwrap()).await.unwrap();
        let (received, _) = join(client.recv(&mut [0; 8]), client.send(b"anyone?")).await;
        assert_eq!(received.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    });
}

#[test]
fn unix_messages_wait_for_room_whether_or_not_the_sender_is_connected() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("messages");
    let (server, client) = (UnixDatagram::bind(&path).unwrap(), UnixDatagram::unbound().unwrap());
    let send = async {
        for number in 0..600_u16 {
            client.send_to(&number.to_le_bytes(), &path).await.unwrap();
        }
        client.connect(&path).unwrap();
        for number in 600..1200_u16 {
            client.send(&number.to_le_bytes()).await.unwrap();
        }
    };
    let mut send = Box::pin(send);
    let receive = async {
        for number in 0..1200_u16 {
            let mut buffer = [0; 2];
            server.recv(&mut buffer).await.unwrap();
            assert_eq!(u16::from_le_bytes(buffer), number);
        }
    };
    run(async {
        assert!(stays_pending(&mut send).await);
        join(send, receive).await
    });
}

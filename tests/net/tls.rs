use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;

use futures_util::future::join;
use loopwatch::net::{TlsStream, Unix, UnixStream};

use crate::support::*;

type End = io::Result<TlsStream<Unix>>;

async fn handshake(host: &str) -> (End, End) {
    let ((left, right), (server, client)) = (UnixStream::pair().unwrap(), tls_configs());
    join(TlsStream::connect(left, client.into(), host), TlsStream::accept(right, server.into()))
        .await
}

#[test]
fn a_blocking_rustls_client_gets_every_byte_back() {
    let ((stream, peer), (server, client)) = (connected(), tls_configs());
    let client = std::thread::spawn(move || {
        let name = "localhost".try_into().unwrap();
        let session = rustls::ClientConnection::new(Arc::new(client), name).unwrap();
        let (mut tls, mut reply) = (rustls::StreamOwned::new(session, peer), Vec::new());
        tls.write_all(&noise(8 << 20)).unwrap();
        tls.conn.send_close_notify();
        tls.read_to_end(&mut reply).unwrap();
        reply
    });
    run(async {
        let mut tls = TlsStream::accept(stream, server.into()).await.unwrap();
        let (mut all, mut buffer) = (Vec::new(), [0; 5000]);
        while let count @ 1.. = tls.read(&mut buffer).await.unwrap() {
            all.extend(&buffer[..count]);
        }
        tls.write_all(&all).await.unwrap();
        tls.close().await.unwrap();
    });
    assert!(client.join().unwrap() == noise(8 << 20));
}

#[test]
fn a_certificate_for_another_name_fails_both_ends() {
    let (client, server) = run(handshake("elsewhere.invalid"));
    assert!(client.unwrap_err().to_string().contains("not valid for name"));
    assert!(server.unwrap_err().to_string().contains("alert"));
}

#[test]
fn an_end_without_notice_is_not_taken_for_the_end_of_the_data() {
    run(async {
        let (client, server) = handshake("localhost").await;
        let (mut client, server) = (client.unwrap(), server.unwrap());
        server.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(client.read(&mut [0; 8]).await.unwrap_err().kind(), ErrorKind::UnexpectedEof);
    });
}

#[test]
fn a_peer_that_speaks_no_tls_or_leaves_fails_the_handshake() {
    let requests: [(&[u8], _); 2] =
        [(b"GET / HTTP/1.1\r\n\r\n", ErrorKind::InvalidData), (b"", ErrorKind::UnexpectedEof)];
    for (request, kind) in requests {
        let (stream, mut peer) = connected();
        peer.write_all(request).unwrap();
        peer.shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(
            run(TlsStream::accept(stream, tls_configs().0.into())).unwrap_err().kind(),
            kind
        );
    }
}

#[test]
fn writing_to_a_peer_that_never_reads_waits() {
    run(async {
        let (client, _server) = handshake("localhost").await;
        assert!(stays_pending(client.unwrap().write_all(&vec![0; 4 << 20])).await);
    });
}

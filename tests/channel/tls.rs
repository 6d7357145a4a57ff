//! TLS, between two embedded channels and against rustls's own stream.

use std::io::{Read, Write};
use std::sync::Arc;

use loopwatch::channel::*;
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, StreamOwned};

use crate::support::*;

fn configs() -> (Arc<ServerConfig>, Arc<ClientConfig>) {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let made = rcgen::generate_simple_self_signed(["localhost".to_string()]).unwrap();
    let key = made.signing_key.serialize_der().try_into().unwrap();
    let server = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let mut server = server.with_single_cert(vec![made.cert.der().clone()], key).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    let mut client = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    (server.alpn_protocols, client.alpn_protocols) = (vec![b"echo".into()], vec![b"echo".into()]);
    (server.into(), client.into())
}

/// A server that echoes lines, and a client.
fn pair(name: &str) -> (EmbeddedChannel, EmbeddedChannel) {
    let (server, client) = configs();
    let server = only(Tls::server(server).unwrap());
    line_echo(&server.pipeline()).unwrap();
    (server, only(Tls::client(client, name).unwrap()))
}

/// Carries bytes both ways until there are none. Returns the errors that the two ends gave.
fn pump(a: &mut EmbeddedChannel, b: &mut EmbeddedChannel) -> Vec<Error> {
    let mut errors = Vec::new();
    loop {
        let (from_a, from_b) = (a.outbound_bytes(), b.outbound_bytes());
        if from_a.is_empty() && from_b.is_empty() {
            return errors;
        }
        errors.extend(from_a.chunks(1000).filter_map(|piece| b.write_inbound(piece).err()));
        errors.extend(from_b.chunks(1000).filter_map(|piece| a.write_inbound(piece).err()));
    }
}

#[test]
fn writes_wait_for_the_handshake_whose_end_is_an_event() {
    struct Established(Log);
    impl InboundHandler for Established {
        fn user_event(&mut self, _: &Context<'_>, event: Message<'_>) -> Result {
            let event = event.take::<TlsEstablished>()?;
            assert_eq!(event.alpn_protocol.unwrap(), b"echo");
            self.0.push(event.server_name.unwrap());
            Ok(())
        }
    }
    let ((mut server, mut client), log) = (pair("localhost"), Log::default());
    server.pipeline().add_last("established", Established(log.clone())).unwrap();
    let sent = client.pipeline().send("secret\n");
    assert!(!sent.is_done());
    assert!(pump(&mut server, &mut client).is_empty());
    assert!(succeeded(&sent));
    assert_eq!(texts(&mut client), ["secret\n"]);
    assert_eq!(log.take(), ["localhost"]);
    assert_eq!(client.pipeline().pending_bytes(), 0);
}

#[test]
fn records_decrypt_under_any_split() {
    for seed in 0..10 {
        let ((mut server, mut client), mut random) =
            (pair("localhost"), fastrand::Rng::with_seed(seed));
        let lines: String = (0..20).map(|_| "x".repeat(random.usize(..2000)) + "\n").collect();
        client.write_outbound(&lines).unwrap();
        for _ in 0..3 {
            feed(&mut server, &mut random, &client.outbound_bytes());
            feed(&mut client, &mut random, &server.outbound_bytes());
        }
        assert_eq!(texts(&mut client).concat(), lines, "seed {seed}");
    }
}

#[test]
fn writing_and_closing_before_the_handshake_loses_nothing() {
    let (mut server, mut client) = pair("localhost");
    let log = Log::default();
    server.pipeline().add_before("echo", "log", log.inbound()).unwrap();
    client.pipeline().write("last words");
    client.close().unwrap();
    assert!(pump(&mut server, &mut client).is_empty());
    assert!(client.is_closed() && server.is_closed());
    assert_eq!(log.take_with("read "), ["log.read last words"]);
}

#[test]
fn a_certificate_for_another_name_fails_both_ends_and_the_waiting_writes() {
    let (mut server, mut client) = pair("example.test");
    let sent = client.pipeline().send("secret\n");
    let errors = pump(&mut server, &mut client);
    assert_eq!(errors.len(), 2, "{errors:?}");
    assert!(errors.iter().all(|error| error.downcast_ref::<rustls::Error>().is_some()));
    assert!(sent.result().unwrap().unwrap_err().to_string().contains("certificate"));
    assert!(client.is_closed() && server.is_closed());
}

#[test]
fn plaintext_sent_to_a_tls_port_closes_the_channel() {
    let (mut server, _) = pair("localhost");
    assert_eq!(server.write_inbound("GET / HTTP/1.1\r\n").unwrap_err().kind(), ErrorKind::Corrupt);
    assert!(server.is_closed());
}

#[test]
fn a_handshake_that_stalls_times_out_and_one_that_finished_does_not() {
    let (mut server, _) = pair("localhost");
    server.write_inbound(b"\x16\x03").unwrap();
    assert_eq!(server.advance(10 * SECOND).unwrap_err().kind(), ErrorKind::TimedOut);
    assert!(server.is_closed());
    let (mut server, mut client) = pair("localhost");
    pump(&mut server, &mut client);
    server.advance(60 * SECOND).unwrap();
}

#[test]
fn a_stream_cut_short_does_not_pass_for_a_whole_one() {
    let (mut server, mut client) = pair("localhost");
    let log = Log::default();
    server.pipeline().add_before("echo", "log", log.inbound()).unwrap();
    client.write_outbound("pay 10").unwrap();
    pump(&mut server, &mut client);
    assert!(server.close_input().unwrap_err().to_string().contains("close_notify"));
    assert!(server.is_closed() && log.take_with("read ").is_empty());
}

#[test]
fn starttls_hands_bytes_sent_ahead_to_tls_and_never_takes_them_as_commands() {
    for injected in ["", "sent ahead\n"] {
        let (server_config, client_config) = configs();
        let mut server = EmbeddedChannel::new(line_echo).unwrap();
        let upgrade = on_read(move |ctx, _| {
            ctx.write_and_flush("go ahead");
            ctx.remove();
            ctx.pipeline().replace("lines", "tls", Tls::server(server_config.clone())?)?;
            ctx.pipeline().add_after("tls", "lines", Lines::new())
        });
        server.pipeline().add_before("echo", "starttls", upgrade).unwrap();
        let outcome = server.write_inbound(format!("STARTTLS\n{injected}"));
        assert_eq!(server.read_outbound().unwrap().text().unwrap(), "go ahead\n");
        assert_eq!(outcome.is_ok(), injected.is_empty());
        if outcome.is_ok() {
            let mut client = only(Tls::client(client_config, "localhost").unwrap());
            client.write_outbound("secret\n").unwrap();
            assert!(pump(&mut server, &mut client).is_empty());
            assert_eq!(texts(&mut client), ["secret\n"]);
        }
    }
}

#[test]
fn a_plain_rustls_client_gets_its_echo_and_a_clean_end() {
    let (server_config, client_config) = configs();
    let server = Server::start(move |pipeline| {
        pipeline.add_last("tls", Tls::server(server_config.clone())?)?;
        line_echo(pipeline)
    });
    let (socket, channel) = server.connect();
    let connection = ClientConnection::new(client_config, "localhost".try_into().unwrap()).unwrap();
    let mut client = StreamOwned::new(connection, socket);
    let (line, mut echoed) = ("x".repeat(500_000) + "\n", String::new());
    client.write_all(line.as_bytes()).unwrap();
    client.conn.send_close_notify();
    client.flush().unwrap();
    client.read_to_string(&mut echoed).unwrap();
    assert!(echoed == line);
    wait(channel.closed()).unwrap();
}

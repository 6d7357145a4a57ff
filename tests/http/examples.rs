//! The examples, as programs.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use hyper::StatusCode;

use crate::common::*;
use crate::support::*;

struct Example {
    process: Child,
    address: String,
}

impl Example {
    /// Starts an example on a free port.
    fn start(name: &str, arguments: &[&str]) -> Self {
        let test = std::env::current_exe().unwrap();
        let mut example =
            Command::new(test.ancestors().nth(2).unwrap().join("examples").join(name));
        let process = example.arg("127.0.0.1:0").args(arguments).stdout(Stdio::piped()).spawn();
        let mut process = process.expect("`cargo test` or `cargo build --examples` has built it");
        let line = BufReader::new(process.stdout.as_mut().unwrap()).lines().next();
        let address = line.expect("the example starts").unwrap().replace("listening on ", "");
        Self { process, address }
    }
}

impl Drop for Example {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

/// What a program prints, given `input`.
fn output_of(command: &str, input: &[u8]) -> String {
    let mut words = command.split(' ');
    let mut program = Command::new(words.next().unwrap());
    program.args(words).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = program.spawn().unwrap_or_else(|error| panic!("{command}: {error}"));
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{command}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn axum_hello_answers_and_ends_well_on_sigterm() {
    let mut example = Example::start("axum_hello", &[]);
    let uri = format!("http://{}/", example.address).parse().unwrap();
    let page =
        run(async { text(loopwatch::http::client::<String>().get(uri).await.unwrap()).await });
    assert_eq!(page, "Hello, world!\n");
    output_of("sh", format!("kill -TERM {}", example.process.id()).as_bytes());
    assert!(example.process.wait().unwrap().success());
}

#[test]
fn reqwest_beside_passes_on_its_upstreams_page_and_failure() {
    let ((upstream, caller), first) = (plain(), Count::default());
    let example = Example::start("reqwest_beside", &[&caller.uri("/").to_string()]);
    let uri: hyper::Uri = format!("http://{}/", example.address).parse().unwrap();
    run(async {
        loopwatch::spawn(upstream.serve(move |request| {
            first.add();
            assert_eq!(first.get(), 1, "the upstream fails from now on");
            hello(request)
        }));
        let client = loopwatch::http::client::<String>();
        assert_eq!(text(client.get(uri.clone()).await.unwrap()).await, "hello");
        assert_eq!(client.get(uri).await.unwrap().status(), StatusCode::BAD_GATEWAY);
    });
}

fn check_with_real_clients(url: &str, http2: &str) {
    for (option, version) in [("--http1.1", "1.1"), (http2, "2")] {
        let curl = format!("curl -fsk --noproxy * {option} -w %{{http_version}} {url}");
        assert_eq!(output_of(&curl, b""), format!("Hello, world!\n{version}"));
    }
    let wrk = output_of(&format!("wrk -t1 -c8 -d1s --timeout 60s {url}"), b"");
    assert!(
        wrk.contains("Requests/sec") && !wrk.contains("errors") && !wrk.contains("Non-2xx"),
        "{wrk}"
    );
    let h2load = output_of(&format!("h2load -n 1000 -c4 -m10 {url}"), b"");
    assert!(h2load.contains("protocol: h2") && h2load.contains("1000 2xx"), "{h2load}");
}

#[test]
#[ignore = "needs curl, wrk and h2load; scripts/test runs it"]
fn axum_hello_serves_real_clients() {
    let example = Example::start("axum_hello", &[]);
    check_with_real_clients(&format!("http://{}/", example.address), "--http2-prior-knowledge");
}

#[test]
#[ignore = "needs curl, wrk, h2load and openssl; scripts/test runs it"]
fn axum_hello_serves_real_clients_through_tls() {
    let (folder, made) = (
        tempfile::tempdir().unwrap(),
        rcgen::generate_simple_self_signed(["localhost".into()]).unwrap(),
    );
    let [chain, key] =
        ["cert.pem", "key.pem"].map(|name| format!("{}/{name}", folder.path().display()));
    std::fs::write(&chain, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let example = Example::start("axum_hello", &[&chain, &key]);
    check_with_real_clients(&format!("https://{}/", example.address), "--http2");
    for version in ["-tls1_2", "-tls1_3"] {
        let openssl = format!(
            "openssl s_client -quiet {version} -CAfile {chain} -verify_return_error -connect {}",
            example.address
        );
        let reply = output_of(&openssl, b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n");
        assert!(reply.ends_with("\r\n\r\nHello, world!\n"), "{reply}");
    }
}

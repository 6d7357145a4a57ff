//! The examples, as programs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};

use loopwatch::record::{Cause, SiteSummary};

use crate::support::*;

#[test]
fn mio_echo_echoes_and_logs_its_stall() {
    let (mut echo, [address]) =
        Running::start(example("mio_echo").arg("127.0.0.1:0").stderr(Stdio::piped()));
    let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), [0; 5]);
    stream.write_all(b"sleep").and_then(|()| stream.read_exact(&mut reply)).unwrap();
    assert_eq!(&reply, b"sleep");
    let (log, (found, is_found)) = (echo.0.stderr.take().unwrap(), std::sync::mpsc::channel());
    std::thread::spawn(move || {
        let mut lines = BufReader::new(log).lines().map_while(Result::ok);
        lines.find(|line| line.contains("in handler \"echo\": sleeping"));
        found.send(lines.next())
    });
    let site = is_found.recv_timeout(ms(60_000)).unwrap().unwrap();
    assert!(site.contains("echo (examples/mio_echo.rs:"), "{site}");
}

#[test]
#[ignore = "needs wrk and a C compiler; scripts/test-slow runs it"]
fn each_of_the_shops_mistakes_is_named_under_wrk() {
    let package = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/tokio_shop");
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--release", "--target-dir", "target"]).current_dir(&package);
    assert!(build.status().unwrap().success());
    let mut shop = Command::new(package.join("target/release/tokio-shop"));
    let (_shop, [address, endpoint]) =
        Running::start(shop.arg("127.0.0.1:0").env("LOOPWATCH_LISTEN", "127.0.0.1:0"));
    let source = std::fs::read_to_string(package.join("src/shop.rs")).unwrap();
    let mistakes = [
        ("/price", Cause::Lock),
        ("/login", Cause::Cpu),
        ("/search", Cause::Cpu),
        ("/catalogue", Cause::Cpu),
        ("/export", Cause::File),
    ];
    for route in ["/products/7"].into_iter().chain(mistakes.map(|mistake| mistake.0)) {
        let url = format!("http://{address}{route}");
        let wrk = Command::new("wrk").args(["-t1", "-c4", "-d2s", &url]).output().expect("wrk");
        assert!(wrk.status.success() && !String::from_utf8_lossy(&wrk.stdout).contains("Non-2xx"));
    }
    for (route, cause) in mistakes {
        let line = source.lines().position(|line| line.ends_with(&format!("mistake: {route}")));
        let worst = wait_for(route, || {
            let response = http_get(endpoint, "/api/sites").1;
            let body: serde_json::Value = serde_json::from_str(&response).ok()?;
            let sites: Vec<SiteSummary> = serde_json::from_value(body["sites"].clone()).unwrap();
            // On a fast enough disk, copying to the page cache costs `/export` more than waiting.
            let is_it = |site: &SiteSummary| site.handler == format!("GET {route}");
            sites.into_iter().filter(is_it).find(|site| site.cause == cause)
        });
        let expected = (format!("src/shop.rs:{}", line.unwrap() + 1), false);
        assert_eq!((worst.site.location(), worst.suspected), expected, "{route}");
    }
}

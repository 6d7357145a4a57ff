//! Measures what a scrape and the page's requests cost, with many loops and a full site table.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use loopwatch::{Runtime, named, yield_now};

use crate::harness::quantile;

const LOOPS: usize = 64;
const SCRAPES: usize = 200;
const ROUTES: [&str; 8] = [
    "/metrics",
    "/healthz",
    "/",
    "/api/overview",
    "/api/stalls",
    "/api/sites",
    "/api/profile",
    "/debug/pprof/stalls",
];

/// Stalls the loop. Each use of the macro is a separate site.
#[collapse_debuginfo(yes)]
macro_rules! stall {
    () => {
        std::thread::sleep(Duration::from_millis(15));
        yield_now().await;
    };
}

/// Stalls at 17 sites. Under 16 handler names, that is more than the site table has rows for.
async fn stall_at_every_site() {
    stall!();
    stall!();
    stall!();
    stall!();
    stall!();
    stall!();
    stall!();
    stall!();
    stall!();
    stall!();
    stall!();
    stall!();
    stall!();
    stall!();
    stall!();
    stall!();
    stall!();
}

/// Fetches a route on a new connection, and returns the whole response.
fn get(endpoint: SocketAddr, route: &str, encoding: &str) -> Vec<u8> {
    let request = format!("GET {route} HTTP/1.0\r\nAccept-Encoding: {encoding}\r\n\r\n");
    let (mut stream, mut answer) = (TcpStream::connect(endpoint).unwrap(), Vec::new());
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_end(&mut answer).unwrap();
    assert!(answer.starts_with(b"HTTP/1.0 200"));
    answer
}

pub fn run() {
    let runtime = Runtime::builder().loops(LOOPS).log(false).listen("127.0.0.1:0").build().unwrap();
    let endpoint = runtime.watch().endpoint().unwrap();
    for route in 0..16 {
        let name = format!("POST /api/v2/warehouses/{{id}}/route-{route}");
        runtime.block_on(named(name.as_str(), stall_at_every_site()));
    }
    runtime.watch().sites();
    let text = || String::from_utf8(get(endpoint, "/metrics", "identity")).unwrap();
    let before = text();
    assert!(before.contains(r#"site="other""#), "the site table is not full");

    let series = before.lines().filter(|line| line.starts_with("loopwatch_")).count();
    println!(
        "{LOOPS} loops and a full site table: {series} series, {SCRAPES} requests each over loopback.\n"
    );
    println!("| Route | Encoding | Size | Median | p99 |\n|---|---|---|---|---|");
    for (route, encoding) in
        [("/metrics", "identity")].into_iter().chain(ROUTES.map(|it| (it, "gzip")))
    {
        let time = |_| {
            let start = Instant::now();
            get(endpoint, route, encoding);
            start.elapsed().as_secs_f64() * 1e3
        };
        let times: Vec<_> = (0..SCRAPES).map(time).collect();
        let [median, p99] = [0.5, 0.99].map(|share| quantile(&times, share));
        let size = get(endpoint, route, encoding).len() / 1000;
        println!("| `{route}` | {encoding} | {size} kB | {median:.2} ms | {p99:.2} ms |");
    }
    println!(
        "\nTimes that an idle loop was woken meanwhile: {}.",
        switches(&text()) - switches(&before)
    );
}

/// Sums the context switches of every loop but loop 0, whose thread does the scraping.
fn switches(text: &str) -> u64 {
    let series = text.lines().filter(|line| line.starts_with("loopwatch_context_switches_total{"));
    let counts = series.filter(|line| !line.contains(r#"loop="0""#));
    let counts: Vec<u64> =
        counts.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
    assert_eq!(counts.len(), LOOPS - 1);
    counts.iter().sum()
}

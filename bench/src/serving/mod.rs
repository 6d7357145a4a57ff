//! Benchmarks of servers over loopback. Each server is a process on one core, and the client has
//! another.

mod cost;
mod echo;
mod http;
mod load;
mod pipelines;
mod process;
mod rows;
mod watch_overhead;
mod watch_rates;

pub use process::serve_if_requested;
pub use watch_overhead::{tokio_service, watch_under_load};
pub use watch_rates::run as watch_at_each_rate;

use process::Ports;
use rows::{cost, idle_memory, instructions, p99, print_cost_header};

use crate::harness::print_table_header;

/// What the server does, and how the client loads it.
#[derive(Clone, Copy)]
pub struct Work {
    protocol: &'static str,
    /// How many handlers each frame visits after its decoder.
    handlers: usize,
    /// The bytes in a message. HTTP ignores it.
    length: usize,
    /// How many messages are sent together.
    depth: usize,
    connections: usize,
    /// Whether each request has a connection of its own.
    reconnects: bool,
    loops: usize,
}

impl Work {
    const fn of(protocol: &'static str) -> Self {
        Self {
            protocol,
            handlers: 1,
            length: 32,
            depth: 1,
            connections: 128,
            reconnects: false,
            loops: 1,
        }
    }
}

type Serve = fn(Ports, Work);

/// Each server's protocol, name and entry point, with ours first. Netty is not listed, because it
/// is a separate program, and runs for "lines" and "frames" too.
const SERVERS: &[(&str, &str, Serve)] = &[
    ("echo", "loopwatch", echo::on_loopwatch),
    ("echo", "tokio", echo::on_tokio),
    ("echo", "monoio", echo::on_monoio),
    ("echo", "bare epoll", echo::on_bare_epoll),
    ("stream", "loopwatch", echo::on_loopwatch),
    ("stream", "tokio", echo::on_tokio),
    ("udp", "loopwatch", echo::udp_on_loopwatch),
    ("udp", "tokio", echo::udp_on_tokio),
    ("hyper", "loopwatch", http::hyper_on_loopwatch),
    ("hyper", "tokio", http::hyper_on_tokio),
    ("tls", "loopwatch", http::tls_on_loopwatch),
    ("tls", "tokio", http::tls_on_tokio),
    ("axum", "loopwatch", http::axum_on_loopwatch),
    ("axum", "tokio", http::axum_on_tokio),
    ("axum", "tokio with an empty layer", http::layered_axum_on_tokio),
    ("axum", "tokio with `NameLayer`", http::named_axum_on_tokio),
    ("watched axum", "loopwatch", http::axum_on_loopwatch),
    ("watched axum", "tokio with hooks and names", http::axum_on_hooked_tokio),
    ("watched axum", "tokio with no names", http::axum_on_plainly_watched_tokio),
    ("lines", "loopwatch", pipelines::on_loopwatch),
    ("lines", "Framed", pipelines::lines_on_tokio),
    ("lines", "Framed on bytes", pipelines::raw_lines_on_tokio),
    ("frames", "loopwatch", pipelines::on_loopwatch),
    ("frames", "Framed", pipelines::frames_on_tokio),
];

const ECHO: Work = Work::of("echo");
const HYPER: Work = Work::of("hyper");
const LINES: Work = Work { depth: 64, connections: 16, ..Work::of("lines") };

pub fn requests() {
    print_cost_header();
    cost("request and reply, 128 connections", ECHO);
    cost("hyper, 128 connections", HYPER);
    println!();
    print_table_header();
    p99("request and reply", ECHO);
    p99("hyper", HYPER);
}

pub fn requests_wide() {
    print_cost_header();
    for connections in [1, 10_000] {
        cost(&format!("request and reply, {connections} connected"), Work { connections, ..ECHO });
        cost(&format!("hyper, {connections} connected"), Work { connections, ..HYPER });
    }
    for (size, length, connections) in [("64 KiB", 64 << 10, 16), ("16 MiB", 16 << 20, 2)] {
        let work = Work { length, connections, ..Work::of("stream") };
        cost(&format!("request and reply of {size}"), work);
    }
    // Few enough in flight that the server's buffer drops none.
    cost("UDP echo", Work { connections: 64, ..Work::of("udp") });
    cost("hyper, a connection each", Work { connections: 16, reconnects: true, ..HYPER });
    cost("hyper on two loops", Work { loops: 2, ..HYPER });
    cost("hyper through TLS", Work::of("tls"));
    cost("axum", Work::of("axum"));
}

pub fn channels() {
    print_cost_header();
    cost("32-byte lines, 64 deep", LINES);
    println!();
    print_table_header();
    idle_memory(Work { depth: 1, ..LINES });
}

pub fn channels_wide() {
    print_cost_header();
    cost("32-byte lines, 1 deep", Work { depth: 1, ..LINES });
    cost("32-byte lines, 10000 connected", Work { depth: 1, connections: 10_000, ..LINES });
    for handlers in [5, 20] {
        cost(&format!("32-byte lines, {handlers} handlers"), Work { handlers, ..LINES });
    }
    cost("1 KiB lines, 16 deep", Work { length: 1024, depth: 16, ..LINES });
    for (size, length, depth, connections) in [
        ("16-byte", 16, 64, 16),
        ("16 KiB", 16 << 10, 2, 16),
        ("300 kB", 300_000, 1, 16),
        ("1 MiB", 1 << 20, 1, 16),
        ("16 MiB", 16 << 20, 1, 2),
    ] {
        let work = Work { length, depth, connections, ..Work::of("frames") };
        cost(&format!("{size} frames, {depth} deep"), work);
    }
}

/// Counts instructions, which shows differences that the machine's noise hides.
pub fn count_instructions() {
    print_table_header();
    instructions("request and reply", ECHO);
    instructions("hyper", HYPER);
    instructions("axum", Work::of("axum"));
    instructions("32-byte lines, 1 deep", Work { depth: 1, ..LINES });
    instructions("32-byte lines, 64 deep", LINES);
}

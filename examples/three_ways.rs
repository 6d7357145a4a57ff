//! One echo server, built three ways. Each request computes a little and then waits 50 ms, as it
//! would for a database. docs/three-ways.md compares them.
//!
//! ```text
//! cargo run --release --example three_ways -- threads|pool|loops [127.0.0.1:7000]
//! ```

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use loopwatch::Runtime;
use loopwatch::net::TcpListener;
use loopwatch::pool::Pool;

const DATABASE_LATENCY: Duration = Duration::from_millis(50);

fn compute() {
    (0..10_000u64).fold(1, |hash: u64, next| black_box(hash.wrapping_mul(31) ^ next));
}

fn handle_blocking() {
    compute();
    thread::sleep(DATABASE_LATENCY);
}

async fn handle_without_blocking() {
    compute();
    loopwatch::time::sleep(DATABASE_LATENCY).await;
}

/// A thread for each connection, which blocks on the socket and on the work.
fn thread_per_connection(address: &str) -> io::Result<()> {
    let listener = std::net::TcpListener::bind(address)?;
    println!("listening on {}", listener.local_addr()?);
    loop {
        let (mut stream, _) = listener.accept()?;
        thread::Builder::new().spawn(move || {
            let mut request = [0; 64];
            while let Ok(length @ 1..) = stream.read(&mut request) {
                handle_blocking();
                if stream.write_all(&request[..length]).is_err() {
                    break;
                }
            }
        })?;
    }
}

/// Loops own the sockets, and a pool that finds its own size does the blocking work.
fn loops_with_a_pool(address: &str) -> io::Result<()> {
    let pool = Pool::builder("requests").follow_advice(256..=4096).build()?;
    serve_on_loops(address, move || pool.spawn(handle_blocking))
}

/// Loops do everything, so the work has to be written not to block.
fn loops_alone(address: &str) -> io::Result<()> {
    serve_on_loops(address, || async {
        handle_without_blocking().await;
        Ok(())
    })
}

fn serve_on_loops<H, F>(address: &str, handle: H) -> io::Result<()>
where
    H: Fn() -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Result<(), loopwatch::JoinError>>,
{
    Runtime::new().map_err(io::Error::other)?.block_on(async {
        let listener = TcpListener::bind(address)?;
        println!("listening on {}", listener.local_addr()?);
        let serving = listener.serve(move |stream, _| {
            let handle = handle.clone();
            async move {
                let mut request = [0; 64];
                while let Ok(length @ 1..) = stream.read(&mut request).await {
                    if handle().await.is_err()
                        || stream.write_all(&request[..length]).await.is_err()
                    {
                        break;
                    }
                }
            }
        });
        serving.await
    })
}

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let (way, address) = (arguments.next(), arguments.next());
    let address = address.as_deref().unwrap_or("127.0.0.1:7000");
    let served = match way.as_deref() {
        Some("threads") => thread_per_connection(address),
        Some("pool") => loops_with_a_pool(address),
        Some("loops") => loops_alone(address),
        _ => Err(io::Error::other("usage: three_ways threads|pool|loops [ADDRESS]")),
    };
    served
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

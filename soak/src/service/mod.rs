//! The service under test. It is the demo's shop, with extra routes under `/soak/` that plant
//! stalls, use up resources and report figures.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../../tests/diagnosis/faults.rs"]
pub mod faults;
#[path = "../../../cli/src/demo/shop.rs"]
mod shop;
#[path = "../../../cli/src/demo/suppliers.rs"]
mod suppliers;
mod sys;

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use loopwatch::net::TcpListener;
use loopwatch::record::{Cause, Stall};
use loopwatch::{HandlerName, Runtime, Watch, http, spawn_blocking, time};
use rustix::process::{Signal, set_parent_process_death_signal};

use shop::Shop;

/// The argument that makes this program run as the service.
pub const ARGUMENT: &str = "service";
pub const LOOPS: usize = 4;
/// Each request to `/soak/threads` starts this many threads, and each of them stalls once.
pub const SHORT_LIVED_THREADS: u64 = 4;
/// On a fast machine, this fault can be over before the threshold.
pub const MAY_BE_SHORT: &str = "long_system_call";
const THRESHOLD: Duration = Duration::from_millis(1);
const FAULT_LENGTH: Duration = Duration::from_millis(2);
const EXHAUSTED_FOR: Duration = Duration::from_millis(300);

/// The number of finished stalls of each cause.
static RECORDS: [AtomicU64; Cause::ALL.len()] = [const { AtomicU64::new(0) }; Cause::ALL.len()];

/// The handler names under which stalls were planted.
static PLANTED_NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
/// The number of finished stalls that have one of those names.
static PLANTED_RECORDS: AtomicU64 = AtomicU64::new(0);

/// Prints the addresses of the shop and the endpoint, and serves until standard input ends.
pub fn run() -> io::Result<()> {
    // The service must die with the driver even if it is stopped or hung, and cannot read its input.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    sys::block_sigchld();
    let runtime = Runtime::builder()
        .loops(LOOPS)
        .listen("127.0.0.1:0")
        .threshold(THRESHOLD)
        .pool_idle_timeout(Duration::from_millis(20))
        .on_stall_end(count_record)
        .build()?;
    let (listener, shop) = (TcpListener::bind("127.0.0.1:0")?, Arc::new(Shop::open()?));
    let watch = runtime.watch().clone();
    println!("{}\n{}", listener.local_addr()?, watch.endpoint().expect("it listens"));
    let (input, mut input_ended) = std::os::unix::net::UnixStream::pair()?;
    thread::spawn(move || io::copy(&mut io::stdin(), &mut input_ended));
    runtime.block_on(async {
        shop.load_catalogue();
        loopwatch::spawn(http::serve(listener, move |request| {
            let (shop, watch) = (shop.clone(), watch.clone());
            async move {
                if !request.uri().path().starts_with("/soak/") {
                    return shop.route(request).await;
                }
                let reply = act(request.uri().path(), watch).await;
                hyper::Response::new(reply.unwrap_or_else(|error| error.to_string()))
            }
        }));
        loopwatch::net::UnixStream::from_std(input)?.read(&mut [0]).await.map(drop)
    })
}

fn count_record(stall: &Stall) {
    RECORDS[stall.cause as usize].fetch_add(1, Relaxed);
    let is_planted = |name| PLANTED_NAMES.lock().unwrap().contains(name);
    PLANTED_RECORDS.fetch_add(stall.handler.as_deref().is_some_and(is_planted).into(), Relaxed);
}

/// Makes a handler name that only planted stalls have, and remembers it.
fn planted_name(text: &str) -> HandlerName {
    let name = HandlerName::new(&format!("planted {text}"));
    PLANTED_NAMES.lock().unwrap().insert(name.as_str());
    name
}

fn planted<T>(path: &str, plant: impl FnOnce() -> T) -> impl Future<Output = T> {
    loopwatch::named(planted_name(path), async { plant() })
}

/// Handles `/soak/ACTION/ANYTHING`. The reply is the path, unless the action asks for figures.
async fn act(path: &str, watch: Watch) -> io::Result<String> {
    // A careless service gives each request a new name. Doing so fills every table that holds names.
    loopwatch::set_handler_name(path);
    match path.split('/').nth(2).unwrap_or_default() {
        "heap" => return Ok(sys::heap_bytes().to_string()),
        "records" => return Ok(serde_json::to_string(&(&RECORDS, &PLANTED_RECORDS))?),
        "echo" => {}
        "pool" => spawn_blocking(|| ()).await?,
        "dlopen" => planted(path, load_and_unload).await?,
        "overload" => overload().await?,
        "threads" => spawn_blocking(move || stall_on_new_threads(&watch)).await?,
        "exhaust" => exhaust_descriptors().await,
        name => {
            let fault = faults::ALL.iter().find(|fault| fault.name == name);
            let plant = fault.ok_or(io::ErrorKind::NotFound)?.plant;
            let outcome = match name {
                MAY_BE_SHORT => plant(FAULT_LENGTH),
                _ => planted(path, || plant(FAULT_LENGTH)).await,
            };
            if outcome.interrupted {
                return Err(io::Error::other("EINTR"));
            }
        }
    }
    Ok(path.to_owned())
}

/// Loads and unloads a library for long enough that a sample lands inside the dynamic loader.
fn load_and_unload() -> io::Result<()> {
    let start = Instant::now();
    while start.elapsed() < FAULT_LENGTH {
        sys::load_and_unload_a_library()?;
    }
    Ok(())
}

async fn overload() -> io::Result<()> {
    let spin = || async {
        let start = Instant::now();
        while start.elapsed() < THRESHOLD / 10 {}
    };
    for task in (0..30).map(|_| loopwatch::spawn(spin())).collect::<Vec<_>>() {
        task.await?;
    }
    Ok(())
}

/// Starts watched threads that each exit in the middle of a stall.
fn stall_on_new_threads(watch: &Watch) {
    let all_watched = Barrier::new(SHORT_LIVED_THREADS as usize);
    thread::scope(|scope| {
        for _ in 0..SHORT_LIVED_THREADS {
            scope.spawn(|| {
                let thread = watch.register_thread().unwrap();
                all_watched.wait();
                thread.begin(planted_name("short-lived thread"));
                let start = Instant::now();
                while start.elapsed() < FAULT_LENGTH {}
            });
        }
    });
}

/// Takes every free descriptor, and then each one that a closing connection gives back.
async fn exhaust_descriptors() {
    let (mut taken, mut since) = (Vec::new(), None);
    while since.is_none_or(|since: Instant| since.elapsed() < EXHAUSTED_FOR) {
        taken.extend(std::iter::from_fn(|| File::open("/dev/null").ok()));
        since.get_or_insert_with(Instant::now);
        time::sleep(Duration::from_millis(2)).await;
    }
}

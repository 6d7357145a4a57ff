//! A hyper service with faults on demand. It runs in a process of its own, since a process has
//! only one endpoint.

use std::hint::black_box;
use std::io::{self, BufRead, BufReader, Read};
use std::net::{SocketAddr, TcpStream};
use std::process::{self, Stdio};
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::{Request, Response};
use loopwatch::net::TcpListener;
use loopwatch::{Builder, Runtime, expect_blocking, set_handler_name};
use serde_json::Value;

use crate::client::{self, Answer};
use crate::shared::{Running, role, this_test, wait_for};

/// A name that would act on a page, a terminal, a label or a folded stack that took it for code.
pub const HOSTILE: &str = "<img src=x onerror=alert(1)><script>alert(2)</script>\"\\\n\u{1b}[2J;{}";

pub struct Service {
    pub endpoint: SocketAddr,
    pub address: SocketAddr,
    _process: Running,
}

impl Service {
    pub fn start(variables: &[(&str, &str)]) -> Self {
        Self::start_with(variables, |builder| builder)
    }

    /// Runs the calling test again in a new process, where this call serves and never returns.
    pub fn start_with(variables: &[(&str, &str)], adjust: impl FnOnce(Builder) -> Builder) -> Self {
        if role().is_some() {
            serve(adjust(Runtime::builder().loops(2).listen("127.0.0.1:0")));
        }
        let mut command = this_test("service");
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("LOOPWATCH_")) {
            command.env_remove(name);
        }
        command.envs(variables.iter().copied()).stdin(Stdio::piped()).stderr(Stdio::null());
        let mut process = Running(command.spawn().unwrap());
        let mut lines = BufReader::new(process.0.stdout.as_mut().unwrap()).lines();
        let ports = lines.find_map(|line| Some(line.unwrap().split_once("ports ")?.1.to_owned()));
        let ports = ports.expect("the service starts");
        let (endpoint, address) = ports.split_once(' ').unwrap();
        let on_loopback = |port: &str| SocketAddr::from(([127, 0, 0, 1], port.parse().unwrap()));
        Self { endpoint: on_loopback(endpoint), address: on_loopback(address), _process: process }
    }

    pub fn get(&self, path: &str, headers: &[&str]) -> Answer {
        client::ask(self.endpoint, &format!("GET {path}"), headers)
    }

    /// Blocks a loop through `route`, and gives the finished stall's record.
    pub fn stall(&self, route: &str) -> Value {
        let stalls = || self.get("/api/stalls", &[]).json()["stalls"].as_array().unwrap().clone();
        let is_of_a_site = |stall: &Value| {
            let function = stall["site"]["function"].as_str();
            function.is_some_and(|it| it.ends_with("nap") || it.ends_with("spin"))
        };
        let newest = || stalls().into_iter().rfind(is_of_a_site);
        let before = newest().map(|stall| stall["id"].clone());
        assert_eq!(client::ask(self.address, &format!("GET {route}"), &[]).status, 200);
        let is_ours = |it: &Value| Some(&it["id"]) != before.as_ref() && it["ongoing"] == false;
        wait_for("the stall is recorded", || newest().filter(is_ours))
    }

    /// Blocks a loop until this is called again, on the other loop.
    pub fn meet(&self) -> TcpStream {
        client::send(self.address, "GET /meet/", &[])
    }
}

fn serve(builder: Builder) -> ! {
    let runtime = builder.build().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let ports =
        [runtime.watch().endpoint().unwrap(), listener.local_addr().unwrap()].map(|it| it.port());
    println!("ports {} {}", ports[0], ports[1]);
    // The service goes with its test, however that ends.
    thread::spawn(|| process::exit(io::stdin().read(&mut [0]).map_or(1, |_| 0)));
    panic!("{:?}", runtime.block_on(loopwatch::http::serve(listener, route)));
}

static MEETING: Barrier = Barrier::new(2);

async fn route(request: Request<Incoming>) -> Response<String> {
    let (fault, amount) = request.uri().path()[1..].split_once('/').unwrap_or_default();
    let amount = amount.parse().unwrap_or(0);
    set_handler_name(if fault == "hostile" { HOSTILE } else { fault });
    match fault {
        "sleep" | "hostile" => nap(amount),
        "meet" => drop(MEETING.wait()),
        "lock" => wait_behind_a_nap(amount),
        "spin" => spin(amount),
        "expected" => expect_blocking("a known wait", || nap(amount)),
        "pool" => loopwatch::spawn_blocking(move || nap(amount)).await.unwrap(),
        _ => {}
    }
    Response::new("done\n".to_owned())
}

fn wait_behind_a_nap(milliseconds: u64) {
    static STOCK: Mutex<()> = Mutex::new(());
    let hold = move || {
        let guard = STOCK.lock();
        nap(milliseconds);
        drop(guard);
        // It stays, as a service's thread would.
        thread::park();
    };
    thread::Builder::new().name("refresh".into()).spawn(hold).unwrap();
    while STOCK.try_lock().is_ok() {
        thread::yield_now();
    }
    drop(STOCK.lock());
}

pub const NAP_LINE: u32 = line!() + 2;
fn nap(milliseconds: u64) {
    thread::sleep(Duration::from_millis(milliseconds));
    black_box(());
}

pub const SPIN_LINE: u32 = line!() + 2;
fn spin(millions: u64) {
    black_box((0..millions * 1_000_000).map(black_box).fold(0, u64::wrapping_add));
}

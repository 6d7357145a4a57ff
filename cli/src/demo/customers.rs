//! The demo's traffic: a few threads, each with one request at a time. They end with the process.

use std::io;
use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use hyper::Request;

use crate::client;

/// Each customer's request, and the mean milliseconds between a reply and the next request.
const CUSTOMERS: [(&str, &str, u64); 13] = [
    ("GET", "/products/1", 20),
    ("GET", "/products/2", 20),
    ("GET", "/products/3", 20),
    ("GET", "/products/4", 20),
    ("GET", "/images/1", 100),
    ("GET", "/images/2", 100),
    ("GET", "/search", 10),
    ("GET", "/search", 10),
    ("POST", "/login", 1500),
    ("POST", "/checkout", 2200),
    ("GET", "/shipping", 3000),
    ("POST", "/payments", 4000),
    ("POST", "/newsletter", 7000),
];

pub fn send_to(shop: SocketAddr) -> io::Result<()> {
    for (method, path, pause) in CUSTOMERS {
        let request = Request::builder().method(method).uri(format!("http://{shop}{path}"));
        let request = request.body(()).map_err(io::Error::other)?;
        let pause = Duration::from_millis(pause);
        thread::Builder::new().name("customer".into()).spawn(move || {
            let client = client::new();
            // Every fault is met within the first two seconds, and no two at once.
            thread::sleep(pause / 4);
            loop {
                // A customer who is not served comes back later.
                let _ = client.run(request.clone()).and_then(|it| it.into_body().read_to_vec());
                thread::sleep(pause.mul_f64(0.5 + fastrand::f64()));
            }
        })?;
    }
    Ok(())
}

//! Sends the demo's traffic from a few threads, each of which makes one request at a time. The
//! threads end with the process.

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
            // Staggered starts reach every fault within two seconds, and no two at the same time.
            thread::sleep(pause / 4);
            loop {
                // A failed request is ignored, and the customer tries again after the pause.
                let _ = client.run(request.clone()).and_then(|it| it.into_body().read_to_vec());
                thread::sleep(pause.mul_f64(0.5 + fastrand::f64()));
            }
        })?;
    }
    Ok(())
}

//! The demo's traffic: a few threads, each with one request at a time. They end with the process.

use std::io;
use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use hyper::Request;

use crate::client;

/// Each customer's request, and the milliseconds between a reply and the next request. The pauses
/// share no factor, so that the faults do not fall in step.
const CUSTOMERS: [(&str, &str, u64); 13] = [
    ("GET", "/products/1", 17),
    ("GET", "/products/2", 19),
    ("GET", "/products/3", 23),
    ("GET", "/products/4", 29),
    ("GET", "/images/1", 97),
    ("GET", "/images/2", 101),
    ("GET", "/search", 7),
    ("GET", "/search", 11),
    ("POST", "/login", 1709),
    ("POST", "/checkout", 2203),
    ("GET", "/shipping", 2903),
    ("POST", "/payments", 3701),
    ("POST", "/newsletter", 7001),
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
                thread::sleep(pause);
            }
        })?;
    }
    Ok(())
}

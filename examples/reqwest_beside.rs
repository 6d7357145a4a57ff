//! A library that needs tokio's own runtime, used beside loopwatch.
//!
//! ```text
//! cargo run --example reqwest_beside -- 127.0.0.1:8080 http://127.0.0.1:3000/
//! ```
//!
//! Each request is answered with the upstream's page. reqwest runs on a small tokio runtime, and the
//! loop awaits tokio's join handle, which works under any executor.

use std::error::Error;
use std::time::Duration;

use hyper::{Response, StatusCode};
use loopwatch::net::TcpListener;

type Failure = Box<dyn Error + Send + Sync>;

fn main() -> Result<(), Failure> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [address, upstream] = arguments.as_slice() else {
        return Err("usage: reqwest_beside ADDR UPSTREAM_URL".into());
    };
    // tokio's runtime is built and dropped outside the loops, because both steps can block.
    let tokio =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let client = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(30)).build()?;
    let (handle, upstream) = (tokio.handle().clone(), upstream.parse::<reqwest::Url>()?);

    let listener = TcpListener::bind(address)?;
    println!("listening on {}", listener.local_addr()?);
    let server = loopwatch::http::serve(listener, move |_request| {
        let request = client.get(upstream.clone());
        // The whole call goes inside the async block, because `send` itself needs tokio's timer.
        let page = handle.spawn(async move { request.send().await?.text().await });
        async move {
            match async { Ok::<_, Failure>(page.await??) }.await {
                Ok(page) => Response::new(page),
                Err(error) => {
                    let mut response = Response::new(format!("{error}\n"));
                    *response.status_mut() = StatusCode::BAD_GATEWAY;
                    response
                }
            }
        }
    });
    Ok(loopwatch::Runtime::new()?.block_on(server)?)
}

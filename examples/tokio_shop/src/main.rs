//! An ordinary axum service on a stock tokio, with five mistakes that compile, pass their tests and
//! stall every other request on the worker.
//!
//! ```text
//! LOOPWATCH_LISTEN=127.0.0.1:7117 cargo run --release -- 127.0.0.1:8080
//! wrk -t1 -c8 -d5s http://127.0.0.1:8080/login
//! ```

mod shop;

use std::error::Error;
use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use shop::Shop;

fn main() -> Result<(), Box<dyn Error>> {
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:8080".to_owned());

    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let watch = loopwatch::tokio::watch(&mut builder)?;
    let runtime = builder.enable_all().build()?;
    watch.attach(runtime.handle());

    let shop = Arc::new(Shop::open()?);
    runtime.spawn(shop::refresh_prices(shop.clone()));
    let mut app = Router::new()
        .route("/products/{id}", get(shop::product))
        .route("/login", get(shop::login))
        .route("/export", get(shop::export))
        .route("/search", get(shop::search))
        .route("/catalogue", get(shop::catalogue))
        .route("/price", get(shop::price));
    // Without the layer the same lines are found, but not their routes.
    if std::env::var("SHOP_NAMES").as_deref() != Ok("off") {
        app = app.layer(loopwatch::http::NameLayer::by_route());
    }

    runtime.block_on(async {
        let listener = tokio::net::TcpListener::bind(address).await?;
        println!("listening on {}", listener.local_addr()?);
        if let Some(endpoint) = watch.endpoint() {
            println!("watching on {endpoint}");
        }
        Ok(axum::serve(listener, app.with_state(shop)).await?)
    })
}

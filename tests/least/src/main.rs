//! A service that uses each part of the watch's API, with no `cfg`.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use loopwatch::http::NameLayer;
use loopwatch::tokio::Hooks;
use loopwatch::{Metrics, Watch, expect_blocking, named, set_handler_name, testing};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let registry = prometheus::Registry::new();
    registry.register(Box::new(Metrics::new()))?;
    let watch = Watch::builder()
        .threshold(Duration::from_millis(20))
        .listen("127.0.0.1:0")
        .on_stall_end(|stall| println!("{stall}"))
        .build()?;
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let watch = Hooks::new(watch).on_thread_park(|| ()).install(&mut builder);
    let runtime = builder.build()?;
    watch.attach(runtime.handle());

    let _app: Router = Router::new().route("/", get(checkout)).layer(NameLayer::by_route());
    runtime.block_on(runtime.spawn(named("checkout", checkout())))?;
    watch.register_thread()?.begin("frame");
    println!("{} stalls, served at {:?}", watch.report().stalls.len(), watch.endpoint());

    testing::run(Duration::from_secs(1), checkout());
    testing::run_on_tokio(Duration::from_secs(1), checkout());
    Ok(())
}

async fn checkout() {
    set_handler_name("pay");
    expect_blocking("the bank's client", || std::thread::sleep(Duration::from_millis(30)));
}

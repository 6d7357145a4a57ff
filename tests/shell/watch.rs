//! The watch runs the user's code, checks its settings, and does nothing else.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::sync::mpsc;
use std::thread::sleep;
use std::time::Duration;

use axum::body::Body;
use axum::routing::get;
use loopwatch::http::NameLayer;
use loopwatch::tokio::Hooks;
use loopwatch::{Metrics, Watch, named};
use tower_service::Service;

use crate::child::{end_of, role, this_test};

const NOTICE: &str = "loopwatch is off on";

#[test]
fn it_says_once_that_it_is_off_unless_it_was_turned_off() {
    if let Some(role) = role() {
        if role == "subscriber" {
            tracing_subscriber::fmt().init();
        }
        return (0..3).for_each(|_| drop(Watch::builder().build().unwrap()));
    }
    for (role, is_on, expected) in
        [("plain", "on", [0, 1]), ("subscriber", "on", [1, 0]), ("plain", "off", [0, 0])]
    {
        let ended = end_of(this_test(role).env("LOOPWATCH_WATCH", is_on).spawn().unwrap()).passed();
        let notices = [&ended.stdout, &ended.stderr].map(|text| text.matches(NOTICE).count());
        assert_eq!(notices, expected, "{ended:?}");
    }
}

#[test]
fn a_setting_that_linux_would_refuse_is_refused() {
    let refusal = |builder: loopwatch::Builder<Watch>| builder.build().unwrap_err().to_string();
    assert!(refusal(Watch::builder().threshold(Duration::ZERO)).contains("the least is 1ms"));
    assert!(refusal(Watch::builder().listen("7117")).contains("say where"));
    let error = Watch::builder().build().unwrap().set_threshold(Duration::ZERO).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(loopwatch::tokio::watch_current().is_err());
}

#[test]
fn a_stall_leaves_no_trace_and_no_port_is_opened() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (sender, stalls) = mpsc::channel();
    let watch = Watch::builder().listen(taken.local_addr().unwrap());
    let watch = watch.on_stall_end(move |stall| _ = sender.send(stall.id)).build().unwrap();
    let thread = watch.register_thread().unwrap();
    thread.begin("nap");
    sleep(Duration::from_millis(50));
    thread.idle();

    let registry = prometheus::Registry::new();
    registry.register(Box::new(Metrics::new())).unwrap();
    assert_eq!((thread.loop_number(), watch.endpoint()), (None, None));
    assert!(watch.report().stalls.is_empty() && watch.sites().is_empty());
    assert!(registry.gather().is_empty() && stalls.try_recv().is_err());
}

#[test]
fn the_users_own_hooks_run() {
    let (parked, calls) = mpsc::channel();
    let unparked = parked.clone();
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let watch = Hooks::new(Watch::builder().build().unwrap())
        .on_thread_park(move || parked.send("park").unwrap())
        .on_thread_unpark(move || unparked.send("unpark").unwrap())
        .install(&mut builder);
    let runtime = builder.enable_time().build().unwrap();
    watch.attach(runtime.handle());
    runtime.block_on(async { tokio::time::sleep(Duration::from_millis(200)).await });
    assert_eq!(Vec::from_iter(calls.try_iter().take(2)), ["park", "unpark"]);
    assert_eq!(runtime.metrics().num_alive_tasks(), 0);
}

#[tokio::test]
async fn named_futures_and_routes_give_their_answers() {
    loopwatch::tokio::watch_current().unwrap();
    let total = || named("sum", async { loopwatch::expect_blocking("adding", || "4") });
    let mut app = axum::Router::new().route("/", get(total)).layer(NameLayer::by_route());
    let response = app.call(http::Request::new(Body::empty())).await.unwrap();
    assert_eq!(axum::body::to_bytes(response.into_body(), 10).await.unwrap(), "4");
}

//! Handles are `Send`, and off their loop each works or says why not.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use loopwatch::net::{self, TcpStream, UdpSocket};
use loopwatch::time::{self, interval, sleep, timeout};
use loopwatch::{Handle, JoinError, JoinHandle, LoopHandle, spawn, spawn_blocking, yield_now};

use crate::support::*;

pub fn panic_message<R>(action: impl FnOnce() -> R) -> String {
    let payload = catch_unwind(AssertUnwindSafe(action)).err().expect("it panics");
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or(payload.downcast_ref::<&str>().copied()).unwrap().to_owned()
}

const _: fn() = || {
    fn send_and_sync<T: Send + Sync>() {}
    send_and_sync::<(time::Sleep, time::Interval, time::Timeout<time::Sleep>)>();
    send_and_sync::<(Handle, LoopHandle, JoinHandle<()>, JoinError, loopwatch::Runtime)>();
    send_and_sync::<(TcpStream, net::TcpListener, UdpSocket, net::UnixStream, net::TlsStream)>();
    send_and_sync::<(net::AsyncFd<std::fs::File>, net::Signals, net::Shutdown, net::ShutdownGuard)>(
    );
};

#[test]
fn a_send_future_awaits_each_handle() {
    let (runtime, (listener, address)) = (runtime(2), listen());
    let task = runtime.handle().loops()[1].spawn(async move {
        sleep(ms(1)).await;
        interval(ms(1)).tick().await;
        timeout(FOREVER, yield_now()).await.unwrap();
        let client = TcpStream::connect(("localhost", address.port())).await.unwrap();
        spawn(echo(listener.accept().await.unwrap().0));
        ping(&client).await;
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        udp.send_to(b"x", udp.local_addr().unwrap()).await.unwrap();
        udp.recv_from(&mut [0]).await.unwrap();
        let named = loopwatch::named("inner", async { 1 }).await;
        named + spawn(async { 2 }).await.unwrap() + spawn_blocking(|| 4).await.unwrap()
    });
    assert_eq!(off_loop(task).unwrap(), 7);
}

#[test]
fn spawning_or_sleeping_off_a_loop_says_what_is_needed() {
    assert!(Handle::current().is_none() && LoopHandle::current().is_none());
    let messages = [
        panic_message(|| spawn(async {})),
        panic_message(|| off_loop(sleep(FOREVER))),
        panic_message(|| off_loop(timeout(FOREVER, std::future::pending::<()>()))),
        panic_message(|| {
            off_loop(time::interval_at(Instant::now() + TEST_TIMEOUT, TEST_TIMEOUT).tick())
        }),
    ];
    assert!(messages.iter().all(|it| it.contains("needs a loopwatch loop")), "{messages:?}");
    off_loop(sleep(Duration::ZERO));
}

#[test]
fn an_armed_sleep_moves_to_another_loop() {
    let runtime = runtime(2);
    run_on(&runtime, async {
        let mut timer = sleep(ms(30));
        let deadline = timer.deadline();
        assert!(futures_util::poll!(&mut timer).is_pending());
        runtime.handle().loops()[1].spawn(timer).await.unwrap();
        assert!(Instant::now() >= deadline);
    });
}

#[test]
fn a_socket_that_has_joined_no_loop_says_so() {
    let ((stream, _peer), (listener, _)) = (connected(), listen());
    let errors = [
        off_loop(stream.read(&mut [0])).unwrap_err(),
        off_loop(listener.accept()).unwrap_err(),
        off_loop(listener.serve(|_, _| async {})).unwrap_err(),
    ];
    assert!(errors.iter().all(|it| it.to_string().contains("on a loopwatch loop")), "{errors:?}");
}

#[test]
fn a_socket_works_from_any_thread_until_its_loop_shuts_down() {
    let (runtime, (stream, mut peer)) = (runtime(2), connected());
    let join = async move { (stays_pending(stream.read(&mut [0])).await, stream).1 };
    let stream = off_loop(runtime.handle().loops()[1].spawn(join)).unwrap();
    let mut buffer = [0];
    off_loop(async {
        let mut read = Box::pin(stream.read(&mut buffer));
        assert!(futures_util::poll!(&mut read).is_pending());
        peer.write_all(b"x").unwrap();
        assert_eq!(read.await.unwrap(), 1);
        let mut read = Box::pin(stream.read(&mut buffer));
        assert!(futures_util::poll!(&mut read).is_pending());
        std::thread::spawn(|| drop(runtime));
        assert!(read.await.unwrap_err().to_string().contains("has shut down"));
    });
}

#[test]
fn a_join_handle_is_awaited_under_tokio() {
    let runtime = runtime(2);
    let task = runtime.handle().spawn(async { (sleep(ms(5)).await, 7).1 });
    assert_eq!(tokio::runtime::Runtime::new().unwrap().block_on(task).unwrap(), 7);
}

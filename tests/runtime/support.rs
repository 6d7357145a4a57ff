//! What the tests of the runtime, the sockets and HTTP share.

#![allow(dead_code, reason = "each test target uses its own part")]

#[path = "../shared/mod.rs"]
mod shared;

use std::fs;
use std::future::poll_fn;
use std::pin::pin;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant, SystemTime};

use loopwatch::time::{sleep, timeout};
use loopwatch::{LoopHandle, Runtime};
pub use shared::*;

pub const FOREVER: Duration = Duration::MAX;

pub fn runtime(loops: usize) -> Runtime {
    Runtime::builder().loops(loops).log(false).build().unwrap()
}

/// A moment well inside each call of [`stall`], in seconds since the Unix epoch.
static PLANTED: Mutex<Vec<f64>> = Mutex::new(Vec::new());

/// Blocks the calling loop for well past the default threshold.
pub fn stall() {
    let middle = SystemTime::UNIX_EPOCH.elapsed().unwrap() + ms(20);
    PLANTED.lock().unwrap().push(middle.as_secs_f64());
    thread::sleep(ms(40));
}

/// A runtime of one loop, and the handlers of its stalls in [`stall`], in order.
pub fn watched() -> (Runtime, std::sync::mpsc::Receiver<String>) {
    let (send, handlers) = std::sync::mpsc::channel();
    let builder = Runtime::builder().loops(1).log(false).on_stall_end(move |stall| {
        // A busy machine adds stalls, and one that waits for the binary's pages is blocked too.
        let span = stall.started_at..stall.started_at + stall.duration_seconds;
        let is_planted = PLANTED.lock().unwrap().iter().any(|moment| span.contains(moment));
        if let Some(handler) = stall.handler.clone().filter(|_| is_planted) {
            let _ = send.send(handler);
        }
    });
    (builder.build().unwrap(), handlers)
}

/// Runs `test` on a runtime of one loop.
pub fn run<F: Future>(test: F) -> F::Output {
    run_on(&runtime(1), test)
}

/// Fails on a hang, even one that a last poll would get out of.
pub fn run_on<F: Future>(runtime: &Runtime, test: F) -> F::Output {
    runtime.block_on(async {
        let (mut limit, mut test) = (pin!(sleep(TEST_TIMEOUT)), pin!(test));
        poll_fn(|cx| {
            assert!(limit.as_mut().poll(cx).is_pending(), "the test hung");
            test.as_mut().poll(cx)
        })
        .await
    })
}

/// Waits for `future` on a thread that is no loop.
pub fn off_loop<F: Future>(future: F) -> F::Output {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let (mut future, start) = (pin!(future), Instant::now());
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        thread::park_timeout(TEST_TIMEOUT);
        assert!(start.elapsed() < TEST_TIMEOUT, "no wake-up came");
    }
}

pub async fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        sleep(ms(1)).await;
    }
}

#[track_caller]
pub fn block_until(condition: impl FnMut() -> bool) {
    wait_until("the condition", condition);
}

/// Whether `future` is still not done after a few turns of the loop.
pub async fn stays_pending(future: impl Future) -> bool {
    timeout(ms(20), future).await.is_err()
}

/// Runs blocking code beside the loop.
pub async fn beside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    loopwatch::spawn_blocking(work).await.unwrap()
}

pub fn loop_index() -> usize {
    LoopHandle::current().expect("this runs on a loop").index()
}

/// A count that clones share.
#[derive(Clone, Debug, Default)]
pub struct Count(Arc<AtomicUsize>);

impl Count {
    pub fn add(&self) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }

    pub fn get(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }

    /// A value whose drop adds one.
    pub fn on_drop(&self) -> OnDrop<impl FnMut() + Send + use<>> {
        let count = self.clone();
        OnDrop(move || count.add())
    }
}

pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// The CPU time of the calling thread while `future` runs. Unlike wall time, a busy machine does
/// not add to it.
pub async fn cpu_time_of(future: impl Future) -> Duration {
    let used = || {
        let figures = fs::read_to_string("/proc/thread-self/schedstat").unwrap();
        Duration::from_nanos(figures.split(' ').next().unwrap().parse().unwrap())
    };
    let before = used();
    future.await;
    used() - before
}

/// Lowers this process's limit of open descriptors, or raises it.
pub fn limit_descriptors(limit: u64) {
    rlimit::Resource::NOFILE.set(limit, rlimit::Resource::NOFILE.get().unwrap().1).unwrap();
}

/// Runs `work` while no descriptor can be opened. Filling the table would not do that, since another
/// thread may close one that it had open for a moment.
pub async fn without_descriptors(work: impl Future<Output = ()>) {
    let limit = rlimit::Resource::NOFILE.get().unwrap().0;
    limit_descriptors(3);
    work.await;
    limit_descriptors(limit);
}

/// Sends a signal to this process, through the shell's `kill`.
pub fn signal_self(name: &str) {
    let kill = format!("kill -{name} {}", std::process::id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

/// Bytes in which a lost, repeated or misplaced stretch shows.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

/// A listener on loopback, and its address.
pub fn listen() -> (loopwatch::net::TcpListener, std::net::SocketAddr) {
    let listener = loopwatch::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Our end of a TCP connection, and a blocking peer.
pub fn connected() -> (loopwatch::net::TcpStream, std::net::TcpStream) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let peer = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (loopwatch::net::TcpStream::from_std(listener.accept().unwrap().0).unwrap(), peer)
}

pub async fn read_to_end<T: loopwatch::net::Transport>(
    stream: &loopwatch::net::Stream<T>,
) -> Vec<u8> {
    let (mut all, mut buffer) = (Vec::new(), vec![0; 16 << 10]);
    loop {
        match stream.read(&mut buffer).await.unwrap() {
            0 => return all,
            count => all.extend(&buffer[..count]),
        }
    }
}

pub async fn echo<T: loopwatch::net::Transport>(stream: loopwatch::net::Stream<T>) {
    let mut buffer = vec![0; 16 << 10];
    while let Ok(count @ 1..) = stream.read(&mut buffer).await
        && stream.write_all(&buffer[..count]).await.is_ok()
    {}
}

/// Checks that an echo server answers on `stream`.
pub async fn ping<T: loopwatch::net::Transport>(stream: &loopwatch::net::Stream<T>) {
    let mut reply = [0; 4];
    stream.write_all(b"ping").await.unwrap();
    stream.read_exact(&mut reply).await.unwrap();
    assert_eq!(&reply, b"ping");
}

/// A server's settings with a new certificate for `localhost`, and a client's that trust it.
pub fn tls_configs() -> (rustls::ServerConfig, rustls::ClientConfig) {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let mut roots = rustls::RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let server = rustls::ServerConfig::builder_with_provider(provider.clone());
    let client = rustls::ClientConfig::builder_with_provider(provider);
    let server = server.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let client =
        client.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    (server.with_single_cert(vec![made.cert.into()], key).unwrap(), client.with_no_client_auth())
}

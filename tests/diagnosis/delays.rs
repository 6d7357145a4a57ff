//! Work that waits for an idle loop to run is a stall, about as long as its client finds it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use loopwatch::record::{Cause, Report};
use loopwatch::tokio::Hooks;
use loopwatch::{Runtime, Watch};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::process::{refuse, role, unprivileged};
use crate::quota::Quota;
use crate::shared::{Running, TEST_TIMEOUT, http_get, ms, wait_for};

const KINDS: [&str; 4] = ["ours", "tokio", "tokio with hooks", "registered thread"];
/// The default threshold.
const THRESHOLD: Duration = ms(10);

/// A process that echoes bytes on one connection, and sleeps for as many milliseconds as each says.
struct Echo {
    process: Running,
    connection: TcpStream,
    endpoint: SocketAddr,
}

/// Runs `test` against each kind of service, the last two without perf.
fn on_each_kind(test: impl Fn(&mut Echo)) {
    if let Some(role) = role() {
        unsafe { libc::alarm(2 * TEST_TIMEOUT.as_secs() as u32) };
        if KINDS[2..].contains(&&*role) {
            refuse(&[libc::SYS_perf_event_open]);
        }
        return serve(&role);
    }
    for kind in KINDS {
        println!("on {kind}");
        let command = unprivileged(kind)
            .env("LOOPWATCH_LISTEN", "127.0.0.1:0")
            .env("LOOPWATCH_LOG", "off")
            .spawn();
        let mut process = Running(command.unwrap());
        let mut lines = BufReader::new(process.0.stdout.as_mut().unwrap()).lines();
        let line =
            lines.find_map(|line| Some(line.unwrap().split_once("ready ")?.1.to_owned())).unwrap();
        let [service, endpoint] =
            [0, 1].map(|it| line.split(' ').nth(it).unwrap().parse().unwrap());
        let connection = TcpStream::connect::<SocketAddr>(service).unwrap();
        let mut echo = Echo { process, connection, endpoint };
        echo.request(0, || ());
        sleep(ms(300));
        test(&mut echo);
    }
}

fn serve(kind: &str) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let accept = |watch: &Watch| {
        println!("ready {} {}", listener.local_addr().unwrap(), watch.endpoint().unwrap());
        listener.accept().unwrap().0
    };
    let mut byte = [0];
    if kind == "registered thread" {
        let watch = Watch::builder().build().unwrap();
        let (mut stream, thread) = (accept(&watch), watch.register_thread().unwrap());
        while stream.read_exact(&mut byte).is_ok() {
            thread.begin("echo");
            sleep(ms(byte[0].into()));
            stream.write_all(&byte).unwrap();
            thread.idle();
        }
    } else if kind == "ours" {
        let runtime = Runtime::builder().loops(2).build().unwrap();
        let stream = accept(runtime.watch());
        runtime.block_on(async {
            let mut stream = loopwatch::net::TcpStream::from_std(stream).unwrap();
            while AsyncReadExt::read_exact(&mut stream, &mut byte).await.is_ok() {
                sleep(ms(byte[0].into()));
                AsyncWriteExt::write_all(&mut stream, &byte).await.unwrap();
            }
        });
    } else {
        let (mut builder, watch) =
            (tokio::runtime::Builder::new_multi_thread(), Watch::builder().build().unwrap());
        let watch =
            if kind == "tokio" { watch.into() } else { Hooks::new(watch).install(&mut builder) };
        let runtime = builder.worker_threads(2).enable_all().build().unwrap();
        watch.attach(runtime.handle());
        let stream = accept(&watch);
        stream.set_nonblocking(true).unwrap();
        let echo = runtime.spawn(async move {
            let mut stream = tokio::net::TcpStream::from_std(stream).unwrap();
            while stream.read_exact(&mut byte).await.is_ok() {
                sleep(ms(byte[0].into()));
                stream.write_all(&byte).await.unwrap();
            }
        });
        runtime.block_on(echo).unwrap();
    }
}

impl Echo {
    /// Sends a request, runs `meanwhile`, and gives the time until the reply.
    fn request(&mut self, nap_ms: u8, meanwhile: impl FnOnce()) -> Duration {
        let start = Instant::now();
        self.connection.write_all(&[nap_ms]).unwrap();
        meanwhile();
        if let Err(error) = self.connection.read_exact(&mut [0]) {
            let log = std::io::read_to_string(self.process.0.stderr.take().unwrap());
            panic!(
                "{error}: the service ended with {:?}, and logged {log:?}",
                self.process.0.wait()
            );
        }
        start.elapsed()
    }

    fn total(&self, series: &str) -> f64 {
        let metrics = http_get(self.endpoint, "/metrics").1;
        let values = metrics.lines().filter(|line| line.starts_with(series));
        values.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
    }

    /// The seconds stalled by this cause, and those in which lag was above 25 ms, once a stall that
    /// comes after them is on record.
    fn stalled_and_late(&mut self, cause: Cause) -> [f64; 2] {
        let sleeps = r#"loopwatch_stall_seconds_total{cause="sleep"}"#;
        let before = self.total(sleeps);
        let metrics = http_get(self.endpoint, "/metrics").1;
        let value = |line: &str| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap();
        let of = |bound: &str| {
            let lines = metrics.lines().filter(|it| it.starts_with("loopwatch_lag_seconds_bucket"));
            lines.filter(|line| line.contains(bound)).map(value).sum::<f64>()
        };
        let late = (of("le=\"+Inf\"") - of("le=\"0.025\"")) / 1e3;
        self.request(60, || ());
        wait_for("the guilty twin", || (self.total(sleeps) > before).then_some(()));
        [self.total(&format!("loopwatch_stall_seconds_total{{cause=\"{cause}\"}}")), late]
    }

    fn report(&self) -> Report {
        Report::parse(http_get(self.endpoint, "/api/stalls").1.as_bytes()).unwrap()
    }
}

#[track_caller]
fn assert_close(what: &str, reported: f64, measured: Duration) {
    let ratio = reported / measured.as_secs_f64();
    println!("{what}: reported {reported:.3} s of the client's {measured:.3?}");
    assert!((0.75..1.25).contains(&ratio), "{what}: {ratio}");
}

#[test]
fn a_request_that_waits_while_the_process_is_stopped_is_a_pause_with_its_lag() {
    on_each_kind(|echo| {
        let pid = echo.process.0.id() as i32;
        let signal = move |signal| assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
        signal(libc::SIGSTOP);
        // This returns once every thread has stopped.
        assert_eq!(unsafe { libc::waitpid(pid, &mut 0, libc::WUNTRACED) }, pid);
        let waited = echo.request(0, || (sleep(ms(1_500)), signal(libc::SIGCONT)).1);
        sleep(ms(200));
        let [paused, late] = echo.stalled_and_late(Cause::Paused);
        assert_close("paused", paused, waited);
        assert!(late > 0.75 * waited.as_secs_f64(), "{late}");
        assert!(
            echo.report().stalls.iter().all(|it| it.cause != Cause::Paused || it.site.is_none())
        );
    });
}

#[test]
#[ignore = "needs root, to make a cgroup; scripts/test runs it"]
fn requests_that_wait_for_a_quota_which_a_neighbour_uses_up_are_starved() {
    let quota = role().is_none().then(Quota::new);
    on_each_kind(|echo| {
        let quota = quota.as_ref().unwrap();
        let hog = Command::new("sh").args(["-c", "ulimit -t 60; while :; do :; done"]).spawn();
        let (hog, before) = (Running(hog.unwrap()), echo.stalled_and_late(Cause::Starved));
        [hog.0.id(), echo.process.0.id()].into_iter().for_each(|pid| quota.add(pid));
        quota.set(Some(10));
        let waits = Vec::from_iter((0..40).map(|_| (sleep(ms(137)), echo.request(0, || ())).1));
        quota.set(None);
        drop(hog);
        let [starved, late] = echo.stalled_and_late(Cause::Starved);
        assert_close(
            "starved",
            starved - before[0],
            waits.iter().filter(|&&it| it > THRESHOLD).sum(),
        );
        assert_close(
            "late",
            late - before[1],
            waits.iter().map(|it| it.saturating_sub(ms(25))).sum::<Duration>() + ms(35),
        );
    });
}

#[test]
#[ignore = "needs root, to make a cgroup; scripts/test runs it"]
fn a_nap_that_a_small_quota_prolongs_is_starved_and_has_no_site() {
    let quota = role().is_none().then(Quota::new);
    on_each_kind(|echo| {
        let quota = quota.as_ref().unwrap();
        let hog = Command::new("sh").args(["-c", "ulimit -t 60; while :; do :; done"]).spawn();
        let hog = Running(hog.unwrap());
        [hog.0.id(), echo.process.0.id()].into_iter().for_each(|pid| quota.add(pid));
        quota.set(Some(5));
        let (start, mut held_up) = (Instant::now(), 0);
        while held_up < 10 {
            // Requests with no gap between them could all be served in one poll.
            sleep(ms(5));
            held_up += u32::from(echo.request(1, || ()) > ms(50));
            assert!(start.elapsed() < TEST_TIMEOUT);
        }
        quota.set(None);
        drop(hog);
        let starved = echo.stalled_and_late(Cause::Starved)[0];
        let stalls = echo.report().stalls;
        // A late timer that no sample saw has no known cause, but it has no site either.
        let blamed = Vec::from_iter(stalls.iter().filter(|stall| stall.site.is_some()));
        assert!(
            starved > 0.4 && blamed.len() == 1 && blamed[0].time.blocked > 0.05,
            "{starved}: {blamed:#?}"
        );
    });
}

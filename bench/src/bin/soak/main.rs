//! Abuses a watched service over loopback for the given number of seconds, and checks every reply.

mod load;
mod service;

use std::cell::Cell;
use std::collections::HashMap;
use std::io::BufRead;
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::time::{Duration, Instant};

use loopwatch::record::{Cause, Report};
use loopwatch::time::sleep;

use load::{Load, get};

const CONNECTIONS: u64 = 10_000;
/// Makes 100,000 in twenty minutes.
const STALLS_A_SECOND: f64 = 84.0;

type Scrape = HashMap<String, f64>;

/// What must stay flat: kilobytes of anonymous memory, descriptors, threads and series.
type Footprint = [usize; 4];

fn main() {
    let argument = std::env::args().nth(1).unwrap_or_default();
    if argument == "service" {
        return service::run();
    }
    let length = Duration::from_secs(
        argument.parse().ok().filter(|&it| it >= 40).expect("give the seconds to run, 40 or more"),
    );
    let report = std::panic::take_hook();
    // The service ends with us, when its standard input does.
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1)
    }));
    let mut command = Command::new(std::env::current_exe().unwrap());
    let mut service = command
        .arg("service")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let log = std::io::BufReader::new(service.stderr.take().unwrap());
    std::thread::spawn(|| {
        log.lines().map_while(Result::ok).for_each(|line| {
            assert!(
                line.starts_with("WARN ") || line.starts_with("     ") || line.is_empty(),
                "{line}"
            )
        })
    });
    let addresses =
        std::io::BufReader::new(service.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let [address, endpoint] =
        [0, 1].map(|index| addresses.split(' ').nth(index).unwrap().parse().unwrap());
    let (replies, connections, calm, faults_in_flight) = Default::default();
    let load = Rc::new(Load {
        service: address,
        until: Instant::now() + length,
        replies,
        connections,
        calm,
        faults_in_flight,
    });
    let runtime = loopwatch::Runtime::builder().loops(1).watch(false).build().unwrap();
    runtime.block_on(soak(load, endpoint, service.id(), length));
    assert!(service.wait().unwrap().success());
}

async fn soak(load: Rc<Load>, endpoint: SocketAddr, pid: u32, length: Duration) {
    let clients: Vec<_> = (0..CONNECTIONS)
        .map(|number| loopwatch::spawn(load::client(load.clone(), number)))
        .collect();
    let series = Rc::new(Cell::new(0));
    let scrapers =
        [(); 2].map(|()| loopwatch::spawn(scraper(endpoint, load.until, series.clone())));
    let mut footprints = Vec::new();
    while Instant::now() + Duration::from_secs(5) < load.until {
        sleep(Duration::from_secs(4)).await;
        footprints.push(footprint(pid, series.get()));
        assert!(get(endpoint, "/api/threads").await.1.contains("loopwatch-3"));
        assert!(
            !Report::parse(get(endpoint, "/api/stalls").await.1.as_bytes())
                .unwrap()
                .stalls
                .is_empty()
        );
        load.calmly(async {
            let stop = async {
                // A stall is only seen if the stop catches a loop at work.
                let busy = loopwatch::spawn(get(load.service, "/nap/0"));
                sleep(Duration::from_millis(100)).await;
                for signal in [libc::SIGSTOP, libc::SIGCONT] {
                    // SAFETY: the process is our child, and has not been waited for.
                    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
                    sleep(Duration::from_millis(400)).await;
                }
                busy.await.unwrap().0
            };
            assert_eq!(
                if footprints.len() % 4 == 0 {
                    get(load.service, "/exhaust/0").await.0
                } else {
                    stop.await
                },
                200
            );
        })
        .await;
    }
    for client in clients {
        client.await.unwrap();
    }
    let [first, second] = scrapers;
    let (last, _) = (first.await.unwrap(), second.await.unwrap());
    judge(&load, &last, &footprints, length);
}

/// Scrapes twice a second, checks that no counter falls, and gives the last scrape.
async fn scraper(endpoint: SocketAddr, until: Instant, series: Rc<Cell<usize>>) -> Scrape {
    let mut last = Scrape::new();
    while Instant::now() < until {
        sleep(Duration::from_millis(500)).await;
        let text = get(endpoint, "/metrics").await.1;
        let lines = text
            .lines()
            .filter(|line| !line.starts_with('#'))
            .map(|line| line.rsplit_once(' ').unwrap());
        for (name, value) in lines.map(|(name, value)| (name, value.parse().unwrap())) {
            let is_counter = name.contains("_total") || name.starts_with("loopwatch_lag_seconds");
            assert!(
                last.insert(name.to_owned(), value)
                    .is_none_or(|before| !is_counter || before <= value),
                "{name} fell"
            );
        }
        series.set(last.len());
    }
    last
}

fn footprint(pid: u32, series: usize) -> Footprint {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let field = |name| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
            .unwrap()
    };
    [
        field("RssAnon:"),
        std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count(),
        field("Threads:"),
        series,
    ]
}

fn judge(load: &Load, last: &Scrape, footprints: &[Footprint], length: Duration) {
    let total = |prefix: &str| {
        last.iter()
            .filter(|series| series.0.starts_with(prefix))
            .map(|series| series.1)
            .sum::<f64>()
    };
    let stalls = total("loopwatch_stalls_total");
    println!(
        "{length:?}: {} replies checked on {} connections, {stalls} stalls",
        load.replies.get(),
        load.connections.get()
    );
    println!("samples dropped: {}", total("loopwatch_samples_dropped_total"));
    for cause in Cause::ALL {
        let seconds = total(&format!("loopwatch_stall_seconds_total{{cause=\"{cause}\""));
        println!("{cause:>9}: {seconds:.2} s");
        assert!(seconds > 0.0, "no stall had the cause {cause}");
    }
    assert!(stalls > (length.as_secs_f64() - 10.0) * STALLS_A_SECOND * 0.8);
    let (count, most) = (footprints.len(), |part: &[Footprint], index: usize| {
        part.iter().map(|it| it[index]).max().unwrap()
    });
    // The tables fill in the first half. Each bound is a share, and a little for what comes and goes.
    for (index, (what, slack)) in
        [("kB of memory", 8192), ("descriptors", 200), ("threads", 32), ("series", 64)]
            .into_iter()
            .enumerate()
    {
        let (half, end) =
            (most(&footprints[..count / 2], index), most(&footprints[count / 2..], index));
        println!("{what}: at most {half} in the first half, and {end} in the second");
        assert!(end <= half + half / 20 + slack, "{what} grew");
    }
}

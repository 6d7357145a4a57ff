//! Loads each server of examples/three_ways.rs over loopback, from 100 to 10,000 connections.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::{JoinSet, LocalSet};
use tokio::time::sleep;

use super::{Outcome, percentile};

/// Each load's number of connections, and how long each pauses between a reply and its next
/// request.
const LOADS: [(u32, Duration); 4] = [
    (100, Duration::ZERO),
    (1_000, Duration::ZERO),
    (10_000, Duration::ZERO),
    (10_000, Duration::from_secs(1)),
];
const WAYS: [&str; 3] = ["threads", "pool", "loops"];
/// This is long enough for the pool to find its size.
const WARM_UP: Duration = Duration::from_secs(4);
const MEASURE: Duration = Duration::from_secs(3);

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// `example` is the example's executable.
pub fn run(example: &Path) -> Outcome {
    let max_files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: max_files, maximum: max_files })?;
    // The server and the client each get a core, so that neither takes the other's time.
    let allowed = sched_getaffinity(None)?;
    let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    let (server_core, client_core) =
        cores.next().zip(cores.next()).ok_or("this needs two cores")?;
    let client = tokio::runtime::Builder::new_current_thread().enable_all().build()?;

    println!(
        "| Connections | Way | Requests/s | p50 ms | p99 ms | Threads | Switches a request | Memory, MB |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|--:|");
    for ((connections, pause), way) in
        LOADS.into_iter().flat_map(|load| WAYS.map(|way| (load, way)))
    {
        pin_to_core(server_core)?;
        let mut command = Command::new(example);
        command.args([way, "127.0.0.1:0"]).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut server = Server(command.spawn()?);
        pin_to_core(client_core)?;
        let mut line = String::new();
        BufReader::new(server.0.stdout.as_mut().expect("it was piped")).read_line(&mut line)?;
        let address =
            line.trim().strip_prefix("listening on ").ok_or("the server did not start")?;
        let figures = load(server.0.id(), address.parse()?, connections, pause);
        let figures = LocalSet::new().block_on(&client, figures)?;
        let suffix = if pause.is_zero() { "" } else { ", mostly idle" };
        println!("| {connections}{suffix} | {way} | {figures} |");
    }
    Ok(sched_setaffinity(None, &allowed)?)
}

fn pin_to_core(core: usize) -> Outcome {
    let mut set = CpuSet::new();
    set.set(core);
    Ok(sched_setaffinity(None, &set)?)
}

async fn load(pid: u32, address: SocketAddr, connections: u32, pause: Duration) -> Outcome<String> {
    let mut streams = Vec::new();
    for _ in 0..connections {
        streams.push(TcpStream::connect(address).await?);
        // Pause now and then, because a full accept queue would delay the next attempt by a second.
        if streams.len() % 50 == 0 {
            sleep(Duration::from_millis(2)).await;
        }
    }
    let (times, mut callers) = (Rc::new(RefCell::new(Vec::new())), JoinSet::new());
    for (mut stream, number) in streams.into_iter().zip(0..) {
        let times = times.clone();
        callers.spawn_local(async move {
            // Stagger the start, so that the connections do not send in step.
            sleep(Duration::from_secs(1) * number / connections).await;
            loop {
                let sent_at = Instant::now();
                if stream.write_u8(b'?').await.is_err() || stream.read_u8().await.ok() != Some(b'?')
                {
                    break;
                }
                times.borrow_mut().push(sent_at.elapsed());
                if !pause.is_zero() {
                    sleep(pause).await;
                }
            }
        });
    }

    // Reading the files of 10,000 threads takes a while, so each reading is paired with the count
    // of requests at its midpoint.
    let read_switches = async || {
        let before = times.borrow().len();
        let switches = tokio::task::spawn_blocking(move || switches(pid)).await??;
        Outcome::Ok((switches, (before + times.borrow().len()) / 2))
    };
    sleep(WARM_UP).await;
    let (earlier, requests_earlier) = read_switches().await?;
    let (start, first) = (Instant::now(), times.borrow().len());
    sleep(MEASURE).await;
    let (seconds, measured) = (start.elapsed().as_secs_f64(), times.borrow()[first..].to_vec());
    let (later, requests_later) = read_switches().await?;
    if callers.try_join_next().is_some() {
        return Err("a connection failed, or got a wrong reply".into());
    }

    let since =
        |(thread, now): (&String, &u64)| now.saturating_sub(*earlier.get(thread).unwrap_or(&0));
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    Ok(format!(
        "{:.0} | {:.0} | {:.0} | {} | {:.2} | {:.1}",
        measured.len() as f64 / seconds,
        percentile(&measured, 0.5),
        percentile(&measured, 0.99),
        field(&status, "Threads"),
        later.iter().map(since).sum::<u64>() as f64 / (requests_later - requests_earlier) as f64,
        field(&status, "VmRSS") as f64 * 1024.0 / 1e6,
    ))
}

/// Returns each thread's count of context switches.
fn switches(pid: u32) -> std::io::Result<HashMap<String, u64>> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
    let each = threads.filter_map(|thread| {
        let status = std::fs::read_to_string(thread.path().join("status")).ok()?;
        let count = field(&status, "voluntary_ctxt_switches")
            + field(&status, "nonvoluntary_ctxt_switches");
        Some((thread.file_name().into_string().ok()?, count))
    });
    Ok(each.collect())
}

fn field(status: &str, name: &str) -> u64 {
    let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    let number = line.and_then(|line| line.split_whitespace().next()?.parse().ok());
    number.unwrap_or_else(|| panic!("/proc gives no {name}"))
}

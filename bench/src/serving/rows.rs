//! The measurements by which servers are compared. Each prints one row of a table.

use std::time::Duration;

use super::cost::{Cost, syscall_counter};
use super::load::{Exchange, Load, p99_micros};
use super::process::{Cores, Server, command};
use super::{SERVERS, Work};
use crate::harness::{Figures, compare, interleave, is_wanted, print_row};

const ROUNDS: usize = 9;
const ROUND: Duration = Duration::from_millis(300);
/// Requests a second for the latency rows. It is well below what one core can serve.
const FIXED_RATE: u32 = 20_000;

pub fn rust_servers(work: &Work) -> impl Iterator<Item = &'static str> {
    SERVERS.iter().filter(|it| it.0 == work.protocol).map(|it| it.1)
}

fn contestants(work: &Work) -> Vec<&'static str> {
    rust_servers(work)
        .chain(["lines", "frames"].contains(&work.protocol).then_some("Netty"))
        .collect()
}

fn load(server: &Server, work: &Work) -> Load {
    Load::new(server.address, work, Exchange::of(work))
}

/// Starts each contestant, and gives it time to warm up.
fn start_all(cores: &Cores, work: &Work) -> Vec<(&'static str, Server)> {
    let start = |name| {
        let server = cores.start(command(name, work, &[]), work.loops);
        // Netty's JIT compiler shares its core, so it needs longer.
        load(&server, work).run_for(if name == "Netty" { 15 * ROUND } else { ROUND / 3 });
        (name, server)
    };
    contestants(work).into_iter().map(start).collect()
}

fn rounds<T>(
    count: usize,
    servers: &[(&'static str, Server)],
    measure: impl Fn(&Server) -> T,
) -> Figures<T> {
    let figures = interleave(count, servers.len(), |index| measure(&servers[index].1));
    servers.iter().map(|it| it.0).zip(figures).collect()
}

pub fn print_cost_header() {
    println!("| For each message | All CPU, ns | User | Kernel | System calls |");
    println!("|---|---|---|---|---|");
}

/// Measures the server's cost for each message, while the load keeps it busy.
pub fn cost(title: &str, work: Work) {
    if !is_wanted(title) {
        return;
    }
    let cores = Cores::two();
    let servers = start_all(&cores, &work);
    let costs = rounds(ROUNDS, &servers, |server| {
        let mut load = load(server, &work);
        load.run_for(ROUND / 10);
        server.cost_of(|| load.run_for(ROUND) * work.depth)
    });
    let cell = |figures: Figures| {
        let (ours, peers) = compare(&figures);
        format!("{ours}<br>{}", peers.join("<br>"))
    };
    let parts: [fn(&Cost) -> f64; 3] = [|it| it.all, |it| it.user, |it| it.all - it.user];
    let [all, user, kernel] = parts.map(|part| {
        cell(costs.iter().map(|(name, costs)| (*name, costs.iter().map(part).collect())).collect())
    });
    // Counting slows every system call, so it has a round of its own.
    let calls = match syscall_counter(0) {
        Err(error) => format!("not counted, which needs root and tracefs: {error}"),
        Ok(_) => cell(rounds(1, &servers, |server| {
            let mut load = load(server, &work);
            server.syscalls_per_request(|| load.run_for(ROUND) * work.depth)
        })),
    };
    println!("| {title} | {all} | {user} | {kernel} | {calls} |");
}

pub fn p99(title: &str, work: Work) {
    let title = format!("{title}, p99 at {FIXED_RATE} a second");
    if is_wanted(&title) {
        let cores = Cores::two();
        let p99 = |server: &Server| p99_micros(server.address, &work, FIXED_RATE, ROUND);
        print_row(&title, "µs", rounds(ROUNDS * 2, &start_all(&cores, &work), p99));
    }
}

pub fn idle_memory(work: Work) {
    const TITLE: &str = "heap for each of 10,000 idle connections";
    if !is_wanted(TITLE) {
        return;
    }
    let cores = Cores::two();
    let measure = |name| {
        // A stall's report would load symbols into the heap that is being measured.
        let server = cores.start(command(name, &work, &["LOOPWATCH_THRESHOLD=1s"]), 1);
        let hundred = |_| load(&server, &Work { connections: 100, ..work });
        let (_first, before) = (hundred(0), server.heap());
        let _idle: Vec<_> = (0..100).map(hundred).collect();
        (name, vec![(server.heap() - before) / 10_000.0])
    };
    print_row(TITLE, "bytes", contestants(&work).into_iter().map(measure).collect());
}

/// Counts user-mode instructions for each message. It subtracts a short run under callgrind from a
/// long one, which cancels out the start-up.
pub fn instructions(title: &str, work: Work) {
    if !is_wanted(title) {
        return;
    }
    let (cores, file) = (Cores::two(), tempfile::NamedTempFile::new().unwrap());
    let output = format!("--callgrind-out-file={}", file.path().display());
    // The threshold is raised because callgrind makes everything fifty times slower, and so a
    // stall.
    let runner = ["LOOPWATCH_THRESHOLD=10s", "valgrind", "-q", "--tool=callgrind", &output];
    let count = |name, passes| {
        let mut server = cores.start(command(name, &work, &runner), 1);
        let mut load = load(&server, &work);
        let messages = load.run_passes(passes) * work.depth;
        assert!(server.process.wait().unwrap().success());
        let profile = std::fs::read_to_string(file.path()).unwrap();
        let total = profile.lines().find_map(|line| line.strip_prefix("summary: ")).unwrap();
        (total.parse::<f64>().unwrap(), messages as f64)
    };
    let each = |name| {
        let [short, long] = [1_000, 11_000].map(|it| count(name, it / work.connections));
        (name, vec![(long.0 - short.0) / (long.1 - short.1)])
    };
    print_row(title, "instructions", rust_servers(&work).map(each).collect());
}

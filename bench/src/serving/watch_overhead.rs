//! Measures what the watch costs a busy server. The cost is less than the machine's noise, so the
//! servers take many short turns. They are also restarted many times, because each start lays out
//! memory differently, and each in turn is started first.

use std::process::Command;
use std::time::{Duration, Instant};

use super::load::{Exchange, Load};
use super::process::{Cores, command};
use super::{HYPER, Work};
use crate::harness::{interleave, mean_with_interval, quantile};

const SHOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/tokio_shop");
const STARTS: usize = 240;
const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_millis(40);

/// The results of one start, by server and then by round. Each is the wall time and the process's
/// CPU time for a request, in nanoseconds.
type StartResults = Vec<Vec<[f64; 2]>>;

fn measure(count: usize, start: impl Fn(usize) -> (Command, Exchange)) -> Vec<StartResults> {
    let (cores, work) = (Cores::two(), Work { connections: 64, ..HYPER });
    let once = |first: usize| {
        let running = |index| {
            let (command, exchange) = start((first + index) % count);
            let server = cores.start(command, 1);
            let mut load = Load::new(server.address, &work, exchange);
            cores.unpin_watch_threads(&server);
            load.run_for(ROUND);
            (server, load)
        };
        let mut all: Vec<_> = (0..count).map(running).collect();
        let mut results = interleave(ROUNDS, count, |index| {
            let (server, load) = &mut all[index];
            // Warm up, so that the caches and a watchdog that has parked are as they would be under
            // steady load.
            load.run_for(ROUND / 10);
            let mut wall = 0.0;
            let cpu = server.cpu_per_request(|| {
                let (start, requests) = (Instant::now(), load.run_for(ROUND));
                wall = start.elapsed().as_nanos() as f64 / requests as f64;
                requests
            });
            [wall, cpu]
        });
        results.rotate_right(first % count);
        results
    };
    (0..STARTS).map(once).collect()
}

fn print_table_header() {
    println!("| Cost of | A request, with and without | Throughput | The process's CPU |");
    println!("|---|---|---|---|");
}

/// Prints a cost with its 95% interval. The cost is the mean, over all starts, of each start's
/// median round.
fn print_cost(title: &str, starts: &[StartResults], with: usize, without: usize) {
    let [wall, cpu] = [0, 1].map(|clock| {
        let of_start = |start: &StartResults| {
            let ratios = start[with].iter().zip(&start[without]).map(|(a, b)| a[clock] / b[clock]);
            (quantile(&ratios.collect::<Vec<_>>(), 0.5) - 1.0) * 100.0
        };
        let (mean, interval) = mean_with_interval(starts.iter().map(of_start));
        format!("{mean:.2}% ± {interval:.2}")
    });
    let [with, without] = [with, without].map(|index| {
        let rounds = starts.iter().flat_map(|start| &start[index]);
        quantile(&rounds.map(|round| round[0]).collect::<Vec<_>>(), 0.5) / 1e3
    });
    println!("| {title} | {with:.2} and {without:.2} µs | {wall} | {cpu} |");
}

/// With axum the client has time to spare, and with hyper it has almost none.
pub fn watch_under_load() {
    print_table_header();
    for work in [Work::of("axum"), HYPER] {
        let starts = measure(3, |index| {
            let watch = if index == 0 { "LOOPWATCH_WATCH=on" } else { "LOOPWATCH_WATCH=off" };
            (command("loopwatch", &work, &[watch]), Exchange::of(&work))
        });
        print_cost(&format!("the watch, on {} on our loop", work.protocol), &starts, 0, 1);
        print_cost("nothing: the same server twice", &starts, 2, 1);
    }
}

/// Measures the watch's cost on the one healthy route of the example service.
pub fn tokio_service() {
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--locked", "--release", "--target-dir", "target"]).current_dir(SHOP);
    assert!(build.status().unwrap().success());
    let settings = [("on", "on"), ("off", "on"), ("on", "off"), ("off", "off")];
    let starts = measure(settings.len(), |index| {
        let (mut shop, (watch, names)) =
            (Command::new(format!("{SHOP}/target/release/tokio-shop")), settings[index]);
        shop.arg("127.0.0.1:0").envs([("LOOPWATCH_WATCH", watch), ("SHOP_NAMES", names)]);
        (shop, Exchange::get("/products/7", "", r#""product 7","tags":["new","sale"]}"#))
    });
    print_table_header();
    print_cost("the watch, on the service with `NameLayer`", &starts, 0, 1);
    print_cost("the watch, on the service with no layer", &starts, 2, 3);
    print_cost("the layer itself, with the watch off", &starts, 1, 3);
    print_cost("the watch and the layer together", &starts, 0, 3);
}

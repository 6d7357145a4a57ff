//! Measures what the watch costs a service at each load, in wake-ups and in CPU time. A machine's
//! noise hides a small cost in throughput, and barely touches the clocks of the watch's threads.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::Work;
use super::http::BODY;
use super::load::{Exchange, Load};
use super::process::{Cores, Server, command};
use crate::harness::{interleave, is_wanted, mean_with_interval, quantile};

const WORK: Work = Work { connections: 64, ..Work::of("watched axum") };
/// How long the watch's own threads are observed, under a load that has had time to settle.
const STEADY: Duration = Duration::from_secs(2);
const SETTLING: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, PartialEq)]
enum Rate {
    Saturated,
    PerSecond(u32),
    Idle,
}

/// What a server did in one span of time.
struct Span {
    seconds: f64,
    requests: f64,
    cpu_seconds: f64,
}

struct Service {
    server: Server,
    load: Load,
}

impl Service {
    fn start(cores: &Cores, name: &str, is_watched: bool) -> Self {
        let watch = if is_watched { "LOOPWATCH_WATCH=on" } else { "LOOPWATCH_WATCH=off" };
        let server = cores.start(command(name, &WORK, &[watch, "LOOPWATCH_LOG=off"]), 1);
        let load = Load::new(server.address, &WORK, Exchange::get("/", "", BODY));
        cores.unpin_watch_threads(&server);
        Self { server, load }
    }

    fn run(&mut self, rate: Rate, time: Duration) -> Span {
        let (before, start) = (self.server.cpu_when_idle(), Instant::now());
        let requests = match rate {
            Rate::Saturated => self.load.run_for(time),
            Rate::PerSecond(rate) => self.load.run_at(rate, time),
            Rate::Idle => {
                std::thread::sleep(time);
                0
            }
        };
        let seconds = start.elapsed().as_secs_f64();
        let cpu_seconds = (self.server.cpu_when_idle() - before).as_secs_f64();
        Span { seconds, requests: requests as f64, cpu_seconds }
    }

    /// The context switches and the nanoseconds of CPU of each thread of the watch.
    fn watch_totals(&self) -> HashMap<libc::pid_t, [f64; 2]> {
        let totals = |thread| {
            let read = |file| std::fs::read_to_string(format!("/proc/{thread}/{file}")).ok();
            let (status, schedstat) = (read("status")?, read("schedstat")?);
            let counts = status.lines().filter_map(|line| line.split_once("_ctxt_switches:"));
            let switches = counts.map(|it| it.1.trim().parse::<f64>().unwrap()).sum();
            Some((thread, [switches, schedstat.split(' ').next()?.parse().ok()?]))
        };
        self.server.watch_threads().filter_map(totals).collect()
    }
}

pub fn run() {
    println!(
        "| Service | Load | Requests a second | The watch's threads: switches a second | Their CPU, of a core | The process's CPU, on and off | The difference, for equal work | Throughput lost |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    let cores = Cores::two();
    for name in super::rows::rust_servers(&WORK) {
        let paced = [10_000, 1_000, 100].map(Rate::PerSecond);
        for rate in [Rate::Saturated].into_iter().chain(paced).chain([Rate::Idle]) {
            let title = match rate {
                Rate::Saturated => format!("{name} | saturated"),
                Rate::PerSecond(rate) => format!("{name} | {rate} a second"),
                Rate::Idle => format!("{name} | idle"),
            };
            if is_wanted(&title) {
                let own = watch_threads(&cores, name, rate);
                println!("| {title} | {own} | {} |", on_against_off(&cores, name, rate));
            }
        }
    }
}

fn watch_threads(cores: &Cores, name: &str, rate: Rate) -> String {
    let mut service = Service::start(cores, name, true);
    service.run(rate, SETTLING);
    let before = service.watch_totals();
    let span = service.run(rate, STEADY);
    let after = service.watch_totals();
    assert!(!after.is_empty(), "{name} has no watch");
    let [switches, nanos] = [0, 1].map(|index| {
        let earlier = |thread| before.get(thread).map_or(0.0, |totals| totals[index]);
        after.iter().map(|(thread, totals)| totals[index] - earlier(thread)).sum::<f64>()
            / span.seconds
    });
    format!("{:.0} | {switches:.1} | {:.3}%", span.requests / span.seconds, nanos / 1e7)
}

/// The two servers take short turns. They are restarted many times, because each start lays out
/// memory differently. A watch that polls while idle does so in the other's turn too, which lowers
/// its cost in throughput and not in CPU time.
fn on_against_off(cores: &Cores, name: &str, rate: Rate) -> String {
    let (starts, rounds, millis) = if rate == Rate::Saturated { (50, 5, 30) } else { (10, 2, 100) };
    let turn = Duration::from_millis(millis);
    let of_start = |_| {
        let mut services = [true, false].map(|is_watched| Service::start(cores, name, is_watched));
        let spans = interleave(rounds, 2, |index| {
            services[index].run(rate, turn / 5);
            services[index].run(rate, turn)
        });
        let figures = spans[0].iter().zip(&spans[1]).map(|(on, off)| compare(on, off));
        let figures: Vec<_> = figures.collect();
        // The median of two would be the larger one.
        std::array::from_fn(|index| match Vec::from_iter(figures.iter().map(|it| it[index]))[..] {
            [first, second] => f64::midpoint(first, second),
            ref all => quantile(all, 0.5),
        })
    };
    let starts: Vec<[f64; 4]> = (0..starts).map(of_start).collect();
    let [on, off, extra, lost] = [0, 1, 2, 3]
        .map(|index| mean_with_interval(starts.iter().map(move |it| it[index] * 100.0)));
    let lost = match rate {
        Rate::Saturated => format!("{:.2}% ± {:.2}", lost.0, lost.1),
        _ => String::new(),
    };
    format!("{:.2}% and {:.2}% | {:.2}% ± {:.2} | {lost}", on.0, off.0, extra.0, extra.1)
}

/// Returns the shares of a core with the watch, without it, and between the two for equal work, and
/// then the share of the throughput that is lost.
fn compare(on: &Span, off: &Span) -> [f64; 4] {
    let [cpu_on, cpu_off] = [on, off].map(|span| span.cpu_seconds / span.seconds);
    let [rate_on, rate_off] = [on, off].map(|span| span.requests / span.seconds);
    let work = if rate_off > 0.0 { rate_on / rate_off } else { 1.0 };
    [cpu_on, cpu_off, cpu_on - cpu_off * work, 1.0 - work]
}

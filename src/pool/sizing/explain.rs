//! Writes the advice as sentences.

use super::bounds::{MIN_JOBS, MIN_WINDOW};
use crate::pool::report::{Binding, Bounds, Finding, Inputs, Kind};
use crate::pool::stats::Window;

pub fn no_data(window: &Window) -> String {
    format!(
        "Too little data: advice needs {MIN_JOBS} jobs and {} of recent work, and there has been \
         {} in {}.",
        time(MIN_WINDOW.as_secs_f64()),
        count(window.counters.measured as f64, "job"),
        time(window.length.seconds()),
    )
}

pub fn advice(inputs: &Inputs, bounds: &Bounds, findings: &[Finding], kinds: &[Kind]) -> String {
    let (threads, binding) = bounds.lowest();
    let limit = match binding {
        Binding::Demand => "demand needs no more",
        Binding::Cpu => "the CPUs can feed no more",
        Binding::Downstream => "that is the declared downstream limit",
        Binding::Contention => "when it had more they only waited for each other",
    };
    let mut sentences = vec![format!("Use {}: {limit}.", count(threads as f64, "thread"))];
    if inputs.is_waiting_for_keys() {
        sentences.push("More threads will not help: jobs wait for others with their keys.".into());
    } else if findings.contains(&Finding::MoreThreadsWillNotHelp) {
        sentences.push("More threads will not help.".into());
    }
    sentences.push(match bounds.demand {
        Some(demand) => format!(
            "Demand needs {demand}: {} a second, each holding a thread for {}, and {:.0}% to spare.",
            count(inputs.demand(), "job"),
            time(inputs.service_time()),
            (inputs.headroom - 1.0) * 100.0,
        ),
        None => "The queue never empties, so demand is not the limit.".into(),
    });
    let spare = match bounds.cpu_spare {
        0 => String::new(),
        spare => format!(", and {spare} more keep them from idling by turns"),
    };
    sentences.push(format!(
        "A job {}, so {} can feed {}{spare}.",
        job(inputs.cpu_seconds, inputs.wait_seconds),
        count(inputs.cores, "core"),
        bounds.cpu - bounds.cpu_spare,
    ));
    if binding == Binding::Cpu && inputs.wait_seconds > inputs.cpu_seconds {
        sentences
            .push("If what the jobs wait for serves fewer at once, declare that limit.".into());
    }
    if let [first, second] = kinds {
        sentences.push(format!(
            "These jobs are of two very different kinds: split the pool. One ({:.0}%) {}, and the \
             other {}.",
            first.share * 100.0,
            job(first.cpu_seconds, first.wait_seconds),
            job(second.cpu_seconds, second.wait_seconds),
        ));
    }
    sentences.join(" ")
}

fn job(cpu: f64, wait: f64) -> String {
    format!("computes for {} and waits for {}", time(cpu), time(wait))
}

fn time(seconds: f64) -> String {
    match seconds {
        0.0 | 1.0.. => format!("{} s", number(seconds)),
        1e-3.. => format!("{} ms", number(seconds * 1e3)),
        _ => format!("{} µs", number(seconds * 1e6)),
    }
}

pub fn count(amount: f64, noun: &str) -> String {
    let amount = number(amount);
    format!("{amount} {noun}{}", if amount == "1" { "" } else { "s" })
}

/// Formats about three significant figures, with no trailing zeroes.
fn number(value: f64) -> String {
    let scale = match value {
        100.0.. => 1.0,
        10.0.. => 10.0,
        _ => 100.0,
    };
    ((value * scale).round() / scale).to_string()
}

//! `loopwatch size`: applies the two pool-sizing formulas to figures that the user gives.

use std::time::Duration;

use clap::ArgGroup;
use humantime::format_duration;
use loopwatch::internal::duration;
use loopwatch::pool::formula;
use serde_json::json;

use crate::CommandResult;

const EXAMPLES: &str = "\
Examples:
  loopwatch size --cores 4 --compute 100ms --wait 100ms
  loopwatch size --rate 200 --response 250ms

Given both, it answers with the lesser. It adds no headroom.";

/// Works out a pool's size from what the CPUs can feed, or from what demand needs.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, arg_required_else_help = true, allow_negative_numbers = true)]
#[command(group(ArgGroup::new("formula").args(["compute", "rate"]).required(true).multiple(true)))]
pub struct Args {
    /// The cores that the pool may use, such as 4 or 0.5 [default: those that this process may]
    #[arg(long, value_parser = positive, requires = "compute")]
    cores: Option<f64>,
    /// How long a job computes, such as 100ms
    #[arg(long, value_parser = nonzero_time, requires = "wait", value_name = "TIME")]
    compute: Option<Duration>,
    /// How long a job is blocked
    #[arg(long, value_parser = duration, requires = "compute", value_name = "TIME")]
    wait: Option<Duration>,
    /// The jobs that arrive each second
    #[arg(long, value_parser = positive, requires = "response")]
    rate: Option<f64>,
    /// How long a job holds its thread
    #[arg(long, value_parser = nonzero_time, requires = "rate", value_name = "TIME")]
    response: Option<Duration>,
    /// Print a JSON object, with the answer in `threads`
    #[arg(long)]
    json: bool,
}

/// One formula's answer, with the calculation that led to it.
struct Bound {
    name: &'static str,
    threads: usize,
    calculation: String,
}

impl Args {
    pub fn run(self) -> CommandResult {
        crate::print(&(answer(self)? + "\n"))
    }
}

fn answer(args: Args) -> Result<String, &'static str> {
    let cores = args.cores.unwrap_or_else(formula::available_cores);
    let by_demand = args.rate.zip(args.response).map(|(rate, response)| Bound {
        name: "demand",
        threads: formula::threads_for_demand(rate, response),
        calculation: format!(
            "rate × response = {rate}/s × {}, rounded up. By Little's law, that many jobs are in \
             progress on average; bursts need more.",
            format_duration(response),
        ),
    });
    let by_cpu = args.compute.zip(args.wait).and_then(|(compute, wait)| {
        let threads = formula::threads_for_cpus(cores, compute, wait)?;
        let (compute, wait) = (format_duration(compute), format_duration(wait));
        let calculation = format!(
            "cores × (compute + wait) / compute = {cores} × ({compute} + {wait}) / {compute}, to \
             the nearest thread. That many keep the cores busy; more would queue for a CPU."
        );
        Some(Bound { name: "cpu", threads, calculation })
    });
    let bounds: Vec<Bound> = by_demand.into_iter().chain(by_cpu).collect();
    let least = bounds.iter().min_by_key(|bound| bound.threads).expect("a formula is required");
    if bounds.iter().any(|bound| bound.threads > u32::MAX as usize) {
        return Err("that comes to billions of threads: check the units");
    }

    let mut lines: Vec<String> = bounds
        .iter()
        .map(|it| format!("{}: {} = {}", it.name, it.threads, it.calculation))
        .collect();
    if bounds.iter().any(|bound| bound.name == "demand" && bound.threads > least.threads) {
        lines.push("The CPUs cannot keep up with this demand: more threads will not help.".into());
    }
    let answer = if args.json {
        let each = bounds.iter().map(|bound| (bound.name.to_owned(), json!(bound.threads)));
        let each: serde_json::Map<_, _> = each.collect();
        let (threads, explanation) = (least.threads, lines.join(" "));
        json!({"threads": threads, "binding": least.name, "bounds": each, "explanation": explanation})
            .to_string()
    } else {
        let plural = if least.threads == 1 { "" } else { "s" };
        format!("{} thread{plural}\n{}", least.threads, lines.join("\n"))
    };
    Ok(answer)
}

fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().parse().ok().filter(|it: &f64| it.is_finite() && *it > 0.0);
    number.ok_or("expected a number above 0")
}

fn nonzero_time(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|time| !time.is_zero()).ok_or("expected a time above 0".into())
}

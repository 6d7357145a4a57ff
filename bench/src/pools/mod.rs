//! The benchmarks behind docs/pool-sizing.md and docs/three-ways.md.

mod plot;
mod sweep;
mod three_ways;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Runs the sweep of pool sizes. If `PICTURE` is set to a path, it also draws the results there.
pub fn run_sweep() {
    let picture = std::env::var_os("PICTURE").map(PathBuf::from);
    or_exit(sweep::run(picture.as_deref()));
}

pub fn run_three_ways() {
    or_exit(build_example().and_then(|example| three_ways::run(&example)));
}

fn build_example() -> Outcome<PathBuf> {
    let own = std::env::current_exe()?;
    let target = own.ancestors().nth(2).ok_or("this is not in cargo's target directory")?;
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--example", "three_ways", "--target-dir"]).arg(target);
    if !cargo.current_dir(env!("CARGO_MANIFEST_DIR")).status()?.success() {
        return Err("the example did not build".into());
    }
    Ok(target.join("release/examples/three_ways"))
}

fn or_exit(outcome: Outcome) {
    if let Err(error) = outcome {
        eprintln!("{error}");
        std::process::exit(1);
    }
}

/// Returns a percentile in milliseconds. `share` is 0 to 1.
fn percentile(times: &[Duration], share: f64) -> f64 {
    crate::harness::quantile(&times.iter().map(Duration::as_secs_f64).collect::<Vec<_>>(), share)
        * 1e3
}

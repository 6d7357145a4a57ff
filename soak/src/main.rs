//! The soak test: keeps a service under load and disruption for a long time, and checks that it
//! answers correctly, reports its stalls and leaks nothing. `scripts/soak` runs it.
//!
//! The program runs as two processes. The [`driver`] starts a second copy as the [`service`].

mod driver;
mod service;

use std::process::ExitCode;
use std::time::Duration;

/// A shorter run would leave each round too little time to connect every client and disrupt them.
const MIN_SECONDS: u64 = 40;

fn main() -> ExitCode {
    let argument = std::env::args().nth(1).unwrap_or_default();
    if argument == service::ARGUMENT {
        service::run().expect("the service runs");
        return ExitCode::SUCCESS;
    }
    let Some(seconds) = argument.parse().ok().filter(|&seconds| seconds >= MIN_SECONDS) else {
        eprintln!("give the seconds to run, {MIN_SECONDS} or more, and not {argument:?}");
        return ExitCode::FAILURE;
    };
    // The runtime would catch a panic in a task, but a failed assertion must end the whole run.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1)
    }));
    let has_passed = driver::run(Duration::from_secs(seconds));
    println!("The soak {}.", if has_passed { "passed" } else { "FAILED" });
    ExitCode::from(u8::from(!has_passed))
}

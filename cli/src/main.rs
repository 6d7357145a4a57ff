//! The `loopwatch` command.

mod client;
mod demo;
mod report;
mod size;

use std::process::ExitCode;

use clap::Parser;

/// What a command returns. The error is printed as it stands.
type Outcome = Result<(), Box<dyn std::error::Error>>;

/// Says which line blocked the event loop, why, and for how long.
#[derive(Parser)]
#[command(name = "loopwatch", version)]
enum Command {
    Demo(demo::Args),
    Report(report::Args),
    Size(size::Args),
}

fn run(command: Command) -> Outcome {
    match command {
        Command::Demo(args) => args.run(),
        Command::Report(args) => args.run(),
        Command::Size(args) => size::run(args),
    }
}

fn main() -> ExitCode {
    match run(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("loopwatch: {error}");
            ExitCode::FAILURE
        }
    }
}

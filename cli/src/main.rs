//! The `loopwatch` command.

mod client;
#[cfg_attr(
    not(all(
        target_os = "linux",
        target_pointer_width = "64",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        not(loopwatch_shell)
    )),
    path = "demo/unsupported.rs"
)]
mod demo;
mod report;
mod size;
mod symbolize;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// The result of a command. An error is printed unchanged, so it must make sense to the user.
type CommandResult = Result<(), Box<dyn std::error::Error>>;

/// Says which line blocked the event loop, why, and for how long.
#[derive(Parser)]
#[command(name = "loopwatch", version)]
enum Command {
    Demo(demo::Args),
    Report(report::Args),
    Size(size::Args),
    Symbolize(symbolize::Args),
}

fn run(command: Command) -> CommandResult {
    match command {
        Command::Demo(args) => args.run(),
        Command::Report(args) => args.run(),
        Command::Size(args) => args.run(),
        Command::Symbolize(args) => args.run(),
    }
}

/// Writes to standard output. A closed pipe is not an error, since a reader such as `head` may stop
/// early.
fn print(text: &str) -> CommandResult {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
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

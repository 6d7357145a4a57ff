//! `loopwatch demo`, on a system that has neither the runtime nor the watch.

use crate::CommandResult;

/// Runs a small HTTP service with planted faults. It needs Linux.
#[derive(clap::Args)]
pub struct Args {
    /// Any options are accepted, so that a pasted command gets the real reason.
    #[arg(hide = true, allow_hyphen_values = true)]
    _options: Vec<String>,
}

impl Args {
    pub fn run(self) -> CommandResult {
        Err("the demo needs Linux on x86-64 or aarch64: run it in a Linux container or virtual machine".into())
    }
}

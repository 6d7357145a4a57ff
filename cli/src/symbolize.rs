//! `loopwatch symbolize`: adds names and lines to a report from a stripped binary.

use std::path::PathBuf;

use crate::{CommandResult, report};

/// Gives names and lines to a report from a stripped binary, and prints it as JSON.
///
/// To read the result: loopwatch symbolize REPORT --binary FILE | loopwatch report -
#[derive(clap::Args)]
pub struct Args {
    /// A file saved from /api/stalls, an endpoint, or - for standard input.
    report: String,
    /// The binary from before it was stripped, or its debug file. Repeat it for libraries.
    #[arg(long, value_name = "FILE", required = true)]
    binary: Vec<PathBuf>,
}

impl Args {
    pub fn run(self) -> CommandResult {
        let (mut report, _) = report::read(&self.report)?;
        self.binary.iter().try_for_each(|binary| report.symbolize(binary))?;
        crate::print(&format!("{}\n", serde_json::to_string_pretty(&report)?))
    }
}

//! `loopwatch symbolize`: adds names and lines to a report from a stripped binary.

use std::path::PathBuf;

use loopwatch::internal::{Plain, is_off, variable};

use crate::{CommandResult, report};

/// Gives names and lines to a report from a stripped binary, and prints it as JSON.
///
/// To read the result: loopwatch symbolize REPORT --binary FILE | loopwatch report -
#[derive(clap::Args)]
pub struct Args {
    /// A file saved from /api/stalls, an endpoint, or - for standard input.
    report: String,
    /// The binary from before it was stripped, or its debug file. Repeat it for libraries.
    /// The default is LOOPWATCH_DEBUG_FILE.
    #[arg(long, value_name = "FILE", required = debug_file().is_none())]
    binary: Vec<PathBuf>,
}

fn debug_file() -> Option<PathBuf> {
    variable("debug_file").filter(|text| !is_off(text)).map(PathBuf::from)
}

impl Args {
    pub fn run(self) -> CommandResult {
        let (mut report, _) = report::read(&self.report)?;
        let debug_file = debug_file();
        let binaries = if self.binary.is_empty() { debug_file.as_slice() } else { &self.binary };
        for binary in binaries {
            for problem in report.symbolize_with(binary, debug_file.as_deref())? {
                eprintln!("warning: {}", Plain(&problem));
            }
        }
        crate::print(&format!("{}\n", serde_json::to_string_pretty(&report)?))
    }
}

//! `loopwatch report`: summarises a process's stalls in a form that can be pasted into a ticket.

mod findings;
mod markdown;
mod source;

pub use source::read;

use crate::CommandResult;

/// Summarises the stalls of a running service or a saved report, in Markdown.
#[derive(clap::Args)]
pub struct Args {
    /// An endpoint such as http://127.0.0.1:7117, a file saved from its /api/stalls, or - for
    /// standard input. LOOPWATCH_TOKEN, if set, is sent to the endpoint.
    #[arg(value_name = "URL_OR_FILE")]
    source: String,
    /// How many findings to show, the costliest first.
    #[arg(long, value_name = "COUNT", default_value_t = 10)]
    top: usize,
}

impl Args {
    pub fn run(self) -> CommandResult {
        let (report, sites) = read(&self.source)?;
        let summary = markdown::Summary { report: &report, sites: &sites, top: self.top };
        crate::print(&summary.to_string())
    }
}

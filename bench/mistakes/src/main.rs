//! Makes common mistakes in real crates, on tokio with no names, and scores what the watch says.
//!
//! It prints Markdown, and fails if a target is missed. Arguments choose the mistakes whose names
//! hold them. With `BENCH_MISSES` set, it also prints each stall that is wrong. A stripped copy
//! is scored after its reports are symbolized with the binary that `BENCH_SYMBOLS` names.

mod answers;
mod inputs;
mod run;
mod score;
mod service;

use std::process::{Command, ExitCode};

/// A process has one watch, so each way of sampling has a process of its own.
const CHILD: &str = "MISTAKES_CHILD";

fn main() -> service::Result<ExitCode> {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|it| name.contains(it));
    let mistakes: Vec<_> = answers::ALL.iter().filter(|it| is_wanted(it.name)).collect();
    if mistakes.is_empty() {
        return Err(format!("no mistake has any of {wanted:?} in its name").into());
    }
    let mut has_passed = true;
    if std::env::var_os(CHILD).is_some() {
        has_passed = score::print(&run::provoke(&mistakes)?);
    } else {
        for (title, perf) in [("With perf, if it is allowed", None), ("Without perf", Some("off"))]
        {
            println!("### {title}\n");
            let mut child = Command::new(std::env::current_exe()?);
            child.args(&wanted).env(CHILD, "1").env("LOOPWATCH_LOG", "off");
            child.env_remove("LOOPWATCH_PERF").envs(perf.map(|it| ("LOOPWATCH_PERF", it)));
            has_passed &= child.status()?.success();
        }
    }
    Ok(if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

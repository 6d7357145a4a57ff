//! Runs a build of the program, and reads what it printed.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Output};

use loopwatch::record::{Cause, Report, Site, Stall};

/// The handler of each stall in `program/shapes.rs`, and the full path of its function.
pub const SHAPES: [(&str, &str); 6] = [
    ("inlined async fn", "program::shapes::checkout"),
    ("inlined async block", "program::shapes::Cart<T>::with_inlined_block::{async block}"),
    ("inlined closure", "program::shapes::Cart<T>::with_inlined_closure::{closure}"),
    ("called async fn", "program::shapes::refund"),
    ("called async block", "program::shapes::Cart<T>::with_called_block::{async block}"),
    ("called closure", "program::shapes::Cart<T>::with_called_closure::{closure}"),
];

pub fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output
}

/// Saves the report beside `binary`, and gives the command that symbolizes it.
pub fn symbolize(report: &Report, binary: &Path) -> Command {
    let saved = binary.with_extension("json");
    std::fs::write(&saved, serde_json::to_string(report).unwrap()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_loopwatch"));
    command.arg("symbolize").arg(saved);
    command
}

pub struct Run {
    /// The name, cause and line of each fault that the program planted.
    pub planted: Vec<(String, Cause, u32)>,
    pub report: Report,
    pub log: String,
}

pub fn run(command: &mut Command) -> Run {
    let output = succeed(command);
    let (planted, report) = serde_json::from_slice(&output.stdout).unwrap();
    Run { planted, report, log: String::from_utf8(output.stderr).unwrap() }
}

impl Run {
    #[track_caller]
    pub fn stall(&self, handler: &str) -> &Stall {
        let mut stalls = self.report.stalls.iter();
        let found = stalls.find(|stall| stall.handler.as_deref() == Some(handler));
        found.unwrap_or_else(|| panic!("{handler} has no stall:\n{}", self.log))
    }

    #[track_caller]
    pub fn site(&self, handler: &str) -> &Site {
        self.stall(handler).site.as_ref().unwrap_or_else(|| panic!("{}", self.stall(handler)))
    }

    /// Whether the handler's innermost frame of own code was inlined into its caller.
    pub fn is_inlined(&self, handler: &str) -> bool {
        self.stall(handler).stacks[0].frames.iter().find(|frame| frame.own).unwrap().inlined
    }

    /// Checks that each fault is blamed on its own line, and each shape on a line of its file.
    #[track_caller]
    pub fn assert_every_line(&self) {
        assert!(self.planted.len() > 20);
        for (name, cause, line) in &self.planted {
            let found = (self.stall(name).cause, self.site(name).location());
            assert_eq!(found, (*cause, format!("src/faults.rs:{line}")), "{}", self.stall(name));
        }
        for (name, _) in SHAPES {
            assert!(self.site(name).location().starts_with("src/shapes.rs:"), "{name}");
        }
    }

    #[track_caller]
    pub fn assert_full_paths(&self) {
        assert_eq!(SHAPES.map(|(name, _)| (name, &*self.site(name).function)), SHAPES);
    }

    /// Checks that the optimiser inlined the shapes that it was meant to, and no others.
    #[track_caller]
    pub fn assert_inlined_as_named(&self) {
        for (name, _) in SHAPES {
            assert_eq!(self.is_inlined(name), name.starts_with("inlined"), "{name}");
        }
    }

    /// Returns the site id of each handler.
    pub fn ids(&self) -> BTreeMap<&str, &str> {
        let planted = self.planted.iter().map(|planted| &planted.0[..]);
        let names = planted.chain(["first twin", "second twin"]).chain(SHAPES.map(|it| it.0));
        names.map(|name| (name, &self.site(name).id[..])).collect()
    }
}

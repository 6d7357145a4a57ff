//! The thread that held a lock while a loop waited for it, and how the log says so.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Stack, Stall};
use crate::warning::Plain;

/// The thread that held a lock, and where it spent the wait.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Holder {
    /// The kernel's name for the thread.
    pub thread: String,
    /// The kernel's id for it.
    pub tid: i32,
    /// The function in which it spent the wait.
    pub function: Option<Arc<str>>,
    /// That function's file.
    pub file: Option<Arc<str>>,
    /// The line in it.
    pub line: Option<u32>,
    /// What it was doing there, in words, such as `reading /srv/stock.csv`.
    pub doing: Option<String>,
    /// True if it is proved to have held the lock, and false if that is only likely.
    pub certain: bool,
    /// True if there was no lock to hold, and the wait was for this thread to send, notify or end.
    pub awaited: bool,
    /// The stack in which it spent most of the wait. It has no frames if none could be taken.
    pub stack: Stack,
}

/// A thread and its line.
struct Whereabouts<'a>(&'a Holder);

impl fmt::Display for Whereabouts<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Holder { thread, function, file, line, .. } = self.0;
        write!(f, "thread {thread:?}")?;
        if let Some(function) = function {
            write!(f, " at {}", Plain(function))?;
        }
        match (file, line) {
            (Some(file), Some(line)) => write!(f, " ({}:{line})", Plain(file)),
            (Some(file), None) => write!(f, " ({})", Plain(file)),
            _ => Ok(()),
        }
    }
}

/// The log's lines on who holds the stall's lock. Each begins with a line break.
pub(super) fn lines(stall: &Stall) -> String {
    holder_lines(stall).iter().map(|line| format!("\n     {line}")).collect()
}

/// Who holds the stall's lock, in lines that are safe to print.
pub fn holder_lines(stall: &Stall) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(holder) = &stall.holder {
        let likely = if holder.certain { "" } else { "likely " };
        let verb = if holder.awaited { "waiting for" } else { "held by" };
        let doing = holder.doing.as_ref().map(|it| format!(", which was {}", Plain(it)));
        lines.push(format!("{likely}{verb} {}{}", Whereabouts(holder), doing.unwrap_or_default()));
    }
    if stall.held_by_task {
        // While it goes on, nothing tells another task's guard from one of this task's own.
        let or_twice = if stall.ongoing { ", unless this task has locked it twice" } else { "" };
        lines.push(format!("no thread holds it, so a suspended task does{or_twice}"));
    }
    let is_proved = stall.deadlock.iter().all(|it| it.certain);
    let deadlock = if is_proved { "deadlock" } else { "probable deadlock" };
    match &stall.deadlock[..] {
        [] => {}
        [_] => lines.push(format!("{deadlock}: this thread waits for a lock that it holds")),
        threads => {
            lines.push(format!("{deadlock} of {} threads:", threads.len()));
            lines.extend(threads.iter().map(|it| {
                format!(
                    "  {}, {}",
                    Whereabouts(it),
                    Plain(it.doing.as_deref().unwrap_or("waiting"))
                )
            }));
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refresh(certain: bool) -> Holder {
        Holder {
            thread: "refresh".into(),
            function: Some("shop::stock::reload".into()),
            file: Some("src/stock.rs".into()),
            line: Some(41),
            doing: Some("reading /srv/stock.csv".into()),
            certain,
            ..Holder::default()
        }
    }

    #[test]
    fn a_holder_reads_well_and_says_when_it_is_only_likely() {
        let words = |holder| lines(&Stall { holder: Some(holder), ..Stall::default() });
        let held = r#"held by thread "refresh" at shop::stock::reload (src/stock.rs:41), which was reading /srv/stock.csv"#;
        assert_eq!(words(refresh(true)), format!("\n     {held}"));
        assert_eq!(words(refresh(false)), format!("\n     likely {held}"));
        let odd =
            Holder { thread: "a\nb".into(), doing: Some("\x1b[2J".into()), ..Holder::default() };
        assert!(!words(odd)[1..].contains(['\n', '\x1b']));
    }

    #[test]
    fn a_deadlock_is_probable_unless_every_link_is_proved() {
        let words = |certain| {
            lines(&Stall { deadlock: vec![refresh(true), refresh(certain)], ..Stall::default() })
        };
        assert!(
            words(true).starts_with("\n     deadlock of 2 threads:\n       thread \"refresh\" at")
        );
        assert!(words(false).starts_with("\n     probable deadlock of 2 threads:"));
    }
}

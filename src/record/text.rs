//! A stall in words.

use std::fmt;

use crate::record::{Cause, Frame, Site, Stall};
use crate::warning::Plain;

/// Seconds, to the precision that a reader wants.
pub struct Seconds(pub f64);

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            ..0.00995 => write!(f, "{:.1} ms", self.0 * 1e3),
            ..0.9995 => write!(f, "{:.0} ms", self.0 * 1e3),
            _ => write!(f, "{:.1} s", self.0),
        }
    }
}

/// Whether a log record is a stall's first, or a later one about the same stall.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    First,
    Again,
}

/// The log's record of a stall. `site_totals` are its site's count and seconds.
pub fn record(stall: &Stall, news: News, site_totals: Option<(u64, f64)>) -> String {
    let mut text = headline(stall, news);
    if let Some(site) = &stall.site {
        text += &site_line(site);
        if let Some((count @ 2.., seconds)) = site_totals {
            text += &format!(", {} time, {} in all", ordinal(count), Seconds(seconds));
        }
    }
    if !stall.contributors.is_empty() {
        let shares =
            stall.contributors.iter().map(|it| format!("{:?} {}", it.handler, Seconds(it.seconds)));
        text += &format!("\n     by {}", shares.collect::<Vec<_>>().join(", "));
    }
    text += &format!("\n     fix: {}", Plain(&stall.fix));
    text + &stall
        .note
        .as_ref()
        .map(|note| format!("\n     note: {}", Plain(note)))
        .unwrap_or_default()
}

/// What stalled and where, with no advice.
pub fn summary(stall: &Stall) -> String {
    headline(stall, News::First) + &stall.site.as_ref().map(site_line).unwrap_or_default()
}

fn site_line(site: &Site) -> String {
    let location = site.file.as_ref().map(|_| format!(" ({})", Plain(&site.location())));
    let (function, id) = (Plain(&site.function), Plain(&site.id));
    format!("\n     at {function}{}    site {id}", location.unwrap_or_default())
}

fn headline(stall: &Stall, news: News) -> String {
    let who = match (&stall.pool, stall.loop_number) {
        (Some(pool), _) => format!("a worker of pool {pool:?}"),
        (None, number) => format!("loop {}", number.unwrap_or_default()),
    };
    let verb = if stall.cause.blames_code() { "blocked" } else { "stalled" };
    let time = Seconds(stall.duration_seconds);
    let what = match (news, stall.ongoing) {
        (News::First, false) => format!("{verb} {time}"),
        (News::First, true) => format!("{verb} {time} so far"),
        (News::Again, true) => format!("is still stuck after {time}"),
        (News::Again, false) => format!("went on after {time}"),
    };
    let handler =
        stall.handler.as_ref().map(|name| format!(" in handler {name:?}")).unwrap_or_default();
    let details = [stall.syscall.as_deref(), stall.resource.as_deref()].into_iter().flatten();
    let details = details.map(|detail| Plain(detail).to_string()).collect::<Vec<_>>().join(" on ");
    let details = if details.is_empty() { details } else { format!(" ({details})") };
    let caveat = if stall.suspected { " (suspected: this may be many short polls)" } else { "" };
    format!("{who} {what}{handler}: {}{details}{caveat}", doing(stall.cause))
}

fn doing(cause: Cause) -> &'static str {
    match cause {
        Cause::Cpu => "computing",
        Cause::Sleep => "sleeping",
        Cause::Lock => "waiting on a lock",
        Cause::File => "waiting on a file",
        Cause::Network => "waiting on the network",
        Cause::Pipe => "waiting on a pipe",
        Cause::Process => "waiting on a child process",
        Cause::Memory => "waiting on a page fault",
        Cause::Wait => "waiting",
        Cause::Overload => "overload, with no one handler slow",
        Cause::Starved => "starved of CPU",
        Cause::Paused => "the whole process was paused",
    }
}

fn ordinal(number: u64) -> String {
    let suffix = match (number % 10, number % 100) {
        (_, 11..=13) => "th",
        (1, _) => "st",
        (2, _) => "nd",
        (3, _) => "rd",
        _ => "th",
    };
    format!("{number}{suffix}")
}

/// The stall's heaviest stack, a frame to a line.
pub fn stack(stall: &Stall) -> String {
    let frames = stall.stacks.first().map_or(&[][..], |stack| &stack.frames);
    frames.iter().zip(0..).map(|(frame, depth)| format!("{depth:>6}: {frame}\n")).collect()
}

/// The stall as the log gives it.
impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&record(self, News::First, None))
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Plain(&self.name()))?;
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, " ({}:{line})", Plain(file)),
            (Some(file), None) => write!(f, " ({})", Plain(file)),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_reads_well_and_users_text_stays_text() {
        let site = Site {
            id: "7f3a9c00".into(),
            function: "shop::reserve".into(),
            file: Some("src/cart.rs".into()),
            line: Some(88),
        };
        let stall = Stall {
            loop_number: Some(0),
            handler: Some("POST \"/a\"\n\x1b[2J".into()),
            cause: Cause::File,
            duration_seconds: 0.212,
            syscall: Some("fsync".into()),
            resource: Some("/tmp/a\nb".into()),
            site: Some(site),
            fix: "move it".into(),
            ..Stall::default()
        };
        let expected = r#"loop 0 blocked 212 ms in handler "POST \"/a\"\n\u{1b}[2J": waiting on a file (fsync on /tmp/a\nb)
     at shop::reserve (src/cart.rs:88)    site 7f3a9c00, 14th time, 3.1 s in all
     fix: move it"#;
        assert_eq!(record(&stall, News::First, Some((14, 3.1))), expected);
    }
}

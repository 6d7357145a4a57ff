//! A stall in words.

use std::fmt;

use crate::record::{Cause, Frame, Line, Site, Stall};
use crate::warning::Plain;

/// How many of a site's lines the log gives.
const MAX_LINES: usize = 3;
/// The log leaves out a line with less than this share of the lines' time.
const NOTABLE_LINE: f64 = 0.05;
/// The log says when the machine took this share of a stall that blames code.
const NOTABLE_DELAY: f64 = 0.2;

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
        text += &site_line(stall, site);
        if let Some((count @ 2.., seconds)) = site_totals {
            text += &format!(", {} time, {} in all", ordinal(count), Seconds(seconds));
        }
        text += &hottest_lines(&stall.lines, site);
    }
    text += &super::holder::lines(stall);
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
    headline(stall, News::First)
        + &stall.site.as_ref().map(|site| site_line(stall, site)).unwrap_or_default()
}

fn site_line(stall: &Stall, site: &Site) -> String {
    let location = site.file.as_ref().map(|_| format!(" ({})", Plain(&site.location())));
    let call = stall.call.as_ref().map(|call| format!(", in {}", Plain(short_call(call))));
    let (function, id) = (Plain(&site.function), Plain(&site.id));
    let (location, call) = (location.unwrap_or_default(), call.unwrap_or_default());
    format!("\n     at {function}{location}{call}    site {id}")
}

/// A call into the standard library is known by the end of its path. Any other keeps its crate.
fn short_call(path: &str) -> &str {
    let is_standard = ["std::", "core::", "alloc::"].iter().any(|it| path.starts_with(it));
    let cut = path.rmatch_indices("::").nth(1).filter(|_| is_standard);
    cut.map_or(path, |(index, _)| &path[index + 2..])
}

/// The lines that took the time, unless that is only the site's own.
fn hottest_lines(lines: &[Line], site: &Site) -> String {
    let least = lines.iter().map(|it| it.seconds).sum::<f64>() * NOTABLE_LINE;
    let notable = || lines.iter().filter(|it| it.seconds >= least).take(MAX_LINES);
    if notable()
        .all(|it| (&it.function, &it.file, it.line) == (&site.function, &site.file, site.line))
    {
        return String::new();
    }
    let words = notable().map(|it| match (&it.file, it.line) {
        (Some(file), Some(line)) => format!("{}:{line} {}", Plain(file), Seconds(it.seconds)),
        _ => format!("{} {}", Plain(&it.function), Seconds(it.seconds)),
    });
    format!("\n     hottest lines: {}", words.collect::<Vec<_>>().join(", "))
}

/// The part of a stall that is the machine's doing, though the code has the blame.
fn delays(stall: &Stall) -> String {
    let delays = [(stall.time.run_queue, "waiting for a CPU"), (stall.time.paused, "paused")];
    let least = stall.duration_seconds * NOTABLE_DELAY;
    let notable = delays.into_iter().filter(|it| stall.cause.blames_code() && it.0 > least);
    notable.map(|(seconds, how)| format!("; {} of it {how}", Seconds(seconds))).collect()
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
    format!("{who} {what}{handler}: {}{details}{caveat}{}", doing(stall), delays(stall))
}

fn doing(stall: &Stall) -> &'static str {
    match stall.cause {
        Cause::Cpu => "computing",
        Cause::Sleep => "sleeping",
        Cause::Lock => "waiting on a lock",
        Cause::File if stall.time.cpu > stall.time.blocked => "doing file I/O",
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
            live_id: None,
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

    fn at_reserve() -> Stall {
        let (function, file) = ("shop::reserve".into(), Some("src/cart.rs".into()));
        let site =
            Some(Site { id: "7f3a9c00".into(), function, file, line: Some(88), live_id: None });
        Stall { cause: Cause::Cpu, duration_seconds: 0.084, site, ..Stall::default() }
    }

    #[test]
    fn a_call_loses_only_the_standard_librarys_path() {
        for (call, shown) in [
            ("std::sync::Mutex::lock", "Mutex::lock"),
            ("std::fs::read", "fs::read"),
            ("std::println", "std::println"),
            ("reqwest::blocking::Client::execute", "reqwest::blocking::Client::execute"),
            ("getaddrinfo", "getaddrinfo"),
            ("a\n\x1b[2J", r"a\n\u{1b}[2J"),
        ] {
            let text = summary(&Stall { call: Some(call.into()), ..at_reserve() });
            assert!(
                text.ends_with(&format!("(src/cart.rs:88), in {shown}    site 7f3a9c00")),
                "{text}"
            );
        }
    }

    #[test]
    fn the_hottest_lines_show_unless_the_site_is_one_line() {
        let third_line = |lines: &[(u32, f64)]| {
            let Site { function, file, .. } = at_reserve().site.unwrap();
            let line = |&(line, seconds): &(u32, f64)| Line {
                function: function.clone(),
                file: file.clone(),
                line: Some(line),
                seconds,
            };
            let stall = Stall { lines: lines.iter().map(line).collect(), ..at_reserve() };
            stall.to_string().lines().nth(2).unwrap().trim().to_owned()
        };
        assert_eq!(third_line(&[]), "fix:");
        assert_eq!(third_line(&[(88, 0.082), (90, 0.002)]), "fix:");
        assert_eq!(
            third_line(&[(88, 0.04), (90, 0.02), (91, 0.014), (92, 0.01)]),
            "hottest lines: src/cart.rs:88 40 ms, src/cart.rs:90 20 ms, src/cart.rs:91 14 ms"
        );
        let lines = vec![Line { function: "a\nb".into(), seconds: 0.08, ..Line::default() }];
        assert!(Stall { lines, ..at_reserve() }.to_string().contains(r"hottest lines: a\nb 80 ms"));
    }

    #[test]
    fn a_stall_that_blames_code_says_what_the_machine_added() {
        let words = |cause, run_queue, paused| {
            let time = crate::record::TimeSplit { run_queue, paused, ..Default::default() };
            headline(&Stall { cause, time, ..at_reserve() }, News::First)
        };
        let blocked = "loop 0 blocked 84 ms: computing";
        assert_eq!(
            words(Cause::Cpu, 0.053, 0.0),
            format!("{blocked}; 53 ms of it waiting for a CPU")
        );
        assert_eq!(words(Cause::Cpu, 0.004, 0.03), format!("{blocked}; 30 ms of it paused"));
        assert_eq!(words(Cause::Cpu, 0.004, 0.0), blocked);
        assert_eq!(words(Cause::Starved, 0.08, 0.0), "loop 0 stalled 84 ms: starved of CPU");
    }
}

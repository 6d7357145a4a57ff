//! Writes the summary as Markdown. Any text that came from the service goes in an indented block
//! with its control characters escaped, so that neither an issue tracker nor a terminal acts on it.

use std::fmt::{self, Display, Formatter};
use std::time::{Duration, UNIX_EPOCH};

use loopwatch::internal::{Plain, Seconds, holder_lines};
use loopwatch::record::{Frame, Line, Report, Site, SiteSummary, Stack, Stall};

use super::findings::{self, Finding};

const MAX_FRAMES: usize = 12;
const MAX_LINES: usize = 5;

pub struct Summary<'a> {
    pub report: &'a Report,
    pub sites: &'a [SiteSummary],
    pub top: usize,
}

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (expected, stalls): (Vec<&Stall>, Vec<_>) =
            self.report.stalls.iter().map(|it| &**it).partition(|it| it.expected.is_some());
        writeln!(f, "# Event loop stalls\n")?;
        overview(f, &stalls)?;
        if !self.sites.is_empty() {
            writeln!(f, "The figures of each site are since the process started.")?;
        }
        if let Some(build_id) = &self.report.build_id {
            writeln!(f)?;
            field(f, "build id", Plain(build_id))?;
        }
        self.findings(f, "##", findings::gather(stalls.into_iter(), self.sites))?;
        let slow_jobs = self.report.slow_jobs.iter().map(|it| &**it).collect();
        for (title, stalls) in [("Slow pool jobs", slow_jobs), ("Expected blocking", expected)] {
            if !stalls.is_empty() {
                writeln!(f, "\n## {title} (not counted above)")?;
                self.findings(f, "###", findings::gather(stalls.into_iter(), &[]))?;
            }
        }
        Ok(())
    }
}

impl Summary<'_> {
    fn findings(&self, f: &mut Formatter<'_>, heading: &str, all: Vec<Finding>) -> fmt::Result {
        let (shown, rest) = all.split_at(self.top.min(all.len()));
        for (finding, number) in shown.iter().zip(1..) {
            let Finding { cause, count, total_seconds, worst_seconds, .. } = *finding;
            write!(f, "\n{heading} {number}. {cause}: {}", Seconds(total_seconds))?;
            match count {
                1 => write!(f, ", once")?,
                _ => write!(f, " over {count} times, the worst {}", Seconds(worst_seconds))?,
            }
            let suspected = if finding.suspected { " (suspected)" } else { "" };
            let ongoing = if finding.ongoing { " (ongoing)" } else { "" };
            writeln!(f, "{suspected}{ongoing}\n")?;
            details(f, finding)?;
        }
        if !rest.is_empty() {
            let seconds = Seconds(rest.iter().map(|it| it.total_seconds).sum());
            writeln!(f, "\nAnd {} more, {seconds} in all. `--top` shows them.", rest.len())?;
        }
        Ok(())
    }
}

fn overview(f: &mut Formatter<'_>, stalls: &[&Stall]) -> fmt::Result {
    if stalls.is_empty() {
        return writeln!(f, "No stalls are on record.");
    }
    let total = Seconds(stalls.iter().map(|it| it.duration_seconds).sum());
    let first = stalls.iter().map(|it| it.started_at).fold(f64::MAX, f64::min);
    let last = stalls.iter().map(|it| it.started_at + it.duration_seconds).fold(0.0, f64::max);
    let (count, first, last) = (stalls.len(), timestamp(first), timestamp(last));
    writeln!(f, "Stalls on record: {count}, {total} in all, from {first} to {last}.")
}

fn details(f: &mut Formatter<'_>, finding: &Finding) -> fmt::Result {
    if let Some(site) = finding.site {
        field(f, "at", FunctionAt(&site.function, &site.location()))?;
        field(f, "site", Plain(&site.id))?;
        if !finding.live_ids.is_empty() {
            let ids = Vec::from_iter(finding.live_ids.iter().copied()).join(", ");
            field(f, "live id", Plain(&ids))?;
        }
        lines(f, &finding.lines, site)?;
    }
    let of_example = |text: fn(&Stall) -> Option<&str>| finding.example.and_then(text);
    let expected = of_example(|it| it.expected.as_deref());
    let why_suspected = "this thread does not mark its handlers, so this may be many short ones";
    for (name, text) in [
        ("handler", finding.handler),
        ("pool", of_example(|it| it.pool.as_deref())),
        ("expected", expected),
        ("suspected", finding.suspected.then_some(why_suspected)),
        ("fix", Some(finding.fix).filter(|fix| !fix.is_empty() && expected.is_none())),
        ("call", finding.call),
        ("syscall", of_example(|it| it.syscall.as_deref())),
        ("waited on", of_example(|it| it.resource.as_deref())),
        ("note", of_example(|it| it.note.as_deref())),
    ] {
        text.map_or(Ok(()), |text| field(f, name, Plain(text)))?;
    }
    for (index, line) in finding.with_holder.into_iter().flat_map(holder_lines).enumerate() {
        field(f, if index == 0 { "lock" } else { "" }, line)?;
    }
    let Some(Stall { time, duration_seconds, contributors, stacks, .. }) = finding.example else {
        return Ok(());
    };
    let parts = [
        (time.cpu, "on a CPU"),
        (time.blocked, "blocked"),
        (time.run_queue, "waiting for a CPU"),
        (time.paused, "paused"),
    ];
    let parts = parts.iter().filter(|(seconds, _)| *seconds > duration_seconds / 100.0);
    let parts: Vec<_> = parts.map(|(time, name)| format!("{} {name}", Seconds(*time))).collect();
    field(f, "one stall", parts.join(", "))?;
    for each in contributors {
        field(f, "taken by", format!("{}, {}", Plain(&each.handler), Seconds(each.seconds)))?;
    }
    stacks.first().map_or(Ok(()), |first| stack(f, first))
}

/// Writes the hottest lines, unless the site's own is the only one.
fn lines(f: &mut Formatter<'_>, lines: &[Line], site: &Site) -> fmt::Result {
    if lines.iter().all(|it| (&it.function, it.line) == (&site.function, site.line)) {
        return Ok(());
    }
    for (index, Line { function, file, line, seconds, .. }) in
        lines.iter().take(MAX_LINES).enumerate()
    {
        let location = file.as_ref().zip(*line).map(|(file, line)| format!("{file}:{line}"));
        let at = FunctionAt(function, location.as_deref().unwrap_or_default());
        field(f, if index == 0 { "lines" } else { "" }, format!("{at}, {}", Seconds(*seconds)))?;
    }
    Ok(())
}

/// Writes the handler's most useful frames: the innermost one, the application's own, and the one
/// that the site called. If none is the application's own, it starts from the innermost.
fn stack(f: &mut Formatter<'_>, stack: &Stack) -> fmt::Result {
    let in_handler = stack.frames.get(..stack.handler_frames).filter(|it| !it.is_empty());
    let frames = in_handler.unwrap_or(&stack.frames);
    let site = frames.iter().position(|frame| frame.own);
    let is_shown = |&(index, frame): &(usize, &Frame)| {
        index == 0 || frame.own || site.is_none_or(|site| index + 1 == site)
    };
    let mut next = 0;
    for (index, frame) in
        frames.iter().map(|it| &**it).enumerate().filter(is_shown).take(MAX_FRAMES)
    {
        if index > next {
            field(f, "", "...")?;
        }
        next = index + 1;
        let location = match (&frame.file, frame.line) {
            (Some(file), Some(line)) if frame.own => format!("{file}:{line}"),
            _ => String::new(),
        };
        field(f, if index == 0 { "stack" } else { "" }, FunctionAt(&frame.name(), &location))?;
    }
    if stack.truncated { field(f, "", "(the outer frames could not be found)") } else { Ok(()) }
}

fn field(f: &mut Formatter<'_>, name: &str, value: impl Display) -> fmt::Result {
    writeln!(f, "    {name:<10} {value}")
}

fn timestamp(since_epoch: f64) -> String {
    // The formatter cannot write a year after 9999.
    match Duration::try_from_secs_f64(since_epoch) {
        Ok(time) if since_epoch < 2e11 => {
            humantime::format_rfc3339_seconds(UNIX_EPOCH + time).to_string()
        }
        _ => "an unknown time".to_owned(),
    }
}

/// Displays a function's name, followed by its location if that is known.
struct FunctionAt<'a>(&'a str, &'a str);

impl Display for FunctionAt<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.1 {
            "" => Plain(self.0).fmt(f),
            location => write!(f, "{} ({})", Plain(self.0), Plain(location)),
        }
    }
}

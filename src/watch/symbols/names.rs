//! Readable names for functions, and an identity that outlasts a rebuild.

use std::io::{BufRead, BufReader};

use super::dwarf::SourceFrame;
use super::own_code::OwnCode;
use crate::watch::record::Frame;

/// Generic arguments can run to kilobytes.
const LONGEST: usize = 240;

/// Completes `frame`. `symbol` is that of the function that the code was compiled into.
pub fn describe(
    source: &SourceFrame,
    symbol: Option<&str>,
    own_code: &OwnCode,
    in_executable: bool,
    frame: Frame,
) -> Frame {
    let demangle =
        |mangled: &str| without_arguments(&format!("{:#}", rustc_demangle::demangle(mangled)));
    let symbol = symbol.map(demangle);
    let written = source.name.as_deref().map(|name| name.split('<').next().unwrap_or(name));
    let path =
        symbol.clone().filter(|_| !frame.inlined).or(source.linkage_name.as_deref().map(demangle));
    let own = own_code.includes(source.file.as_deref(), path.as_deref(), in_executable);
    let function = match (&path, written) {
        (Some(path), None)
            if own && path.ends_with("{{closure}}") && opens_async_function(source) =>
        {
            Some(readable(path, Some("{async_fn")))
        }
        (Some(path), _) => Some(readable(path, written)),
        (None, Some(written)) if own => Some(from_source(source, written)),
        (None, written) => written.map(str::to_owned),
    };
    let file = source.file.as_deref().map(|file| own_code.shorten(file));
    // Lines count from the function's start, so that an edit above it changes nothing.
    let line =
        source.line.zip(source.first_line).map(|(line, first)| i64::from(line) - i64::from(first));
    let whereabouts = match written {
        Some(written) if !written.starts_with('{') && path.is_none() => None,
        _ => Some((path.or(symbol), source.namesakes_above)),
    };
    Frame {
        identity: checksum(&format!("{file:?} {written:?} {whereabouts:?} {line:?}")),
        function: function.map(|name| name[..name.floor_char_boundary(LONGEST)].into()),
        file: file.map(Into::into),
        line: source.line,
        own,
        ..frame
    }
}

/// The same on every host and in every release.
pub fn checksum(text: &str) -> u32 {
    crc32fast::hash(text.as_bytes())
}

/// Drops each `::<…>`, so that a generic function has one name.
fn without_arguments(path: &str) -> String {
    let (mut kept, mut rest) = (String::new(), path);
    while let Some((before, after)) = rest.split_once("::<") {
        let (mut depth, mut previous) = (1, ' ');
        let end = after.find(|c| {
            depth += i32::from(c == '<') - i32::from(c == '>' && previous != '-');
            previous = c;
            depth == 0
        });
        let Some(end) = end.filter(|_| !after.starts_with("impl ")) else { break };
        kept += before;
        rest = &after[end + 1..];
    }
    kept + rest
}

/// The mangled path calls an async function's body a closure, and the written name knows better.
fn readable(path: &str, written: Option<&str>) -> String {
    let path = path.replace("{{closure}}", "{closure}");
    match (path.rsplit_once("::{closure"), written) {
        (Some((function, _)), Some(written)) if written.starts_with("{async_fn") => {
            function.to_owned()
        }
        (Some((outer, _)), Some(written)) if written.starts_with('{') => {
            format!("{outer}::{}", kind(written))
        }
        _ => path,
    }
}

/// `{async_block#0}` gives `{async block}`.
fn kind(written: &str) -> String {
    format!("{}}}", written.split(['#', '}']).next().unwrap_or(written).replace('_', " "))
}

/// Line tables give an inlined function no path, so its module is read off its file's name.
fn from_source(source: &SourceFrame, written: &str) -> String {
    let mut path = Vec::new();
    if let (Some(file), Some((name, root))) = (&source.file, &source.compiled_in)
        && let Some(Ok(within)) = root.parent().map(|directory| file.strip_prefix(directory))
    {
        path.push(name.clone());
        if file != root {
            path.extend(
                within.with_extension("").iter().map(|part| part.to_string_lossy().into_owned()),
            );
        }
        path.retain(|part| !["", "mod", "lib"].contains(&part.as_str()));
    }
    if written.starts_with('{') {
        let enclosing = source_up_to_start(source).and_then(innermost_function);
        let is_named = enclosing.is_some() && written.starts_with("{async_fn");
        path.extend(enclosing.into_iter().chain((!is_named).then(|| kind(written))));
    } else {
        path.push(written.to_owned());
    }
    path.join("::")
}

/// Line tables do not name an async function. Its source does, where that is at hand and older than
/// the executable. These are the lines as far as the function's first.
fn source_up_to_start(source: &SourceFrame) -> Option<impl Iterator<Item = String> + use<>> {
    let file = source.file.as_deref()?;
    let (text, executable) = (file.metadata().ok()?, std::fs::metadata("/proc/self/exe").ok()?);
    if !text.is_file() || text.modified().ok()? > executable.modified().ok()? {
        return None;
    }
    let lines = BufReader::new(std::fs::File::open(file).ok()?).lines().map_while(Result::ok);
    Some(lines.take(source.first_line? as usize))
}

/// An async function's body starts where its signature ends.
fn opens_async_function(source: &SourceFrame) -> bool {
    let line = source_up_to_start(source).and_then(Iterator::last).unwrap_or_default();
    line.contains("async fn ") || (line.trim_start().starts_with(')') && line.ends_with('{'))
}

/// The last function declared that no later line has closed, going by indentation.
fn innermost_function(lines: impl Iterator<Item = String>) -> Option<String> {
    let mut open: Vec<(usize, String)> = Vec::new();
    for line in lines {
        let code = line.trim_start();
        let indent = line.len() - code.len();
        if code.starts_with(|c: char| c == '}' || c.is_alphabetic()) && !code.starts_with("where") {
            open.retain(|function| function.0 < indent);
        }
        let mut words =
            code.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
        let is_qualifier =
            |word: &&str| ["pub", "crate", "super", "async", "const", "unsafe"].contains(word);
        if !code.starts_with('/') && words.find(|word| !is_qualifier(word)) == Some("fn") {
            open.extend(words.next().map(|name| (indent, name.to_owned())));
        }
    }
    open.pop().map(|function| function.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn async_functions_and_closures_read_as_written() {
        assert_eq!(readable("shop::pay::{{closure}}", Some("{async_fn#0}")), "shop::pay");
        assert_eq!(
            readable("shop::pay::{closure#0}", Some("{async_block#1}")),
            "shop::pay::{async block}"
        );
        assert_eq!(readable("shop::pay::{{closure}}", None), "shop::pay::{closure}");
        assert_eq!(
            without_arguments("a::sort::<Vec<u8>, fn() -> u8>::{closure#0}"),
            "a::sort::{closure#0}"
        );
    }

    #[test]
    fn the_function_around_a_line_is_found_by_indentation() {
        let around = |source: &str| innermost_function(source.lines().map(String::from));
        assert_eq!(
            around("fn a() {}\npub(crate) async fn pay(\n    x: u8,\n) {\n    x").unwrap(),
            "pay"
        );
        assert_eq!(
            around("fn outer() {\n    fn inner() {\n    }\n    // fn no\n    x").unwrap(),
            "outer"
        );
        assert_eq!(around("fn a() {\n}\nstatic X: F = || {\n    x"), None);
    }
}

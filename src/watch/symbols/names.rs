//! Gives each frame a readable function name, and an identity that survives a rebuild.
//!
//! Both come from the binary alone, so they are the same on every host that runs it.

use super::dwarf::SourceFrame;
use super::own_code::OwnCode;
use crate::record::Frame;

/// Longer names are cut, because generic arguments can make a name several kilobytes long.
const MAX_NAME_BYTES: usize = 240;

/// Fills in `frame` from its debug information. `symbol` is the mangled name of the function that
/// the code was compiled into, which for an inlined frame is one of its callers.
pub fn describe(
    source: &SourceFrame,
    symbol: Option<&str>,
    own_code: &OwnCode,
    in_executable: bool,
    frame: Frame,
) -> Frame {
    let symbol = symbol.map(demangle);
    let name = source.declaration.short_name();
    let linkage_name = source.declaration.linkage_name.as_deref();
    let path = symbol.clone().filter(|_| !frame.inlined).or(linkage_name.map(demangle));
    let own = own_code.includes(source.file.as_deref(), path.as_deref(), in_executable);
    let function = match (&path, name) {
        (Some(path), _) => Some(readable(path, &source.declaration.enclosing_closures, name)),
        (None, Some(name)) if own => Some(path_from_file_name(source, name)),
        (None, name) => name.map(str::to_owned),
    };
    let file = source.file.as_deref().map(|file| own_code.shorten(file));
    // The line counts from the function's start, so that an edit above the function keeps the id.
    let line =
        source.line.zip(source.first_line).map(|(line, first)| i64::from(line) - i64::from(first));
    // A named function that has no path is known by its file and name, wherever it was inlined.
    let qualifier = match name {
        Some(name) if !name.starts_with('{') && path.is_none() => None,
        _ => Some((path.or(symbol), source.same_name_rank)),
    };
    Frame {
        // Site ids come from this text, so any change to it changes the ids that users have saved.
        identity: checksum(&format!("{file:?} {name:?} {qualifier:?} {line:?}")),
        function: function.map(|name| name[..name.floor_char_boundary(MAX_NAME_BYTES)].into()),
        file: file.map(Into::into),
        line: source.line,
        own,
        is_async: name.is_some_and(|name| name.starts_with("{async_")),
        ..frame
    }
}

/// Hashes `text` to a value that is the same on every host and in every release.
pub fn checksum(text: &str) -> u32 {
    crc32fast::hash(text.as_bytes())
}

/// Returns the path in a mangled name, without its hash and its generic arguments.
pub fn demangle(mangled: &str) -> String {
    without_arguments(&format!("{:#}", rustc_demangle::demangle(mangled)))
}

/// Drops each `::<…>`, so that every instance of a generic function has the same name.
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

/// Whether a mangled path calls the item with this debug name a closure. It does so for async
/// functions and async blocks too.
pub fn is_mangled_as_closure(name: &str) -> bool {
    name.starts_with("{closure") || name.starts_with("{async_")
}

/// Rewrites each "closure" in a demangled path as what the debug information says that it is.
/// `enclosing` has the debug names of the closures around the function, outermost first.
///
/// The two are matched from the right, because the left of a path may hold types that mention
/// other closures, and because line tables give only the function's own name.
fn readable(path: &str, enclosing: &[String], name: Option<&str>) -> String {
    let path = path.replace("{{closure}}", "{closure}");
    let own_name = name.filter(|name| is_mangled_as_closure(name));
    let (mut head, mut tail) = (path.as_str(), String::new());
    for name in enclosing.iter().map(String::as_str).chain(own_name).rev() {
        let Some((before, closure)) = head.rsplit_once("::{closure") else { break };
        tail.insert_str(0, closure.split_once('}').map_or("", |(_, after)| after));
        // The body of an async function goes by the function's name.
        if !name.starts_with("{async_fn") {
            tail.insert_str(0, &format!("::{}", without_index(name)));
        }
        head = before;
    }
    // The compiler makes two nested items of one async closure.
    format!("{head}{tail}").replace("{closure}::{async closure}", "{async closure}")
}

/// Turns a debug name such as `{async_block#0}` into `{async block}`.
fn without_index(name: &str) -> String {
    format!("{}}}", name.split(['#', '}']).next().unwrap_or(name).replace('_', " "))
}

/// Infers a function's path from the name of its file. Line tables give an inlined function no path.
fn path_from_file_name(source: &SourceFrame, name: &str) -> String {
    let mut path = Vec::new();
    if let (Some(file), Some((crate_name, root))) = (&source.file, &source.compiled_in)
        && let Some(Ok(within)) = root.parent().map(|directory| file.strip_prefix(directory))
    {
        path.push(crate_name.clone());
        if file != root {
            path.extend(
                within.with_extension("").iter().map(|part| part.to_string_lossy().into_owned()),
            );
        }
        path.retain(|part| !["", "mod", "lib"].contains(&part.as_str()));
    }
    path.push(if name.starts_with('{') { without_index(name) } else { name.to_owned() });
    path.join("::")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `names` holds the debug names of the enclosing closures, and then the function's own.
    fn read(path: &str, names: &str) -> String {
        let mut names: Vec<_> = names.split_whitespace().map(String::from).collect();
        let own = names.pop();
        readable(path, &names, own.as_deref())
    }

    #[test]
    fn each_closure_in_a_path_is_named_for_what_it_is() {
        for (path, names, expected) in [
            ("pay::{{closure}}", "{async_fn#0}", "pay"),
            ("pay::{{closure}}::{{closure}}", "{async_fn#0} {closure#1}", "pay::{closure}"),
            ("pay::{closure#0}::{closure#1}", "{async_fn#0} {async_block#1}", "pay::{async block}"),
            ("pay::{{closure}}::fee", "{async_fn#0} fee", "pay::fee"),
            ("f::{{closure}}::{{closure}}", "{closure#0} {async_closure#0}", "f::{async closure}"),
            ("<F<a::{closure#0}>>::m::{closure#0}", "{async_fn#0}", "<F<a::{closure#0}>>::m"),
        ] {
            assert_eq!(read(path, names), expected);
        }
    }

    #[test]
    fn a_closure_with_no_debug_name_stays_a_closure() {
        assert_eq!(read("pay::{{closure}}", ""), "pay::{closure}");
        assert_eq!(
            read("pay::{{closure}}::{{closure}}", "{async_block#0}"),
            "pay::{closure}::{async block}"
        );
    }

    /// The ids are those that release 0.1.0 gives the stall in `docs/getting-started.md`.
    #[test]
    fn a_sites_id_is_as_released_with_and_without_a_linkage_name() {
        let own_code = OwnCode::new(&[], Some("/shop".into()), std::iter::empty());
        let identity = |linkage_name: Option<&str>| {
            let mut source = SourceFrame {
                file: Some("/shop/src/main.rs".into()),
                line: Some(13),
                first_line: Some(13),
                ..Default::default()
            };
            source.declaration.name = Some("look_up_price".into());
            source.declaration.linkage_name = linkage_name.map(String::from);
            let inlined = Frame { inlined: true, ..Frame::default() };
            describe(&source, Some("caller"), &own_code, true, inlined).identity
        };
        assert_eq!(identity(None), 0xfd9c_aa05);
        assert_eq!(identity(Some("_ZN4shop13look_up_price17h0123456789abcdefE")), 0xe866_abc5);
    }

    #[test]
    fn generic_arguments_are_dropped() {
        assert_eq!(
            without_arguments("a::sort::<Vec<u8>, fn() -> u8>::{closure#0}"),
            "a::sort::{closure#0}"
        );
    }

    #[test]
    fn a_path_is_inferred_from_the_file_where_the_binary_has_none() {
        let path = |file: &str, name| {
            let compiled_in = Some(("shop".to_owned(), "/shop/src/main.rs".into()));
            let source = SourceFrame { file: Some(file.into()), compiled_in, ..Default::default() };
            path_from_file_name(&source, name)
        };
        assert_eq!(path("/shop/src/cart/mod.rs", "reserve"), "shop::cart::reserve");
        assert_eq!(path("/shop/src/main.rs", "{async_fn#0}"), "shop::{async fn}");
        assert_eq!(path("/shop/other/src/lib.rs", "reserve"), "reserve");
    }
}

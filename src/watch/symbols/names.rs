//! Gives each frame a readable function name, and an identity that survives a rebuild.
//!
//! Both come from the binary alone, so they are the same on every host that runs it.

use super::closure_type::{ClosureType, without_index};
use super::crates::Crate;
use super::dwarf::SourceFrame;
use super::own_code::OwnCode;
use super::source_path::{parent, within};
use crate::record::{Frame, FrameKind, Gap};

/// Longer names are cut, because generic arguments can make a name several kilobytes long.
const MAX_NAME_BYTES: usize = 240;

/// What is known of the code at one address, beside the debug information of each frame there.
pub struct Context<'a> {
    /// The mangled name of the function that the code was compiled into.
    pub symbol: Option<&'a str>,
    pub own_code: &'a OwnCode,
    pub in_executable: bool,
}

/// Returns the frames at one address, innermost first as `sources` are. Each starts as `blank`.
pub fn describe(sources: &[SourceFrame], context: &Context<'_>, blank: &Frame) -> Vec<Frame> {
    let mut frames = Vec::<Frame>::new();
    for (index, source) in sources.iter().enumerate().rev() {
        let caller = sources.get(index + 1).zip(frames.last());
        frames.push(describe_one(source, caller, context, blank));
    }
    frames.reverse();
    frames
}

/// `caller` is the function into which this one was inlined, if it was.
fn describe_one(
    source: &SourceFrame,
    caller: Option<(&SourceFrame, &Frame)>,
    &Context { symbol, own_code, in_executable }: &Context<'_>,
    blank: &Frame,
) -> Frame {
    let declaration = &source.declaration;
    let (name, enclosing) = (declaration.short_name(), &declaration.enclosing_closures);
    let mangled = symbol.filter(|_| caller.is_none()).or(declaration.linkage_name.as_deref());
    let path = mangled.map(demangle);
    let own = own_code.includes(source.file.as_deref(), path.as_deref(), in_executable);
    let file = source.file.as_deref().map(|file| own_code.shorten(file));
    let is_in_doubt =
        || own_code.is_in_doubt(source.file.as_deref(), path.as_deref(), in_executable);
    let gap = match source.lacks_split_part {
        true => Gap::SplitPart,
        false if !own && is_in_doubt() => Gap::Owner,
        false => blank.gap,
    };
    let caller_name = caller.and_then(|(source, _)| source.declaration.name.as_deref());
    // Line tables give an inlined closure or async body no path, but the library that runs it is
    // generic over its type.
    let by_type = name.zip(caller_name).filter(|_| own && caller.is_some_and(|it| !it.1.own));
    let by_type = by_type.and_then(|(name, caller)| ClosureType::only_one_of(caller, name));
    let dropped = ClosureType::dropped_by(declaration.name.as_deref().or(path.as_deref()));

    // Each arm gives a name to read, and a text that tells the function from all others.
    let (function, key) = match (&dropped, &path, by_type, name) {
        (Some(future), ..) => {
            (Some(format!("dropping the task of `{}`", future.owner())), format!("drop {future}"))
        }
        (_, Some(path), ..) => {
            let rank = declaration.linkage_name.is_none().then_some(source.same_name_rank);
            (
                Some(readable(path, enclosing, name)),
                format!("{path} {enclosing:?} {name:?} {rank:?}"),
            )
        }
        (_, _, Some(closure), _) => (Some(closure.readable()), format!("{file:?} {closure}")),
        (_, _, _, Some(name)) => {
            // With no name of its own, a function is known by the line that it was inlined into.
            let place =
                caller.filter(|_| name.starts_with('{')).map(|it| (it.1.line_id, caller_name));
            let function = if own { path_from_file_name(source, name) } else { name.to_owned() };
            (Some(function), format!("{file:?} {name} {place:?}"))
        }
        _ => (None, format!("{file:?}")),
    };
    // The line counts from the function's start, so that an edit above the function keeps the id.
    let offset = source.line.zip(source.first_line).map(|(line, first)| line.wrapping_sub(first));
    let kind = match name {
        _ if dropped.is_some() => FrameKind::FutureDrop,
        Some(name) if name.starts_with("{async_") => FrameKind::Async,
        _ => FrameKind::Plain,
    };
    // A destructor's line in the standard library would say nothing of the task.
    let has_place = (own || dropped.is_none()) && !source.lacks_split_part;
    Frame {
        // Site ids come from these texts, so any change to them changes the ids that users have saved.
        function_id: checksum(&key),
        line_id: checksum(&format!("{key} {offset:?}")),
        function: function.map(|name| name[..name.floor_char_boundary(MAX_NAME_BYTES)].into()),
        file: file.filter(|_| has_place).map(Into::into),
        line: source.line.filter(|_| has_place),
        inlined: caller.is_some(),
        own,
        kind,
        gap,
        ..blank.clone()
    }
}

/// Hashes `text` to a value that is the same on every host and in every release.
fn checksum(text: &str) -> u32 {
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

/// Infers a function's path from the name of its file. Line tables give an inlined function no path.
fn path_from_file_name(source: &SourceFrame, name: &str) -> String {
    let mut path = Vec::new();
    if let Some(file) = &source.file
        && let Some(Crate { name: crate_name, root: Some(root), .. }) = &source.compiled_in
        && let Some(within) = within(file, parent(root))
    {
        path.push(crate_name.as_str());
        if file != root {
            path.extend(within.trim_end_matches(".rs").split('/'));
        }
        path.retain(|part| !["", "mod", "lib"].contains(part));
    }
    let name = if name.starts_with('{') { without_index(name) } else { name.to_owned() };
    path.push(&name);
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

    /// The frames at a line of an async block that is inlined into tokio, with line tables only.
    fn spawned_block(owner: &str, first_line: u32) -> Vec<Frame> {
        let source = |name: String, file: &str, line| {
            let (file, first_line) = (Some(file.into()), Some(line));
            let mut source =
                SourceFrame { file, line: Some(line + 1), first_line, ..Default::default() };
            source.declaration.name = Some(name);
            source
        };
        let sources = [
            source("{async_block#0}".into(), "/shop/app/main.rs", first_line),
            source(format!("poll<shop::{owner}::{{async_block_env#0}}, u8>"), "/tokio/core.rs", 1),
        ];
        let own_code = &OwnCode::in_workspace(&[], "/shop");
        let context = Context { symbol: Some("poll"), own_code, in_executable: true };
        describe(&sources, &context, &Frame::default())
    }

    #[test]
    fn an_inlined_block_is_known_by_its_function_wherever_that_moves() {
        let [first, moved, second] = [("pay", 10), ("pay", 30), ("refund", 10)]
            .map(|(owner, line)| spawned_block(owner, line).remove(0));
        assert_eq!(first.function.as_deref(), Some("shop::pay::{async block}"));
        assert_eq!((first.function_id, first.line_id), (moved.function_id, moved.line_id));
        assert!(first.function_id != second.function_id && first.line_id != second.line_id);
    }

    /// Users save ids in dashboards and reports, so a change to this one goes in the changelog.
    #[test]
    fn an_id_does_not_change_by_accident() {
        assert_eq!(spawned_block("pay", 10)[0].line_id, 0x0682_eb5e);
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
            let compiled_in = Some(Crate {
                name: "shop".into(),
                directory: "/shop".into(),
                root: Some("/shop/src/main.rs".into()),
            });
            let source = SourceFrame { file: Some(file.into()), compiled_in, ..Default::default() };
            path_from_file_name(&source, name)
        };
        assert_eq!(path("/shop/src/cart/mod.rs", "reserve"), "shop::cart::reserve");
        assert_eq!(path("/shop/src/main.rs", "{async_fn#0}"), "shop::{async fn}");
        assert_eq!(path("/shop/other/src/lib.rs", "reserve"), "reserve");
    }
}

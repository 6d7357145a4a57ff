//! Says what a line of the application called, and which row of the table of known calls that is.

mod name;
mod row;
pub mod table;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use name::{C, Name};
pub use row::Row;
use table::{ALIASES, FACADES, GLUE, ROWS};

use crate::record::{Cause, Frame};

/// Of a deep stack, only this many frames at each end are looked up.
const MAX_FROM_EACH_END: usize = 48;

static KNOWN: LazyLock<Index> = LazyLock::new(|| Index::new(ROWS.iter().map(|row| row.patterns)));
static GLUE_INDEX: LazyLock<Index> = LazyLock::new(|| Index::new([GLUE].into_iter()));

/// Whether this is a frame of a known call, of which any code that it calls back is only a part.
/// A derived `Deserialize` is part of the parser's call, but the future in a `block_on` is not.
pub fn is_known(frame: &Frame) -> bool {
    let name = Name::of(frame).filter(|_| !frame.own);
    name.is_some_and(|name| first_row(&name, |_| true).is_some_and(|row| !row.runs_own_code))
}

/// The cause of a sample, which is `seen` unless its system call misleads. Here and below, `called`
/// are the frames under the application's line, innermost first.
pub fn cause_in(called: &[Arc<Frame>], seen: Cause) -> Cause {
    let mut rows = names(called).filter_map(|name| first_row(&name, |row| row.applies_to(seen)));
    let row = rows.find(|row| !row.is_direct);
    row.and_then(|row| if seen == Cause::Cpu { row.running_is } else { row.waiting_is })
        .unwrap_or(seen)
}

/// The row of the outermost known frame. What that calls in turn depends on where the sample fell.
pub fn row_in(called: &[Arc<Frame>], cause: Cause) -> Option<&'static Row> {
    let outermost = names(called).skip_while(is_glue).enumerate().find_map(|(depth, name)| {
        first_row(&name, |row| row.applies_to(cause)).filter(|row| depth == 0 || !row.is_direct)
    })?;
    let is_guards =
        |row: &Row| outermost.is_direct && row.is_in_destructor && row.applies_to(cause);
    names(called).find_map(|name| first_row(&name, is_guards)).or(Some(outermost))
}

/// The function that the line called, as a user would write it. None if it called only glue.
pub fn call_in(called: &[Arc<Frame>]) -> Option<String> {
    let mut names = names(called).skip_while(is_glue);
    let call = names.next()?;
    let crate_of = |name: &Name| {
        let module = name.modules().next().filter(|it| !it.is_standard() && it.crate_name != C);
        module.map(|it| it.crate_name.to_string())
    };
    let is_facade = |name: &String| FACADES.contains(&name.as_str());
    let implementer = crate_of(&call).filter(is_facade).and_then(|_| {
        let known = names.filter(|name| first_row(name, |_| true).is_some());
        known.filter_map(|name| crate_of(&name)).find(|name| !is_facade(name))
    });
    let path = call.public_path(implementer.as_deref());
    let alias = ALIASES.iter().find(|alias| alias.0 == path);
    Some(alias.map_or(path, |alias| alias.1.to_owned())).filter(|path| !path.is_empty())
}

/// The names of the libraries' frames, outermost first.
fn names(called: &[Arc<Frame>]) -> impl Iterator<Item = Name<'_>> {
    let (inner, rest) = called.split_at(called.len().min(MAX_FROM_EACH_END));
    let outer = &rest[rest.len().saturating_sub(MAX_FROM_EACH_END)..];
    inner.iter().chain(outer).rev().filter(|frame| !frame.own).filter_map(|frame| Name::of(frame))
}

fn first_row(name: &Name, accepts: impl Fn(&Row) -> bool) -> Option<&'static Row> {
    KNOWN.matches(name).filter(|&index| accepts(&ROWS[index])).min().map(|index| &ROWS[index])
}

fn is_glue(name: &Name) -> bool {
    let is_nameless = name.modules().next().is_none() || name.is_from_macro();
    (is_nameless || GLUE_INDEX.matches(name).next().is_some())
        && KNOWN.matches(name).next().is_none()
}

/// Lists of patterns, by crate.
struct Index(HashMap<&'static str, Vec<Pattern>>);

struct Pattern {
    /// The number of the list that it is in.
    list: usize,
    modules: Vec<&'static str>,
    /// If there are none, every function matches.
    functions: Vec<&'static str>,
}

impl Index {
    fn new(lists: impl Iterator<Item = &'static str>) -> Self {
        let mut by_crate = HashMap::<_, Vec<_>>::new();
        for (list, patterns) in lists.enumerate() {
            for text in patterns.split_whitespace() {
                let mut modules: Vec<_> = text.split("::").collect();
                let mut last = modules.pop().unwrap_or_default().split([':', ',']);
                modules.extend(last.next());
                let crate_name = modules.remove(0);
                let pattern = Pattern { list, modules, functions: last.collect() };
                by_crate.entry(crate_name).or_default().push(pattern);
            }
        }
        Self(by_crate)
    }

    /// The numbers of the lists that have a pattern for this function.
    fn matches(&self, name: &Name) -> impl Iterator<Item = usize> {
        let is_function = |listed: &&str| match listed.strip_suffix('*') {
            Some(start) => name.function.starts_with(start),
            None => name.function == *listed,
        };
        name.modules().flat_map(move |module| {
            let patterns = self.0.get(&*module.crate_name).into_iter().flatten();
            let matching = patterns.filter(move |Pattern { modules, functions, .. }| {
                (functions.is_empty() || functions.iter().any(is_function))
                    && module.parts().take(modules.len()).eq(modules.iter().copied())
            });
            matching.map(|pattern| pattern.list)
        })
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Frames from a list of them, outermost first. Each is a name, and perhaps ` @ ` and a file.
    /// Functions under `app::` are own code.
    pub fn frames(outermost_first: &[&str]) -> Vec<Arc<Frame>> {
        let frame = |text: &&str| {
            let mut parts = text.split(" @ ").map(|it| Some(Arc::from(it)).filter(|_| it != "?"));
            let (function, file) = (parts.next().flatten(), parts.next().flatten());
            Arc::new(Frame { function, file, own: text.starts_with("app::"), ..Frame::default() })
        };
        outermost_first.iter().rev().map(frame).collect()
    }

    /// The cause, the call and the advice of one sample.
    fn read(seen: Cause, outermost_first: &[&str]) -> (Cause, String, &'static str) {
        let called = frames(outermost_first);
        let cause = cause_in(&called, seen);
        let advice = row_in(&called, cause).map_or("", |row| row.advice);
        (cause, call_in(&called).unwrap_or_default(), advice)
    }

    #[test]
    fn a_call_is_known_in_every_kind_of_build() {
        for frame in [
            "regex::regex::string::Regex::new @ regex-1.11.0/src/regex/string.rs",
            "<regex::regex::string::Regex>::new",
            "new @ regex-1.11.0/src/regex/string.rs",
            "regex::builders::Builder::build_one_string",
        ] {
            assert!(read(Cause::Cpu, &[frame]).2.starts_with("compile the pattern"), "{frame}");
        }
        assert!(read(Cause::Cpu, &["regex::regex::string::Regex::find"]).2.starts_with("search"));
    }

    #[test]
    fn the_outermost_known_frame_decides() {
        let (cause, call, advice) =
            read(Cause::Cpu, &["rusqlite::Connection::execute", "sqlite3_step", "fstat64"]);
        assert_eq!((cause, &*call), (Cause::Cpu, "rusqlite::Connection::execute"));
        assert!(advice.starts_with("run the query"));
        let parked = ["reqwest::blocking::get", "std::thread::park", "syscall"];
        assert_eq!(read(Cause::Lock, &parked).0, Cause::Network);
        assert_eq!(
            read(Cause::Memory, &parked),
            (Cause::Memory, "reqwest::blocking::get".into(), "")
        );
    }

    #[test]
    fn glue_is_skipped_and_alone_is_no_call() {
        let glue = [
            "core::iter::traits::iterator::Iterator::collect",
            "<alloc::vec::Vec<T> as core::iter::traits::collect::FromIterator<T>>::from_iter",
            "call_once<fn(), ()> @ library/core/src/ops/function.rs",
            "app::a::{closure}",
            "shop::a::{closure} @ acme-1.0.0/src/macros.rs",
            "core::hint::black_box",
        ];
        assert_eq!(read(Cause::Cpu, &glue), (Cause::Cpu, String::new(), ""));
        assert_eq!(read(Cause::Cpu, &[&glue[..], &["bcrypt::hash"]].concat()).1, "bcrypt::hash");
    }

    #[test]
    fn a_facade_takes_the_name_of_the_crate_behind_it() {
        let lock =
            ["lock_api::mutex::Mutex<R,T>::lock", "parking_lot::raw_mutex::RawMutex::lock_slow"];
        assert_eq!(read(Cause::Lock, &lock).1, "parking_lot::Mutex::lock");
    }

    #[test]
    fn an_unknown_library_is_the_call_and_only_advice_that_its_user_can_follow_shows_through() {
        let under = |inner| read(Cause::Cpu, &["acme::load", inner]);
        assert_eq!(under("std::fs::metadata"), (Cause::File, "acme::load".into(), table::FILE));
        assert_eq!(under("core::slice::sort::stable::drift::sort").2, "");
    }

    #[test]
    fn a_destructor_frees_unless_it_does_something_else() {
        let under = |inner| read(Cause::Cpu, &["core::ptr::drop_in_place<app::A>", inner]);
        assert!(under("<toml::Value as core::ops::drop::Drop>::drop").2.starts_with("freeing"));
        assert_eq!(under("closedir"), (Cause::File, "drop".into(), table::FILE));
    }

    #[test]
    fn dropping_a_guard_frees_nothing() {
        let unlock = "<std::sys::sync::mutex::futex::Mutex>::unlock";
        assert!(read(Cause::Cpu, &["core::mem::drop", unlock]).2.starts_with("each release"));
        assert!(read(Cause::Cpu, &["bcrypt::hash", unlock]).2.starts_with("hash"));
        assert_eq!(read(Cause::Cpu, &["acme::load", unlock]).2, "");
    }

    #[test]
    fn an_awaited_write_is_the_call_of_what_is_written_to() {
        let flush = "<tokio::io::util::flush::Flush<A> as core::future::future::Future>::poll";
        let by_reference = "<&mut T as tokio::io::async_write::AsyncWrite>::poll_write";
        let under = |inner| read(Cause::Cpu, &[flush, by_reference, inner]);
        let (_, call, advice) = under(
            "<tokio::net::tcp::stream::TcpStream as tokio::io::async_write::AsyncWrite>::poll_write",
        );
        assert_eq!(call, "tokio::net::TcpStream::poll_write");
        assert!(advice.starts_with("this socket is always ready"), "{advice}");
        assert_eq!(under("acme::Encoder::encode").1, "acme::Encoder::encode");
    }

    #[test]
    fn a_write_to_a_socket_is_no_file_io_though_the_linker_gave_it_a_files_name() {
        let merged = "<&std::fs::File as std::io::Write>::write_vectored";
        let socket = "<&mio::net::tcp::stream::TcpStream as std::io::Write>::write_vectored";
        assert_eq!(read(Cause::Cpu, &["acme::send", socket, merged]).0, Cause::Cpu);
        assert_eq!(read(Cause::Cpu, &["acme::send", merged]).0, Cause::File);
    }

    #[test]
    fn making_or_copying_something_has_advice_of_its_own() {
        for (frame, start) in [
            ("tokio::sync::broadcast::channel", "a broadcast channel"),
            ("tokio::sync::broadcast::Receiver<T>::recv", "yield"),
            ("bytes::bytes::Bytes::copy_from_slice", "slice or split"),
            ("ignore::gitignore::Gitignore::new", "compile the pattern"),
        ] {
            assert!(read(Cause::Cpu, &[frame]).2.starts_with(start), "{frame}");
        }
    }

    #[test]
    fn reading_a_whole_file_is_file_io_and_a_bare_read_may_be_computing() {
        let cause = |frames: &[&str]| read(Cause::Cpu, frames).0;
        assert_eq!(cause(&["std::fs::read", "std::fs::read::inner", "read"]), Cause::File);
        assert_eq!(cause(&["<std::fs::File as std::io::Read>::read", "read"]), Cause::Cpu);
    }

    #[test]
    fn a_socket_that_does_not_wait_is_not_called_blocking() {
        let call = ["<&std::net::tcp::TcpStream as std::io::Write>::write", "send"];
        assert_eq!((read(Cause::Cpu, &call).2, read(Cause::Network, &call).2), ("", table::SOCKET));
    }

    #[test]
    fn only_a_call_that_owns_its_callbacks_is_known() {
        let known = |name| is_known(&frames(&[name])[0]);
        assert!(known("serde_json::de::from_str") && known("alloc::slice::<impl [T]>::sort_by"));
        for other in [
            "tokio::runtime::runtime::Runtime::block_on",
            "core::ptr::drop_in_place<app::A>",
            "<tracing::instrument::Instrumented<T> as core::future::future::Future>::poll",
            "app::hash @ crates/bcrypt/src/lib.rs",
        ] {
            assert!(!known(other), "{other}");
        }
    }

    #[test]
    fn every_pattern_is_well_formed_and_every_advice_is_one_line() {
        let is_word = |word: &str| {
            !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        for (crate_name, patterns) in KNOWN.0.iter().chain(&GLUE_INDEX.0) {
            for Pattern { modules, functions, .. } in patterns {
                let functions = functions.iter().map(|it| it.strip_suffix('*').unwrap_or(it));
                assert!(functions.chain([*crate_name]).all(is_word), "{crate_name}");
                let is_module = |it: &&str| is_word(it) && !it.starts_with(char::is_uppercase);
                assert!(modules.iter().all(is_module), "{crate_name} {modules:?}");
            }
        }
        assert!(ROWS.iter().all(|row| !row.advice.contains('\n')));
    }
}

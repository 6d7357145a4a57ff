//! Reads where a frame's function comes from, in whichever form the build has left its name.

use std::borrow::Cow;

use crate::record::Frame;

/// The crate under which the table lists C functions.
pub const C: &str = "c";
const STANDARD_CRATES: [&str; 3] = ["std", "core", "alloc"];
/// Modules that users write out. Most others are private, and their items are re-exported.
const PUBLIC_MODULES: [&str; 5] = ["blocking", "broadcast", "mpsc", "oneshot", "watch"];

/// A crate, and a place in it.
#[derive(Clone, Debug)]
pub struct Module<'a> {
    pub crate_name: Cow<'a, str>,
    /// Its parts are divided by `::` or by `/`.
    within: &'a str,
}

impl<'a> Module<'a> {
    /// Reads the path at the start of `text`. A generic parameter or a primitive type has none.
    pub fn of_path(text: &'a str) -> Option<Self> {
        let text = text.trim_start_matches(['&', '*']);
        let text =
            ["mut ", "const ", "dyn "].iter().fold(text, |it, word| it.trim_start_matches(word));
        let end = text.find(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
        let (crate_name, within) = text[..end.unwrap_or(text.len())].split_once("::")?;
        Some(Self { crate_name: crate_name.into(), within })
    }

    /// Reads a file's name, such as `regex-1.11.0/src/builders.rs` or `library/std/src/fs.rs`.
    fn of_file(file: &'a str) -> Option<Self> {
        let (directory, within) = file.strip_suffix(".rs")?.rsplit_once("/src/")?;
        let directory = directory.rsplit('/').next()?;
        let without_version = directory.split_once('.').and_then(|it| it.0.rsplit_once('-'));
        let package = without_version.map_or(directory, |it| it.0);
        let crate_name =
            if package.contains('-') { package.replace('-', "_").into() } else { package.into() };
        Some(Self { crate_name, within })
    }

    pub fn parts(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.within.split([':', '/']).filter(|part| !["", "mod", "lib"].contains(part))
    }

    pub fn is_standard(&self) -> bool {
        STANDARD_CRATES.contains(&&*self.crate_name)
    }
}

/// A function, less its generic arguments and the closures in it.
#[derive(Debug)]
pub struct Name<'a> {
    /// Where its symbol says that it is. Line tables do not say so of an inlined function.
    by_symbol: Option<Module<'a>>,
    by_file: Option<Module<'a>>,
    is_closure: bool,
    /// The last part of its path.
    pub function: &'a str,
}

impl<'a> Name<'a> {
    pub fn of(frame: &'a Frame) -> Option<Self> {
        let (text, file) = (frame.function.as_deref()?, frame.file.as_deref());
        let by_file = file.and_then(Module::of_file);
        if !text.contains("::") && !file.is_some_and(|file| file.ends_with(".rs")) {
            let by_symbol = Some(Module { crate_name: C.into(), within: "" });
            return Some(Self {
                by_symbol,
                by_file,
                is_closure: false,
                function: public_c_name(text),
            });
        }
        let starts = outside_brackets(text, "::", 0).map(|at| at + 2);
        let parts = std::iter::once(0).chain(starts).map(|start| &text[start..]);
        let last = parts.filter(|part| !part.starts_with(['{', '<'])).last().unwrap_or_default();
        let function = last.split([':', '<']).next().unwrap_or_default();
        Some(Self {
            by_symbol: module_in(text),
            by_file,
            is_closure: text.ends_with('}'),
            function,
        })
    }

    /// Whether it is a closure that one crate's macro put in another crate's function.
    pub fn is_from_macro(&self) -> bool {
        let modules = self.by_symbol.as_ref().zip(self.by_file.as_ref());
        self.is_closure && modules.is_some_and(|(a, b)| a.crate_name != b.crate_name)
    }

    /// The places that the function is known by, the more exact first.
    pub fn modules(&self) -> impl Iterator<Item = &Module<'a>> {
        self.by_symbol.iter().chain(&self.by_file)
    }

    /// The path as a user would write it, such as `std::sync::Mutex::lock`. `crate_name` replaces
    /// that of a crate which users meet only through another.
    pub fn public_path(&self, crate_name: Option<&str>) -> String {
        let Some(module) = self.modules().next().filter(|it| it.crate_name != C) else {
            return self.function.to_owned();
        };
        let is_type = |part: &str| part.starts_with(char::is_uppercase);
        // With no type to go by, only the modules tell one `new` from another.
        let keeps_all = self.by_symbol.is_none() || module.parts().next() == Some("sys");
        let keeps_first = module.is_standard() || module.crate_name == "tokio";
        let mut path = vec![if module.is_standard() {
            "std"
        } else {
            crate_name.unwrap_or(&module.crate_name)
        }];
        for (index, part) in module.parts().enumerate() {
            let is_public = (index == 0 && keeps_first) || PUBLIC_MODULES.contains(&part);
            if keeps_all || is_public || is_type(part) {
                path.push(part);
            }
        }
        // The standard library puts the body of a generic function in a nested one.
        let outer = module.parts().take_while(|&part| part != "inner").last();
        let is_nested = self.function == "inner" && self.by_symbol.is_some();
        let function = outer.filter(|_| is_nested).unwrap_or(self.function);
        if !function.is_empty() && (path.len() == 1 || path.last() != Some(&function)) {
            path.push(function);
        }
        path.join("::")
    }
}

/// The module of a demangled path. For `<Type as Trait>::method` that is the type's, or the trait's
/// if the type says less.
fn module_in(path: &str) -> Option<Module<'_>> {
    let Some(inside) = path.strip_prefix('<') else { return Module::of_path(path) };
    let of_trait = outside_brackets(path, " as ", 1).next();
    let of_trait = of_trait.and_then(|at| Module::of_path(&path[at + 4..]));
    match (Module::of_path(inside), of_trait) {
        (Some(of_type), Some(of_trait)) if of_type.is_standard() && !of_trait.is_standard() => {
            Some(of_trait)
        }
        (of_type, of_trait) => of_type.or(of_trait),
    }
}

/// The places where `word` stands inside just `depth` pairs of angle brackets.
fn outside_brackets(text: &str, word: &str, depth: i32) -> impl Iterator<Item = usize> {
    let (bytes, mut open) = (text.as_bytes(), 0);
    (0..bytes.len()).filter(move |&at| {
        let is_arrow = at > 0 && bytes[at - 1] == b'-';
        open += i32::from(bytes[at] == b'<') - i32::from(bytes[at] == b'>' && !is_arrow);
        open == depth && bytes[at..].starts_with(word.as_bytes())
    })
}

/// Turns one of glibc's own names, such as `__GI___libc_open64`, into the one in the manual.
fn public_c_name(name: &str) -> &str {
    let name = name.split(['@', '.']).next().unwrap_or(name).trim_start_matches('_');
    let name = ["GI_", "libc_"]
        .iter()
        .fold(name, |name, prefix| name.trim_start_matches(prefix).trim_start_matches('_'));
    // These have a version for each kind of CPU, such as `__memmove_avx_unaligned_erms`.
    let routine =
        name.split('_').next().filter(|it| ["memcpy", "memmove", "memset", "memcmp"].contains(it));
    routine.unwrap_or(name).trim_end_matches("_nocancel").trim_end_matches("64")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn public(function: &str, file: Option<&str>) -> String {
        let frame = Frame {
            function: Some(function.into()),
            file: file.map(Into::into),
            ..Frame::default()
        };
        Name::of(&frame).unwrap().public_path(None)
    }

    #[test]
    fn a_symbol_reads_as_a_user_would_write_it_in_either_mangling() {
        for (symbol, expected) in [
            ("std::sync::poison::mutex::Mutex<T>::lock", "std::sync::Mutex::lock"),
            ("<std::sync::poison::mutex::Mutex<fn() -> a::B>>::lock", "std::sync::Mutex::lock"),
            ("std::sync::mpsc::Receiver<T>::recv", "std::sync::mpsc::Receiver::recv"),
            ("std::thread::functions::sleep", "std::thread::sleep"),
            ("std::fs::read::inner", "std::fs::read"),
            ("<&std::fs::File as std::io::Read>::read", "std::fs::File::read"),
            ("alloc::slice::<impl [T]>::sort_by::{closure}", "std::slice::sort_by"),
            ("core::ptr::drop_in_place<alloc::vec::Vec<a::B>>", "std::ptr::drop_in_place"),
            ("<D as digest::digest::Digest>::update", "digest::Digest::update"),
            ("<alloc::vec::Vec<<a::B as c::D>::E> as rkyv::Archive>::f", "rkyv::Archive::f"),
            ("regex::regex::string::Regex::new", "regex::Regex::new"),
            ("pbkdf2::pbkdf2", "pbkdf2::pbkdf2"),
            ("reqwest::blocking::client::Client::new", "reqwest::blocking::Client::new"),
            ("<flate2::gz::write::GzEncoder<a::CutShor", "flate2::GzEncoder"),
        ] {
            assert_eq!(public(symbol, None), expected);
        }
    }

    #[test]
    fn a_short_name_takes_its_path_from_its_file() {
        for (name, file, expected) in [
            ("metadata<&str>", "library/std/src/fs.rs", "std::fs::metadata"),
            ("hash", "bcrypt-0.17.0/src/lib.rs", "bcrypt::hash"),
            ("recv", "vendor/crossbeam-channel/src/channel.rs", "crossbeam_channel::channel::recv"),
            ("{closure#0}", "md-5-0.11.0-rc.1/src/compress/mod.rs", "md_5::compress"),
        ] {
            assert_eq!(public(name, Some(file)), expected);
        }
    }

    #[test]
    fn a_c_function_has_the_name_in_its_manual() {
        for (name, expected) in [
            ("__GI___libc_open64", "open"),
            ("__open64_nocancel", "open"),
            ("getaddrinfo@@GLIBC_2.2.5", "getaddrinfo"),
            ("__memmove_avx_unaligned_erms", "memmove"),
            ("sqlite3_step.part.0", "sqlite3_step"),
        ] {
            assert_eq!(public(name, Some("../sysdeps/unix/a.c")), expected);
        }
    }
}

//! Finds the types of closures and async bodies among a function's generic arguments.
//!
//! Such a type is named after the function that holds it, as in `shop::pay::{async_fn_env#0}`. That
//! is often the only place where a binary has the name.

use std::fmt;

/// The path of a closure's or an async body's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClosureType<'a>(&'a str);

impl<'a> ClosureType<'a> {
    /// The type of the function with the debug name `name`, if `caller` has only one that fits.
    pub fn only_one_of(caller: &'a str, name: &str) -> Option<Self> {
        let last_part = name.contains('#').then(|| name.replace('#', "_env#"))?;
        let mut found = Self::all_in(caller).filter(|it| it.0.ends_with(&last_part));
        found.next().filter(|first| found.all(|other| other == *first))
    }

    /// The future whose destructor this is, or that of a task which holds it. `function` is a debug
    /// name or a demangled one, and the latter cannot tell a future from a closure.
    pub fn dropped_by(function: Option<&'a str>) -> Option<Self> {
        let function = function?.trim_start_matches("core::ptr::");
        let dropped = function.strip_prefix("drop_in_place<")?;
        let is_future = |it: &Self| {
            it.0.rsplit("::")
                .next()
                .is_some_and(|last| last.starts_with("{async_") || last == "{{closure}}")
        };
        Self::all_in(dropped).find(is_future)
    }

    fn all_in(name: &'a str) -> impl Iterator<Item = Self> {
        let paths = name.split(['<', '>', ',', ' ', '(', ')', '&', '[', ']', ';']);
        paths.filter(|path| path.contains("::{") && path.ends_with('}')).map(Self)
    }

    /// The number of an `impl` block is left out, since a new block above would change it.
    fn parts(self) -> impl Iterator<Item = &'a str> {
        self.0.split("::").filter(|part| !part.is_empty() && !part.starts_with("{impl#"))
    }

    /// The path of the named function that holds it.
    pub fn owner(self) -> String {
        Vec::from_iter(self.parts().filter(|part| !part.starts_with('{'))).join("::")
    }

    /// Its path as a frame shows it. The body of an async function goes by the function's name.
    pub fn readable(self) -> String {
        let parts = self.parts().filter(|part| !part.starts_with("{async_fn"));
        let readable = |part: &str| match part.starts_with('{') {
            true => without_index(&part.replace("_env#", "#")),
            false => part.to_owned(),
        };
        Vec::from_iter(parts.map(readable)).join("::")
    }
}

impl fmt::Display for ClosureType<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.parts()).join("::"))
    }
}

/// Turns a debug name such as `{async_block#0}` into `{async block}`.
pub fn without_index(name: &str) -> String {
    format!("{}}}", name.split(['#', '}']).next().unwrap_or(name).replace('_', " "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_named_only_if_one_type_fits() {
        let name =
            |caller| ClosureType::only_one_of(caller, "{async_fn#0}").map(|it| it.readable());
        let timeout =
            "poll<Timeout<shop::{impl#2}::pay::{async_fn_env#0}>, shop::f::{closure_env#0}>";
        assert_eq!(name(timeout).as_deref(), Some("shop::pay"));
        assert_eq!(name("poll<shop::a::{async_fn_env#0}, shop::b::{async_fn_env#0}>"), None);
    }

    #[test]
    fn a_destructor_names_its_future_and_no_other_type() {
        let owner = |function| ClosureType::dropped_by(Some(function)).map(ClosureType::owner);
        for function in [
            "drop_in_place<shop::run::{async_fn#0}::{async_block_env#1}>",
            "drop_in_place<tokio::Stage<shop::run::{async_fn_env#0}>>",
            "core::ptr::drop_in_place<shop::run::{{closure}}::{{closure}}>",
        ] {
            assert_eq!(owner(function).as_deref(), Some("shop::run"), "{function}");
        }
        assert_eq!(owner("drop_in_place<shop::run::{closure_env#0}>"), None);
        assert_eq!(owner("poll<shop::run::{async_fn_env#0}>"), None);
    }
}

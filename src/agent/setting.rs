//! One setting: from its environment variable if that is set, else from its builder method.

use std::fmt::Debug;

use super::parse::tidy;
use super::{Error, variables};

/// A setting's value, and how to name its origin in an error.
#[derive(Clone, Debug)]
pub struct Setting<T> {
    pub value: T,
    pub origin: String,
}

/// A setting's variable, unless it is unset or empty.
pub fn variable(method: &str) -> Option<String> {
    let raw = std::env::var_os(variables::of(method))?;
    Some(tidy(&raw.to_string_lossy()).to_owned()).filter(|text| !text.is_empty())
}

/// Parses the setting's variable, and falls back on `given`.
pub fn read<T: Debug>(
    method: &str,
    given: Option<T>,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<Setting<T>>, Error> {
    let Some(text) = variable(method) else {
        return Ok(given.map(|value| Setting { origin: format!("{method}({value:?})"), value }));
    };
    let origin = format!("{}={text:?}", variables::of(method));
    let value = parse(&text).map_err(|why| Error::invalid(&origin, why))?;
    Ok(Some(Setting { value, origin }))
}

/// Like [`read`], and also applies `check` to the value. Only the value is returned.
pub fn checked<T: Debug>(
    method: &str,
    given: Option<T>,
    parse: impl FnOnce(&str) -> Result<T, String>,
    check: impl FnOnce(&T) -> Result<(), String>,
) -> Result<Option<T>, Error> {
    let Some(Setting { value, origin }) = read(method, given, parse)? else { return Ok(None) };
    check(&value).map_err(|why| Error::invalid(origin, why))?;
    Ok(Some(value))
}

/// The check that accepts every value.
pub fn any<T>(_: &T) -> Result<(), String> {
    Ok(())
}

//! One setting: from its environment variable if that is set, else from its builder method.

use std::fmt::Debug;
use std::time::Duration;

use super::Error;

/// A setting's value, and how to name its origin in an error.
#[derive(Clone, Debug)]
pub struct Setting<T> {
    pub value: T,
    pub origin: String,
}

/// Reads `LOOPWATCH_<METHOD>`, and falls back on `given`. An empty variable counts as unset.
pub fn read<T: Debug>(
    method: &str,
    given: Option<T>,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<Setting<T>>, Error> {
    let variable = format!("LOOPWATCH_{}", method.to_uppercase());
    let raw = std::env::var_os(&variable).unwrap_or_default();
    let raw = raw.to_string_lossy();
    match tidy(&raw) {
        "" => Ok(given.map(|value| Setting { origin: format!("{method}({value:?})"), value })),
        text => {
            let origin = format!("{variable}={text:?}");
            let value = parse(text).map_err(|why| Error::invalid(&origin, why))?;
            Ok(Some(Setting { value, origin }))
        }
    }
}

/// As [`read`], for a setting that has a rule to meet and needs no more said of its origin.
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

/// Docker's `--env-file` and Windows editors leave quotes and carriage returns in values.
fn tidy(text: &str) -> &str {
    let text = text.trim();
    ['"', '\'']
        .iter()
        .find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote))
        .unwrap_or(text)
        .trim()
}

pub fn any<T>(_: &T) -> Result<(), String> {
    Ok(())
}

pub fn text(text: &str) -> Result<String, String> {
    Ok(text.to_owned())
}

pub fn duration(text: &str) -> Result<Duration, String> {
    if text.parse::<f64>().is_ok_and(|number| number != 0.0) {
        return Err(format!("a duration needs a unit, as in {text}ms or {text}s"));
    }
    humantime::parse_duration(&text.to_lowercase())
        .map_err(|error| format!("{error} (a duration is written like 10ms or 5s)"))
}

pub fn count(text: &str) -> Result<usize, String> {
    text.parse().map_err(|_| "expected a whole number".to_owned())
}

pub fn switch(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "on" | "true" | "yes" | "1" => Ok(true),
        "off" | "false" | "no" | "0" => Ok(false),
        _ => Err("expected on or off".to_owned()),
    }
}

pub fn list(text: &str) -> Result<Vec<String>, String> {
    Ok(text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        for typed in
            ["20ms", " 20 ms\r", "20MS", "\"20ms\"", "' 20ms '", "0.02s", "20msec", "20000us"]
        {
            assert_eq!(duration(tidy(typed)), Ok(Duration::from_millis(20)), "{typed:?}");
        }
        assert_eq!(duration("20").unwrap_err(), "a duration needs a unit, as in 20ms or 20s");
        assert!(duration("-5ms").is_err() && duration("soon").is_err());
    }
}

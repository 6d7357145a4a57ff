//! Parses settings as people type them. An error says what was expected.

use std::time::Duration;

/// Removes the quotes, carriage returns and byte-order marks that Docker's `--env-file` and Windows
/// editors leave around a value.
pub fn tidy(text: &str) -> &str {
    let text = text.trim_start_matches('\u{feff}').trim();
    let unquoted = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    unquoted('"').or_else(|| unquoted('\'')).unwrap_or(text).trim()
}

/// Whether it is one of the words that turn a setting off.
pub fn is_off(text: &str) -> bool {
    ["off", "false", "no", "0", "none", "never"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Makes a parser accept `off` too, so that a variable can undo what the program chose.
#[cfg(feature = "runtime")]
pub fn or_off<T>(
    parse: fn(&str) -> Result<T, String>,
) -> impl Fn(&str) -> Result<Option<T>, String> {
    move |text| if is_off(text) { Ok(None) } else { parse(text).map(Some) }
}

pub fn switch(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "on" | "true" | "yes" | "1" => Ok(true),
        _ if is_off(text) => Ok(false),
        _ => Err("expected on or off".to_owned()),
    }
}

/// A duration with its unit.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = tidy(text);
    if text.parse::<f64>().is_ok_and(|number| number.is_finite() && number > 0.0) {
        return Err(format!("a duration needs a unit, as in {text}ms or {text}s"));
    }
    // In upper case, humantime would read `M` as months.
    humantime::parse_duration(&text.to_lowercase())
        .map_err(|error| format!("{error} (a duration is written like 10ms or 5s)"))
}

/// A duration, or `off` for one that never passes.
pub fn limit(text: &str) -> Result<Duration, String> {
    if is_off(text) { Ok(Duration::MAX) } else { duration(text) }
}

/// Parses items that are separated by commas or line breaks.
pub fn list(text: &str) -> Result<Vec<String>, String> {
    let items = text.split([',', '\n']).map(|item| item.trim().trim_matches(['"', '\'']).trim());
    Ok(items.filter(|item| !item.is_empty()).map(String::from).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        for typed in [
            "20ms",
            " 20 ms\r",
            "20MS",
            "\"20ms\"",
            "' 20ms '",
            "0.02s",
            "20msec",
            "\u{feff}20000µs",
        ] {
            assert_eq!(duration(typed), Ok(Duration::from_millis(20)), "{typed:?}");
        }
        assert_eq!(duration("2M"), Ok(Duration::from_secs(120)));
        assert_eq!(duration("20").unwrap_err(), "a duration needs a unit, as in 20ms or 20s");
        assert_eq!(limit("Never"), Ok(Duration::MAX));
        for wrong in ["-5ms", "-5", "soon", "inf"] {
            assert!(duration(wrong).unwrap_err().contains("written like 10ms"), "{wrong}");
        }
    }

    #[test]
    fn a_list_may_have_quotes_spaces_and_lines() {
        for typed in ["shop,pay", " shop , pay, ", r#""shop", "pay""#, "shop\r\npay\r\n"] {
            assert_eq!(list(tidy(typed)).unwrap(), ["shop", "pay"], "{typed:?}");
        }
    }
}

//! The names of our environment variables, and the check for those that cannot take effect.

use std::sync::Once;

use super::{Error, parse, setting};
use crate::export;
use crate::warning::Plain;

const PREFIX: &str = "LOOPWATCH_";
const SETTINGS: [&str; 19] = [
    "abort_after",
    "debug_file",
    "hang_after",
    "listen",
    "log",
    "loops",
    "own_code",
    "perf",
    "pool_downstream_limit",
    "pool_follow_advice",
    "pool_idle_timeout",
    "pool_job_limit",
    "pool_queue_limit",
    "pool_threads",
    "pool_when_full",
    "systemd_watchdog",
    "threshold",
    "token",
    "watch",
];

/// Returns the feature that a setting needs, if this build lacks it.
fn missing_feature(method: &str) -> Option<&'static str> {
    let (feature, is_built) = match method {
        "listen" | "token" => ("endpoint", cfg!(feature = "endpoint")),
        _ if method == "loops" || method.starts_with("pool_") => {
            ("runtime", cfg!(feature = "runtime"))
        }
        _ => return None,
    };
    (!is_built).then_some(feature)
}

/// The variable that goes with a builder's method.
pub fn of(method: &str) -> String {
    debug_assert!(SETTINGS.contains(&method), "{method} is not listed");
    format!("{PREFIX}{}", method.to_uppercase())
}

/// Refuses a misspelt setting, which would leave its default in force. Other unknown names are only
/// logged, since Kubernetes sets `LOOPWATCH_PORT` and the like beside a service called loopwatch.
pub fn check() -> Result<(), Error> {
    static LOGGED: Once = Once::new();
    let known = SETTINGS.map(of);
    let mut unknown = Vec::new();
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy().into_owned();
        if value.is_empty() || known.contains(&name) {
            continue;
        }
        if let Some(meant) = meant_by(&name, &known) {
            let why = format!("there is no such setting: did you mean {meant}?");
            return Err(Error::invalid(name.escape_debug(), why));
        }
        unknown.extend(name.starts_with(PREFIX).then_some(name));
    }
    let mut warnings = Vec::from_iter(SETTINGS.into_iter().filter_map(missing_feature_warning));
    if !unknown.is_empty() {
        let (unknown, known) = (unknown.join(", "), known.join(", "));
        warnings.push(format!("ignoring {}: loopwatch's settings are {known}", Plain(&unknown)));
    }
    if !warnings.is_empty() {
        LOGGED.call_once(|| warnings.iter().for_each(|text| export::warn(text)));
    }
    Ok(())
}

/// A variable for a feature that is not built is a warning and not an error, because services with
/// different features often share one deployment manifest. The value is left out: it may be a token.
fn missing_feature_warning(method: &str) -> Option<String> {
    let feature = missing_feature(method)?;
    // A variable that turns its part off asks for what this build does anyway.
    setting::variable(method).filter(|text| !parse::is_off(text))?;
    let name = of(method);
    Some(format!("ignoring {name}: this program was built without loopwatch's `{feature}` feature"))
}

/// Returns the known name that is one typing mistake away, or two if it is a long name.
fn meant_by<'a>(name: &str, known: &'a [String]) -> Option<&'a String> {
    let name = name.to_uppercase();
    if !name.contains("LOOP") && !name.contains("WATCH") {
        return None;
    }
    let distance = known.iter().map(|known| (strsim::osa_distance(&name, known), known));
    let (distance, nearest) = distance.min()?;
    (distance <= if nearest.len() < PREFIX.len() + 8 { 1 } else { 2 }).then_some(nearest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_typo_is_told_from_another_name() {
        let known = SETTINGS.map(of);
        for (typed, meant) in [
            ("LOOPWATCH_TRESHOLD", Some("threshold")),
            ("LOOPWATCH_TRESHHOLD", Some("threshold")),
            ("LOOP_WATCH_LISTEN", Some("listen")),
            ("loopwatch_token", Some("token")),
            ("LOOPWATCH_LOGS", Some("log")),
            ("LOOPWATCH_LISTEN ", Some("listen")),
            ("\u{feff}LOOPWATCH_LOOPS", Some("loops")),
            ("LOOPWATCH_PORT", None),
            ("LOOPWATCH_SERVICE_HOST", None),
            ("LOOPWATCH_URL", None),
            ("PATH", None),
        ] {
            assert_eq!(meant_by(typed, &known).cloned(), meant.map(of), "{typed:?}");
        }
    }
}

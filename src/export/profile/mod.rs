//! Stalled time by stack, in the formats that profile viewers read.

pub mod folded;
pub mod json;
pub mod pprof;

use std::collections::HashMap;

use crate::watch::ProfileKey;

/// A stack and its seconds.
pub type Sample = (ProfileKey, f64);

/// Returns the time that each stack has gained since `before`, with the heaviest stack first.
pub fn since(
    before: impl IntoIterator<Item = Sample>,
    now: impl IntoIterator<Item = Sample>,
) -> Vec<Sample> {
    let mut profile = HashMap::<_, _>::from_iter(now);
    for (key, earlier) in before {
        profile.entry(key).and_modify(|seconds| *seconds -= earlier);
    }
    let mut samples: Vec<_> = profile.into_iter().filter(|sample| sample.1 > 0.0).collect();
    samples.sort_by(|a, b| b.1.total_cmp(&a.1));
    samples
}

/// Returns the name of the root frame that is put above a stack, so that time with no stack still
/// shows in a profile.
fn root_of(key: &ProfileKey) -> String {
    let name = key.handler.clone().filter(|name| !name.is_empty() && key.cause.blames_code());
    let name = name.unwrap_or_else(|| format!("({})", key.cause));
    if key.suspected { name + " (suspected)" } else { name }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Cause;

    #[test]
    fn a_root_marks_a_suspected_stall_and_names_no_innocent_handler() {
        let root = |cause, suspected| {
            let handler = Some("GET /".to_owned());
            root_of(&ProfileKey { site: None, handler, cause, suspected, frames: Vec::new() })
        };
        assert_eq!(root(Cause::Cpu, false), "GET /");
        assert_eq!(root(Cause::Cpu, true), "GET / (suspected)");
        assert_eq!(root(Cause::Starved, false), "(starved)");
    }
}

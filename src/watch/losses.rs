//! What the watch cannot give in this process, and the step that restores it.

use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use super::sampler::why_unreadable;
use super::symbols::Detail;
use crate::target::Sources;

/// One thing that stalls will lack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Loss {
    pub what: &'static str,
    /// Why, and what to do about it.
    pub remedy: String,
}

/// What the executable lacks, with any debug file that it has.
pub fn of_executable(detail: Detail) -> Option<Loss> {
    let remedy = match detail {
        Detail::Lines => return None,
        Detail::Symbols => {
            "the binary has no debug information: set the release profile's `debug` to \"limited\""
        }
        Detail::Nothing => {
            "the binary is stripped: name its debug file in LOOPWATCH_DEBUG_FILE, or resolve a saved report with `loopwatch symbolize`"
        }
    };
    Some(Loss { what: "lines", remedy: remedy.to_owned() })
}

/// What the sources were found to lack at the start. Refusing perf alone loses nothing, since the
/// CPU timer stands in for it.
pub fn of_sources(sources: &Sources) -> impl Iterator<Item = Loss> {
    let blocked = sources
        .why_no_blocked
        .get()
        .map(|&why| Loss { what: "blocked stacks", remedy: why_unreadable(why) });
    let no_timer = sources.why_no_timer.get().filter(|_| !sources.perf.load(Relaxed));
    let running = no_timer.map(|why| Loss {
        what: "running stacks",
        remedy: format!(
            "neither perf nor the CPU timer is available ({why}): allow perf_event_open, or timer_create on a recent kernel"
        ),
    });
    blocked.into_iter().chain(running)
}

/// The line for the log, if anything is lost.
pub fn line(losses: &[Loss]) -> Option<String> {
    let parts = losses.iter().map(|loss| format!("no {}, since {}", loss.what, loss.remedy));
    let parts = Vec::from_iter(parts).join("; and ");
    (!losses.is_empty()).then(|| format!("stalls are timed and counted, but will have {parts}"))
}

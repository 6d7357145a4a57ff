//! The JSON documents that are more than a serialised record.

use std::collections::BTreeMap;
use std::iter::once;
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::record::{Cause, REPORT_VERSION, Report, Stall};
use crate::watch::{LoopFigures, WatchHandle};

/// A report's JSON, in pieces of at most one record. Records share their frames in memory and not
/// in JSON, so the whole can be many times the size of the store.
pub fn report(mut report: Report) -> impl Iterator<Item = Vec<u8>> + Clone {
    let (stalls, slow_jobs) = (take(&mut report.stalls), take(&mut report.slow_jobs));
    // The records go between the brackets of the two lists, which are now empty.
    let outline = serde_json::to_vec(&report).expect("a report is valid JSON");
    let mut parts = outline.split_inclusive(|&byte| byte == b'[');
    let [head, middle] = [(); 2].map(|()| parts.next().unwrap_or_default().to_vec());
    let tail = parts.flatten().copied().collect();
    let records = |list: Vec<Arc<Stall>>| {
        list.into_iter().enumerate().map(|(index, stall)| {
            let mut piece = if index == 0 { Vec::new() } else { vec![b','] };
            serde_json::to_writer(&mut piece, &stall).expect("a record is valid JSON");
            piece.shrink_to_fit();
            piece
        })
    };
    once(head).chain(records(stalls)).chain([middle]).chain(records(slow_jobs)).chain([tail])
}

/// The stalls of the whole run, by site.
pub fn sites(watch: &WatchHandle) -> Value {
    json!({"version": REPORT_VERSION, "sites": watch.sites()})
}

/// The stack of every thread. This blocks while it takes them and resolves their symbols.
pub fn threads(watch: &WatchHandle) -> Value {
    let (taken_at, groups) = (unix_time().as_secs_f64(), watch.dump_threads());
    json!({"version": REPORT_VERSION, "taken_at": taken_at, "groups": groups})
}

/// What the page asks for each second: the loops, and the stalls without their stacks.
pub fn overview(watch: &WatchHandle) -> Value {
    let (loops, hung, report) = (watch.loops(), watch.hung_loops(), watch.report());
    let one_loop = |it: &LoopFigures| {
        json!({
            "loop": it.number.map_or(json!("other"), |number| json!(number)),
            "hung": hung.iter().any(|&(number, _)| Some(number) == it.number),
            "stalled_seconds": it.stalled_seconds,
            "lag_seconds": it.lag_seconds,
            "busy_seconds": it.busy_seconds,
            "threshold_seconds": it.threshold_seconds,
            "stalls": it.stalls,
        })
    };
    let causes = Cause::ALL.map(|it| (it.as_str(), watch.stall_seconds(it)));
    // Each loop may have one stall that is counted and has no record yet. `forgotten` tells the
    // page that the store has dropped older records.
    let counted: u64 = loops.iter().map(|it| it.stalls.saturating_sub(1)).sum();
    let kept = report.stalls.iter().filter(|stall| stall.expected.is_none()).count();
    json!({
        "program": program_name(),
        "pid": std::process::id(),
        "now": unix_time().as_secs_f64(),
        "loops": loops.iter().map(one_loop).collect::<Value>(),
        "stall_seconds": BTreeMap::from(causes),
        "stalls": report.stalls.iter().map(brief).collect::<Value>(),
        "slow_jobs": report.slow_jobs.iter().map(brief).collect::<Value>(),
        "losses": watch.losses(),
        "forgotten": counted > kept as u64,
    })
}

fn brief(stall: &Arc<Stall>) -> Value {
    let handler = match stall.cause {
        Cause::Overload => stall.contributors.first().map(|it| &it.handler),
        cause => stall.handler.as_ref().filter(|_| cause.blames_code()),
    };
    json!({
        "id": stall.id,
        "loop": stall.loop_number,
        "pool": stall.pool,
        "handler": handler,
        "cause": stall.cause,
        "ongoing": stall.ongoing,
        "suspected": stall.suspected,
        "expected": stall.expected,
        "started_at": stall.started_at,
        "duration_seconds": stall.duration_seconds,
        "site": stall.site,
    })
}

pub(super) fn unix_time() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// Returns the file name that the process was started with.
pub(super) fn program_name() -> String {
    let path = std::path::PathBuf::from(std::env::args_os().next().unwrap_or_default());
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pieces_of_a_report_join_into_its_json() {
        for (stalls, slow_jobs) in [(0, 0), (1, 0), (0, 1), (3, 2)] {
            let list =
                |count| (0..count).map(|id| Stall { id, ..Stall::default() }.into()).collect();
            let (stalls, slow_jobs, own_code) = (list(stalls), list(slow_jobs), vec!["[".into()]);
            let whole = Report { stalls, slow_jobs, own_code, ..Report::empty() };
            let joined = String::from_utf8(report(whole.clone()).flatten().collect()).unwrap();
            assert_eq!(joined, serde_json::to_string(&whole).unwrap());
        }
    }
}

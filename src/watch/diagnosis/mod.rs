//! Stage 4: says what the measurements mean. It names the cause, the site, the call and the fix.
//!
//! Given the names of the frames, this stage is pure.

mod advice;
mod blame;
mod calls;
mod cause;
mod filter;
mod heaviest;
pub mod holder;
mod narrowing;
mod relabel;
mod shortlist;
mod site;
mod threads;

pub use cause::{cause_of, machine_cause};
pub use filter::{StallFilter, Verdict};
pub use narrowing::SiteHistory;
pub use site::{explain, explain_again};
pub use threads::group_threads;

use super::episode::{Update, is_one_call};
use crate::heartbeat::{Activity, Role, StallKind};
use crate::record::{Cause, Contributor, Stack, Stall};
use heaviest::heaviest;

/// The `resource` of a stall that a quota starved.
const QUOTA: &str = "cgroup CPU quota";

/// Makes a stall's record. `stacks` are its samples with their names, and have their causes
/// corrected. `throttled` gives the seconds for which a quota has held the process back since about
/// its start.
pub fn diagnose(
    update: &Update,
    role: &Role,
    stacks: &mut [Stack],
    throttled: impl FnOnce() -> f64,
    history: &mut SiteHistory,
) -> Stall {
    let (wait, activity, time) =
        (cause::cause_by_stacks(update, stacks), update.activity(), update.time);
    let (cause, handler) = (wait.cause, activity.map(|it| it.name().as_str().to_owned()));
    // A turn of at most `polls` polls that took `polls` thresholds must hold one that is too long.
    let passes =
        |polls| time.cpu + time.blocked > update.limits.threshold.seconds() * f64::from(polls);
    // Only a real wait is proof. A thread that runs in file calls may be making many short polls.
    let is_proved = (cause_of(update).cause != Cause::Cpu
        && is_one_call(update.in_long_calls, time))
        || update.limits.max_polls.is_some_and(passes);
    let is_quota = cause == Cause::Starved && throttled() > time.run_queue / 2.0;
    let mut stall = Stall {
        id: update.id,
        loop_number: role.loop_number(),
        pool: role.pool(),
        expected: handler.clone().filter(|_| activity.is_some_and(Activity::is_expected)),
        handler,
        cause,
        ongoing: update.is_ongoing,
        suspected: activity == Some(Activity::UNNAMED) && cause.blames_code() && !is_proved,
        duration_seconds: update.duration,
        syscall: wait.syscall,
        resource: if is_quota { Some(QUOTA.to_owned()) } else { wait.resource },
        time,
        first_stack_seconds: update.first_stack.filter(|_| !stacks.is_empty()),
        contributors: if cause == Cause::Overload { contributors(update) } else { Vec::new() },
        ..Stall::default()
    };
    let why_no_stack = match cause {
        Cause::Cpu => &update.why_no_running_stack,
        _ => &update.why_no_blocked_stack,
    };
    let particular = explain(&mut stall, stacks, why_no_stack, history);
    advice::advise(&mut stall, stacks, particular);
    stall
}

fn contributors(update: &Update) -> Vec<Contributor> {
    let StallKind::Backlog { contributors, .. } = update.kind else { return Vec::new() };
    let contributors = contributors.into_iter().flatten().map(|(name, time)| Contributor {
        handler: name.as_str().to_owned(),
        seconds: time.seconds().min(update.duration),
    });
    contributors.collect()
}

//! Times a hang with no allocation and no stack, for when the analyst cannot report it.

use std::time::Duration;

use syscalls::Sysno;

use crate::heartbeat::Activity;
use crate::sys::clock::Stamp;
use crate::watch::detector::Detector;
use crate::watch::listener::{Hang, Listener};

/// A watchdog that is this late twice in a row is stuck, and the analyst will hear nothing from it.
const STUCK: Duration = Duration::from_millis(500);
/// Otherwise the analyst has this long past the limit to report the hang, with its stack.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct HangTimer {
    last: Option<Sighting>,
    /// The time for which the handler is known to have computed or blocked.
    own_time: Duration,
}

#[derive(Clone, Copy)]
struct Sighting {
    start: Stamp,
    at: Stamp,
    cpu: Duration,
    is_blocked: bool,
    is_watchdog_late: bool,
}

impl HangTimer {
    /// Looks at the thread, and tells the listener if it has hung past the limit. `tick` is the most
    /// time that should pass between two calls.
    pub fn check(
        &mut self,
        detector: &dyn Detector,
        listener: &dyn Listener,
        tick: Duration,
        watchdog_age: Duration,
    ) -> Option<()> {
        let (identity, beat, at) = (detector.identity(), detector.state().beat, Stamp::now());
        beat.stalled_for(at, identity.watch_group.threshold())?;
        let thread = detector.binding()?.thread;
        let (cpu, is_blocked) = (thread.cpu_time().ok()?, !thread.status().ok()?.runnable);
        let is_watchdog_late = watchdog_age > STUCK;
        let last = self.last.replace(Sighting {
            start: beat.since,
            at,
            cpu,
            is_blocked,
            is_watchdog_late,
        });
        let Some(last) = last.filter(|last| last.start == beat.since) else {
            self.own_time = Duration::ZERO;
            return None;
        };
        // A longer gap is a pause, which is not the handler's fault.
        let (gap, computed) = ((at - last.at).duration().min(tick), cpu.saturating_sub(last.cpu));
        self.own_time += if is_blocked && last.is_blocked { gap } else { computed.min(gap) };
        // Only a stack can show that an unnamed turn is none, so it is left to the analyst if there
        // can be one. Otherwise it must be blocked, as it may be many short polls if it computes.
        // A borrowed thread may have gone back to its caller.
        let is_stuck = is_watchdog_late && last.is_watchdog_late;
        let is_worker = detector.scheduler().is_some_and(|it| !it.borrows_thread());
        let is_certain =
            beat.activity != Activity::UNNAMED || (is_stuck && is_blocked && is_worker);
        let grace = if is_stuck { Duration::ZERO } else { GRACE };
        if is_certain && self.own_time >= listener.hang_limit()?.saturating_add(grace) {
            let call = thread.blocked().ok().flatten().and_then(|blocked| blocked.call);
            listener.on_unreported_hang(&Hang {
                loop_number: identity.role.loop_number()?,
                handler: beat.activity.name(),
                duration: (at - beat.since).duration(),
                syscall: call.and_then(|call| Sysno::new(call.number as usize)).map(|it| it.name()),
            });
        }
        Some(())
    }
}

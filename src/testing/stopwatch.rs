//! The test's thread times its own polls, so that a watchdog that was starved excuses nothing.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use crate::heartbeat::Activity;
use crate::sys::procfs::ThreadFiles;
use crate::sys::thread::own_switches;

/// Clocks that took longer than this to read are not of one moment.
const LONGEST_READING: Duration = Duration::from_micros(250);
/// The watchdog cannot miss a lap this long, and only it can tell one from a stop in a debugger.
const LONGEST_LAP: Duration = Duration::from_secs(1);

thread_local! {
    static RUNNING: RefCell<Option<Stopwatch>> = const { RefCell::new(None) };
}

/// The time that one poll surely took of its own.
#[derive(Clone, Copy, Default)]
pub struct Lap {
    pub own: Duration,
    pub handler: &'static str,
    pub was_computing: bool,
}

struct Stopwatch {
    files: ThreadFiles,
    began: Option<Clocks>,
    longest: Lap,
    /// If something ends unnamed laps between polls: how much of one may be earlier polls.
    earlier_polls: fn() -> Option<Duration>,
}

#[derive(Clone, Copy)]
struct Clocks {
    at: Instant,
    cpu: Duration,
    run_queue: Duration,
    blocks: u64,
}

impl Clocks {
    fn read(files: &ThreadFiles) -> Option<Self> {
        (0..8).find_map(|_| {
            let at = Instant::now();
            let (cpu, run_queue) = (files.tid.cpu_time().ok()?, files.schedstat().ok()?.run_queue);
            let clocks = Self { at, cpu, run_queue, blocks: own_switches().voluntary };
            (at.elapsed() < LONGEST_READING).then_some(clocks)
        })
    }

    /// `earlier_polls` is the most that other polls can have taken before the lap's last.
    fn own_time_since(self, began: Self, earlier_polls: Option<Duration>) -> Duration {
        let (cpu, blocks) = (self.cpu - began.cpu, (self.blocks - began.blocks) as u32);
        let queued = self.run_queue - began.run_queue;
        // With no block, time that neither clock explains was the hypervisor's.
        let blocked = (self.at - began.at).saturating_sub(cpu + queued) * blocks.min(1);
        match earlier_polls {
            Some(earlier) => (cpu + blocked).saturating_sub(earlier),
            // One of the polls holds the longest of the blocks.
            None => blocked / blocks.max(1),
        }
    }
}

/// Runs `test`, and gives its longest lap.
pub fn during<T>(test: impl FnOnce() -> T) -> (T, Lap) {
    struct Stop;
    impl Drop for Stop {
        fn drop(&mut self) {
            RUNNING.take();
        }
    }
    let files = ThreadFiles::keep_current();
    let (began, longest) = (Clocks::read(&files), Lap::default());
    RUNNING.set(Some(Stopwatch { files, began, longest, earlier_polls: || None }));
    let (_stop, output) = (Stop, test());
    (output, RUNNING.with_borrow(|it| it.as_ref().map(|it| it.longest).unwrap_or_default()))
}

/// Ends a lap that was spent in `activity`, and begins the next.
pub fn lap(activity: Activity) {
    with_running(|stopwatch| {
        let now = Clocks::read(&stopwatch.files);
        let Some((began, now)) = std::mem::replace(&mut stopwatch.began, now).zip(now) else {
            return;
        };
        let earlier_polls = match activity {
            Activity::UNNAMED => (stopwatch.earlier_polls)(),
            _ => Some(Duration::ZERO),
        };
        let own = now.own_time_since(began, earlier_polls);
        let counts = activity != Activity::IDLE && !activity.is_expected();
        if counts && own > stopwatch.longest.own && own < LONGEST_LAP {
            let was_computing = (now.cpu - began.cpu) * 2 > own;
            stopwatch.longest = Lap { own, handler: activity.name().as_str(), was_computing };
        }
    });
}

/// Ends a lap of unnamed time, and begins no other.
#[cfg(feature = "tokio")]
pub fn pause() {
    lap(Activity::UNNAMED);
    with_running(|stopwatch| stopwatch.began = None);
}

/// Says how much of an unnamed lap may be earlier polls than its last, whenever that is known.
#[cfg(feature = "tokio")]
pub fn bound_earlier_polls(bound: fn() -> Option<Duration>) {
    with_running(|stopwatch| stopwatch.earlier_polls = bound);
}

fn with_running(action: impl FnOnce(&mut Stopwatch)) {
    // A writer can outlive this on a thread that is exiting.
    let _ = RUNNING.try_with(|running| running.borrow_mut().as_mut().map(action));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::heartbeat::HandlerName;

    const NAP: Duration = Duration::from_millis(30);

    fn longest_of(activity: Activity, naps: u32) -> Duration {
        let test = || {
            (0..naps).for_each(|_| std::thread::sleep(NAP));
            lap(activity);
        };
        during(test).1.own
    }

    #[test]
    fn blocking_is_timed_with_no_watchdog_at_all() {
        assert!(longest_of(Activity::handler(HandlerName::new("naps")), 2) > NAP * 3 / 2);
        assert!(longest_of(Activity::UNNAMED, 1) > NAP / 2);
    }

    #[test]
    fn idleness_and_expected_blocking_are_not() {
        for activity in [Activity::IDLE, Activity::expected(HandlerName::new("a fixture"))] {
            assert_eq!(longest_of(activity, 1), Duration::ZERO);
        }
    }

    #[test]
    fn many_short_blocks_prove_nothing_of_unnamed_time() {
        let began = Clocks {
            at: Instant::now(),
            cpu: Duration::ZERO,
            run_queue: Duration::ZERO,
            blocks: 0,
        };
        let now = Clocks { at: began.at + NAP * 12, cpu: NAP, run_queue: NAP, blocks: 10 };
        assert_eq!(now.own_time_since(began, None), NAP);
    }
}

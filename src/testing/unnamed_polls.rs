//! Times the polls of unnamed tasks on tokio, which does not say where one ends.
//!
//! The watchdog times them from outside too. This is for when the machine holds the watchdog up.

use std::cell::Cell;

use super::LongestPoll;
use super::ticks::{MAX_TICK, keeps_real_time};
use crate::heartbeat::{Activity, HeartbeatWriter};
use crate::sys::usage::{Split, Usage};

/// A poll of this many seconds is left to the watchdog. It cannot miss one so long, and only it can
/// tell such a poll from a stop in a debugger.
const MAX_SECONDS: f64 = 1.0;

thread_local! {
    static LONGEST: Cell<LongestPoll> = Cell::default();
}

/// Runs `test`, and gives its longest unnamed poll.
pub fn during<T>(test: impl FnOnce() -> T) -> (T, LongestPoll) {
    LONGEST.take();
    (test(), LONGEST.take())
}

/// Times the unnamed work since the thread's last checkpoint, and then takes another checkpoint.
pub fn measure() {
    HeartbeatWriter::with_current(|writer| {
        let before = (writer.activity() == Activity::UNNAMED).then(|| writer.last_usage())?;
        writer.begin(Activity::UNNAMED);
        let poll = last_poll(&before, &writer.last_usage(), keeps_real_time());
        (LONGEST.get().seconds < poll.seconds && poll.seconds < MAX_SECONDS)
            .then(|| LONGEST.set(poll))
    });
}

/// A lower bound on the CPU and blocked time of the longest poll between these two readings.
fn last_poll(before: &Usage, after: &Usage, is_ticking: bool) -> LongestPoll {
    let [cpu, run_queue] = after.time_since(before).map(|time| time.as_secs_f64());
    let split =
        Split::of((after.at - before.at).seconds(), cpu, run_queue, after.blocks_since(before) > 0);
    let seconds = match is_ticking {
        true => split.cpu + split.blocked - MAX_TICK.as_secs_f64(),
        // The longest block is at least as long as the mean, and lies within one poll.
        false => split.blocked / after.blocks_since(before).max(1) as f64,
    };
    LongestPoll { seconds, was_computing: split.cpu * 2.0 > seconds }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::heartbeat::{Heartbeat, Role, WatchGroup};
    use crate::sys::clock::Stamp;
    use crate::sys::thread::{Switches, Tid};
    use crate::testing::ticks::ticking;

    const LONG: Duration = Duration::from_millis(30);

    /// The longest poll of so many tasks that each compute for `each`, with no watchdog at all.
    fn longest_of(tasks: u32, each: Duration) -> f64 {
        let compute = move || async move {
            let cpu_time = || Tid::current().cpu_time().unwrap();
            let end = cpu_time() + each;
            while cpu_time() < end {}
        };
        let group = WatchGroup::new(LONG);
        group.read_at_each_checkpoint();
        let writer = HeartbeatWriter::new(Heartbeat::new(Role::Loop(0), group).into());
        let _entered = writer.enter(u64::MAX);
        writer.wake(Activity::UNNAMED);
        let mut builder = ::tokio::runtime::Builder::new_current_thread();
        let runtime = builder.event_interval(1).enable_all().build().unwrap();
        let all = async {
            let tasks: Vec<_> = (0..tasks).map(|_| ::tokio::spawn(compute())).collect();
            // Only the last wakes this future.
            tasks.into_iter().next_back().unwrap().await.unwrap();
        };
        during(|| runtime.block_on(ticking(all, measure))).1.seconds
    }

    #[test]
    fn one_long_poll_is_told_from_many_short_ones() {
        assert!(longest_of(1, LONG) >= (LONG - MAX_TICK).as_secs_f64());
        assert!(longest_of(100, LONG / 30) < LONG.as_secs_f64());
    }

    #[test]
    fn with_no_ticks_many_short_blocks_prove_only_their_average() {
        let switches = Switches { voluntary: 10, involuntary: 0 };
        let after = Usage {
            at: Stamp(0) + (LONG * 12).into(),
            cpu: LONG,
            schedstat: crate::sys::procfs::Schedstat { run_queue: LONG, switches: 0 },
            switches,
        };
        let poll = last_poll(&Usage::default(), &after, false);
        assert!((poll.seconds - LONG.as_secs_f64()).abs() < 1e-6);
    }
}

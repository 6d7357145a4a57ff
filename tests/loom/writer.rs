//! A whole heartbeat, written through its writer and read by the watchdog and a scrape.

#[allow(unused_imports, unfulfilled_lint_expectations)]
#[path = "../../src/heartbeat/mod.rs"]
mod protocol;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use loom::sync::atomic::{AtomicU64, Ordering::Relaxed};
use loom::thread;
use protocol::unmarked::{Duty, FrameName, Lookout, Progress, Scheduler};
use protocol::{Activity, HandlerName, Heartbeat, HeartbeatWriter, Role, WatchGroup};

use crate::sys::clock::{self, Stamp};

const START: u64 = 1_000_000;
/// The time between two of the watchdog's looks.
const GAP: u64 = 1_000;
/// How long the unmarked thread has been busy when the race begins.
const LONG: u64 = 100 * GAP;

/// A worker's, since a loop's would ring the process's one bell, which outlives a model's run.
fn heartbeat() -> Arc<Heartbeat> {
    clock::set(START);
    Arc::new(Heartbeat::new(Role::Worker("".into()), WatchGroup::new(Duration::from_millis(10))))
}

fn handler() -> Activity {
    Activity::handler(HandlerName::new("handler"))
}

#[test]
fn whoever_sees_a_later_dispatch_finds_the_stall_before_it_in_the_ring() {
    crate::with_preemptions(2).check(|| {
        let heartbeat = heartbeat();
        let writer = HeartbeatWriter::new(heartbeat.clone());
        writer.wake(handler());
        let began = writer.since();
        clock::set(START + LONG);
        let watchdog = thread::spawn(move || {
            let (beat, finished) = (heartbeat.beat(), heartbeat.finished());
            assert!(beat.since == began || finished == 1);
            assert!(finished == 0 || heartbeat.finished_stall(0).unwrap().start == began);
        });
        writer.begin(Activity::LOOP);
        watchdog.join().unwrap();
    });
}

#[derive(Clone, Default)]
struct Turns(Arc<AtomicU64>);

impl Scheduler for Turns {
    fn progress(&self) -> Progress {
        Progress { count: self.0.load(Relaxed), parks: 0 }
    }

    fn expose_next_turn(&self) {}

    fn polls_per_turn(&self) -> Option<u32> {
        None
    }

    fn call_roll(&self) {}

    fn duty(&self, _: &[FrameName<'_>]) -> Duty {
        Duty::Absent
    }
}

/// An unmarked thread that has been busy for [`LONG`], turning all the while.
struct Saturated {
    heartbeat: Arc<Heartbeat>,
    writer: Rc<HeartbeatWriter>,
    lookout: Lookout,
}

impl Saturated {
    /// Unless `is_taken_over`, the thread passed a checkpoint just after the watchdog last looked.
    fn new(is_taken_over: bool) -> Self {
        let (heartbeat, turns, mut lookout) = (heartbeat(), Turns::default(), Lookout::default());
        heartbeat.work_for(Box::new(turns.clone()));
        let writer = HeartbeatWriter::new(heartbeat.clone());
        writer.wake(Activity::UNNAMED);
        for time in [GAP, LONG - GAP] {
            clock::set(START + time);
            turns.0.fetch_add(1, Relaxed);
            lookout.look(&heartbeat);
        }
        if !is_taken_over {
            writer.begin(Activity::UNNAMED);
        }
        assert_eq!(heartbeat.unmarked().unwrap().is_taken_over(), is_taken_over);
        clock::set(START + LONG);
        turns.0.fetch_add(1, Relaxed);
        Self { heartbeat, writer, lookout }
    }
}

/// The thread passes a checkpoint, while another thread reads.
#[derive(Clone, Copy, Debug)]
struct Race {
    is_taken_over: bool,
    next: Activity,
}

impl Race {
    fn check_each(model: fn(Self)) {
        crate::sys::sync::trust_seqlocks();
        for next in [Activity::IDLE, Activity::UNNAMED, handler()] {
            for is_taken_over in [false, true] {
                crate::with_preemptions(3).check(move || model(Self { is_taken_over, next }));
            }
        }
    }

    fn run<R: 'static>(self, writer: &HeartbeatWriter, read: impl FnOnce() -> R + 'static) -> R {
        let reader = thread::spawn(read);
        if self.next == Activity::IDLE {
            writer.idle()
        } else {
            writer.start(self.next)
        }
        reader.join().unwrap()
    }
}

/// As a scrape reads it.
fn busy_time(heartbeat: &Heartbeat) -> Option<u64> {
    let now = Stamp::now();
    heartbeat.lag().map(|lag| lag.at(now).busy().0)
}

#[test]
fn a_look_that_races_with_a_checkpoint_misplaces_no_more_than_the_time_between_looks() {
    Race::check_each(|race| {
        let Saturated { heartbeat, writer, mut lookout } = Saturated::new(race.is_taken_over);
        let watched = heartbeat.clone();
        let (looks_again, mut lookout) =
            race.run(&writer, move || (lookout.look(&watched), lookout));
        clock::set(START + LONG + GAP);
        if race.next != Activity::IDLE {
            writer.idle();
        }
        if looks_again {
            lookout.look(&heartbeat);
        }

        clock::set(START + 10 * LONG);
        let truth = LONG + if race.next == Activity::IDLE { 0 } else { GAP };
        let busy = busy_time(&heartbeat).unwrap();
        assert!(busy.abs_diff(truth) < GAP + GAP / 10, "{busy} for {truth}: {race:?}");
        assert_eq!(heartbeat.beat().activity, Activity::IDLE);
        assert_eq!(heartbeat.finished(), 0, "a thread that kept turning did not stall");
    });
}

/// No counter ever falls, so time that one scrape counts twice stays counted twice.
#[test]
fn a_scrape_that_races_with_the_thread_taking_its_lag_back_counts_no_time_twice() {
    Race::check_each(|race| {
        let Saturated { heartbeat, writer, .. } = Saturated::new(race.is_taken_over);
        let busy = race.run(&writer, move || busy_time(&heartbeat));
        assert!(busy.is_none_or(|busy| busy.abs_diff(LONG) < 2 * GAP), "{busy:?}: {race:?}");
    });
}

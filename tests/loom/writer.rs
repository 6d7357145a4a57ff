//! A whole heartbeat, which its thread writes while the watchdog reads it.

#[allow(unused_imports)]
#[path = "../../src/heartbeat/mod.rs"]
pub mod protocol;

use std::sync::Arc;
use std::time::Duration;

use loom::sync::atomic::{AtomicU64, Ordering::Relaxed};
use loom::thread;
use protocol::scheduler::{FrameName, Progress, Scheduler, StackContext};
use protocol::timer::WatchdogTimer;
use protocol::{Activity, HandlerName, Heartbeat, HeartbeatWriter, Role, StallKind, WatchGroup};

use crate::sys::clock::{self, Stamp};

const START: u64 = 1_000_000;
/// How long the dispatch has run when the race begins. This is ten times the threshold.
const LONG: u64 = 100_000;

/// Makes a pool thread's heartbeat. A loop's would use the watchdog's waker, which outlives a
/// model.
fn heartbeat() -> Heartbeat {
    clock::set(START);
    Heartbeat::new(Role::Worker("".into()), WatchGroup::new(Duration::from_millis(10)))
}

#[test]
fn whoever_sees_a_later_dispatch_finds_the_stall_before_it_in_the_ring() {
    crate::with_preemptions(2).check(|| {
        let heartbeat = Arc::new(heartbeat());
        let writer = HeartbeatWriter::new(heartbeat.clone());
        writer.wake(Activity::handler(HandlerName::new("handler")));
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

#[test]
fn a_named_poll_reads_no_clock_and_its_name_is_seen_only_with_its_own_dispatch() {
    crate::with_preemptions(2).check(|| {
        let heartbeat = Arc::new(heartbeat());
        let writer = HeartbeatWriter::new(heartbeat.clone());
        let [task, route] = ["task", "route"].map(|name| Activity::handler(HandlerName::new(name)));
        writer.wake(task);
        let began = writer.since();
        clock::set(START + LONG);
        writer.rename(route);
        assert_eq!(Stamp::now(), Stamp(START + LONG));
        let watchdog = thread::spawn(move || {
            let beat = heartbeat.beat();
            assert_eq!(beat.since == began, [task, route].contains(&beat.activity));
            if beat.since != began {
                let kind = heartbeat.finished_stall(0).unwrap().kind;
                assert!(matches!(kind, StallKind::Dispatch { activity, is_guess: true, .. } if activity == route));
            }
        });
        writer.restore_name(task);
        writer.begin(Activity::LOOP);
        watchdog.join().unwrap();
    });
}

#[test]
fn a_watchdog_that_relies_on_a_loops_timer_is_woken_if_the_loop_then_hangs() {
    crate::with_preemptions(2).check(|| {
        let mut heartbeat = heartbeat();
        heartbeat.timer = WatchdogTimer::new().ok();
        let (threshold, heartbeat) = (heartbeat.watch_group.threshold(), Arc::new(heartbeat));
        let writer = HeartbeatWriter::new(heartbeat.clone());
        // The loop wakes often, so it leaves its timer armed while it is idle.
        for _ in 0..4 {
            writer.wake(Activity::LOOP);
            writer.idle();
        }
        assert!(heartbeat.timer.as_ref().unwrap().fd.0.lock().unwrap().is_some());
        let (seen, _visibility) = (heartbeat.clone(), clock::Visibility::start());
        let watchdog = thread::spawn(move || {
            // The timer fires here, wherever the loop has got to.
            let timer = seen.timer.as_ref().unwrap();
            timer.fd.0.lock().unwrap().take_if(|due| {
                clock::set(due.0.max(Stamp::now().0));
                true
            });
            seen.beat().is_idle() || timer.is_set(Stamp::now(), threshold)
        });
        writer.wake(Activity::LOOP);
        let is_relied_on = watchdog.join().unwrap();
        assert!(!is_relied_on || heartbeat.timer.as_ref().unwrap().fd.0.lock().unwrap().is_some());
    });
}

#[derive(Clone, Default)]
struct Turns(Arc<AtomicU64>);

impl Scheduler for Turns {
    fn progress(&self) -> Progress {
        Progress { count: self.0.load(Relaxed), ..Progress::default() }
    }

    fn expose_next_turn(&self) {}

    fn max_polls_per_turn(&self) -> Option<u32> {
        None
    }

    fn discover_workers(&self) {}

    fn locate(&self, _: &[FrameName<'_>]) -> StackContext {
        StackContext::Outside
    }
}

#[test]
fn whoever_sees_a_foreign_workers_later_dispatch_finds_the_end_of_the_long_one_before_it() {
    crate::with_preemptions(2).check(|| {
        let turns = Turns::default();
        let heartbeat = Arc::new(heartbeat().scheduled_by(Box::new(turns.clone())));
        let writer = HeartbeatWriter::new(heartbeat.clone());
        writer.wake(Activity::UNNAMED);
        let began = writer.since();
        clock::set(START + LONG);
        turns.0.store(7, Relaxed);
        let watchdog = thread::spawn(move || {
            let (beat, worker) = (heartbeat.beat(), heartbeat.foreign().unwrap());
            if beat.since != began {
                let ended = worker.last_many_turns().unwrap();
                assert_eq!((ended.start, ended.end, ended.last_count), (began, beat.since, 7));
                let change = worker.change_until(Progress { count: 7, ..Progress::default() });
                assert_eq!((change.has_turned, heartbeat.finished()), (false, 0));
            }
        });
        writer.begin(Activity::UNNAMED);
        watchdog.join().unwrap();
    });
}

//! The parts of a heartbeat, each modelled alone. It also stands in for the library's `heartbeat`.

#[path = "../../src/heartbeat/parking.rs"]
mod parking;
#[path = "../../src/heartbeat/seqlock.rs"]
mod seqlock;

use std::sync::Arc;

use loom::sync::atomic::{AtomicBool, Ordering};
use loom::thread;
use parking::Parking;
use seqlock::SeqLock;

pub use crate::writer::protocol::poll_in_own_frame;

#[test]
fn a_reader_never_sees_parts_of_two_writes() {
    crate::with_preemptions(2).check(|| {
        let lock = Arc::new(SeqLock::<2>::new());
        let shared = lock.clone();
        let writer = thread::spawn(move || shared.write(&[1, 1]));
        assert!(lock.read().is_none_or(|[first, second]| first == second));
        writer.join().unwrap();
        assert_eq!(lock.read(), Some([1, 1]));
    });
}

#[test]
fn a_version_is_read_exactly_or_not_at_all() {
    loom::model(|| {
        let lock = Arc::new(SeqLock::<2>::new());
        let shared = lock.clone();
        let reader = thread::spawn(move || shared.read_version(1));
        lock.write(&[1, 1]);
        lock.write(&[2, 2]);
        assert!(reader.join().unwrap().is_none_or(|words| words == [1, 1]));
    });
}

#[test]
fn the_watchdog_never_stays_parked_while_a_loop_is_busy() {
    loom::model(|| {
        let shared = Arc::new((Parking::default(), AtomicBool::new(false)));
        let for_loop = shared.clone();
        let waking_loop = thread::spawn(move || {
            let (parking, busy) = &*for_loop;
            busy.store(true, Ordering::Release);
            parking.must_wake()
        });
        let (parking, busy) = &*shared;
        let parked = parking.may_park(|| !busy.load(Ordering::Acquire));
        let woken = waking_loop.join().unwrap();
        assert!(woken || !parked);
    });
}

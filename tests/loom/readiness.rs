#[path = "../../src/runtime/readiness.rs"]
mod protocol;

use std::sync::Arc;

use loom::thread;
use protocol::Direction::Read;
use protocol::Readiness;

use crate::Wakes;

fn deliver(readiness: &Readiness, events: i32) {
    if readiness.deliver(events, |_| unreachable!("no local task waits")) {
        readiness.wake_foreign(events);
    }
}

fn elsewhere<R: 'static>(
    readiness: &Arc<Readiness>,
    action: impl FnOnce(&Readiness) -> R + 'static,
) -> thread::JoinHandle<R> {
    let readiness = readiness.clone();
    thread::spawn(move || action(&readiness))
}

#[test]
fn a_foreign_waiter_sees_an_event_or_the_end_of_the_loop_or_is_woken_for_it() {
    let changes: [fn(&Readiness); 2] = [|it| deliver(it, libc::EPOLLIN), Readiness::mark_loop_gone];
    for change in changes {
        loom::model(move || {
            let (readiness, (wakes, waker)) = (Arc::new(Readiness::new()), Wakes::new());
            let waiter = elsewhere(&readiness, move |it| it.wait_with_waker(Read, &waker));
            change(&readiness);
            assert!(waiter.join().unwrap().is_some() || wakes.count() == 1);
        });
    }
}

#[test]
fn clearing_never_erases_an_event_that_came_during_the_try() {
    loom::model(|| {
        let readiness = Arc::new(Readiness::new());
        deliver(&readiness, libc::EPOLLIN);
        let seen = readiness.check(Read).unwrap();
        let readers = [(); 2].map(|()| elsewhere(&readiness, move |it| it.clear(Read, seen)));
        deliver(&readiness, libc::EPOLLIN);
        readers.into_iter().for_each(|reader| reader.join().unwrap());
        assert!(readiness.check(Read).is_some());
    });
}

#[test]
fn a_short_read_on_another_thread_never_hides_an_end() {
    loom::model(|| {
        let readiness = Arc::new(Readiness::new());
        let shared = readiness.clone();
        let event = thread::spawn(move || deliver(&shared, libc::EPOLLIN | libc::EPOLLRDHUP));
        let reader = elsewhere(&readiness, |it| {
            it.check(Read).into_iter().for_each(|seen| it.clear_after_short(Read, seen));
        });
        [event, reader].into_iter().for_each(|thread| thread.join().unwrap());
        assert!(readiness.check(Read).is_some());
    });
}

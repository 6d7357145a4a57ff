#[path = "../../src/runtime/mailbox.rs"]
mod protocol;

use std::collections::VecDeque;
use std::sync::Arc;

use loom::sync::{Condvar, Mutex};
use loom::thread;
use protocol::Mailbox;

/// An edge-triggered eventfd: a wait ends only for a write since the last one ended.
#[derive(Default)]
struct Alarm(Mutex<bool>, Condvar);

impl Alarm {
    fn sound(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_one();
    }

    fn wait(&self) {
        let mut sounded = self.0.lock().unwrap();
        while !std::mem::take(&mut *sounded) {
            sounded = self.1.wait(sounded).unwrap();
        }
    }
}

type Shared = Arc<Mailbox<u8, Arc<Alarm>>>;

/// Says whether the mail was taken.
fn send_elsewhere(mailbox: &Shared, mail: u8) -> thread::JoinHandle<bool> {
    let mailbox = mailbox.clone();
    thread::spawn(move || {
        let sent = mailbox.send(mail, |_| true);
        sent.map(|alarm| alarm.inspect(|alarm| alarm.sound())).is_ok()
    })
}

/// A lost wake-up is a deadlock, which loom reports.
#[test]
fn mail_that_races_with_going_to_sleep_is_never_lost() {
    crate::with_preemptions(3).check(|| {
        let alarm = Arc::new(Alarm::default());
        let mailbox = Arc::new(Mailbox::new(alarm.clone()));
        let senders = [1, 2].map(|mail| send_elsewhere(&mailbox, mail));
        let mut received = Vec::new();
        while received.len() < 2 {
            if mailbox.may_sleep() {
                alarm.wait();
            }
            let mut inbox = VecDeque::new();
            mailbox.collect(&mut inbox);
            received.extend(inbox);
        }
        received.sort();
        assert_eq!(received, [1, 2]);
        assert!(senders.into_iter().all(|sender| sender.join().unwrap()));
    });
}

#[test]
fn mail_that_races_with_closing_goes_to_the_closer_or_back_to_its_sender() {
    loom::model(|| {
        let alarm = Arc::new(Alarm::default());
        let descriptor = Arc::downgrade(&alarm);
        let mailbox = Arc::new(Mailbox::new(alarm));
        assert!(mailbox.may_sleep());
        let sender = send_elsewhere(&mailbox, 1);
        let (left, _) = mailbox.close();
        assert_eq!(sender.join().unwrap(), left == [1]);
        assert_eq!(descriptor.strong_count(), 0, "the last user closes the alarm");
    });
}

#[path = "../../src/runtime/mailbox.rs"]
mod protocol;

use std::collections::VecDeque;
use std::sync::Arc;

use loom::sync::{Condvar, Mutex};
use loom::thread;
use protocol::Mailbox;

/// An edge-triggered eventfd: a wait ends only for a write since the last one ended.
#[derive(Default)]
struct Notifier(Mutex<bool>, Condvar);

impl Notifier {
    fn notify(&self) {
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

type SharedMailbox = Arc<Mailbox<u8, Arc<Notifier>>>;

/// Says whether the mail was taken.
fn send_elsewhere(mailbox: &SharedMailbox, mail: u8) -> thread::JoinHandle<bool> {
    let mailbox = mailbox.clone();
    thread::spawn(move || {
        let sent = mailbox.send(mail, |_| true);
        sent.map(|notifier| notifier.inspect(|notifier| notifier.notify())).is_ok()
    })
}

/// A lost wake-up is a deadlock, which loom reports.
#[test]
fn mail_that_races_with_going_to_sleep_is_never_lost() {
    crate::with_preemptions(3).check(|| {
        let notifier = Arc::new(Notifier::default());
        let mailbox = Arc::new(Mailbox::new(notifier.clone()));
        let senders = [1, 2].map(|mail| send_elsewhere(&mailbox, mail));
        let mut received = Vec::new();
        while received.len() < 2 {
            if mailbox.may_sleep() {
                notifier.wait();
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
        let notifier = Arc::new(Notifier::default());
        let descriptor = Arc::downgrade(&notifier);
        let mailbox = Arc::new(Mailbox::new(notifier));
        assert!(mailbox.may_sleep());
        let sender = send_elsewhere(&mailbox, 1);
        let (left, _) = mailbox.close();
        assert_eq!(sender.join().unwrap(), left == [1]);
        assert_eq!(descriptor.strong_count(), 0, "the last user closes the notifier");
    });
}

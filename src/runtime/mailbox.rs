//! How other threads reach a loop.
//!
//! # Invariant
//! `asleep` is set only while the queue is empty, under the lock that senders take. So a sender
//! either queues its mail before the loop decides to sleep, or finds `asleep` set and is given the
//! notifier that wakes the loop. The notifier is reference-counted, so its descriptor stays open
//! until the last such sender has used it. After `close`, mail goes back to its sender.
//!
//! `tests/loom/mailbox.rs` models this.

use std::collections::VecDeque;

use crate::sys::sync::{AtomicBool, Mutex, Ordering};

#[derive(Debug)]
pub struct Mailbox<Mail, Notifier> {
    state: Mutex<MailboxState<Mail, Notifier>>,
    /// A hint that lets a busy loop skip the lock when there is no mail.
    has_mail: AtomicBool,
}

#[derive(Debug)]
struct MailboxState<Mail, Notifier> {
    queue: VecDeque<Mail>,
    asleep: bool,
    /// It is `None` once the mailbox is closed.
    notifier: Option<Notifier>,
}

impl<Mail, Notifier: Clone> Mailbox<Mail, Notifier> {
    pub fn new(notifier: Notifier) -> Self {
        let state =
            MailboxState { queue: VecDeque::new(), asleep: false, notifier: Some(notifier) };
        Self { state: Mutex::new(state), has_mail: AtomicBool::new(false) }
    }

    /// Queues `mail` if the mailbox is open and `admit`, which sees the queue, agrees. Returns the
    /// notifier if the loop is asleep, and the caller must then wake it.
    #[inline]
    pub fn send(
        &self,
        mail: Mail,
        admit: impl FnOnce(&mut VecDeque<Mail>) -> bool,
    ) -> Result<Option<Notifier>, Mail> {
        let mut state = self.state.lock();
        if state.notifier.is_none() || !admit(&mut state.queue) {
            return Err(mail);
        }
        state.queue.push_back(mail);
        self.has_mail.store(true, Ordering::Relaxed);
        Ok(if std::mem::take(&mut state.asleep) { state.notifier.clone() } else { None })
    }

    /// Returns whether the loop may sleep. If so, the next sender will wake it.
    #[inline]
    pub fn may_sleep(&self) -> bool {
        let mut state = self.state.lock();
        state.asleep = state.queue.is_empty();
        state.asleep
    }

    /// Exchanges the queue for `empty`, if there seems to be mail.
    #[inline]
    pub fn collect(&self, empty: &mut VecDeque<Mail>) {
        if self.has_mail.load(Ordering::Relaxed) {
            let mut state = self.state.lock();
            self.has_mail.store(false, Ordering::Relaxed);
            std::mem::swap(&mut state.queue, empty);
        }
    }

    /// Refuses all further mail, and returns what was queued, with the notifier.
    pub fn close(&self) -> (VecDeque<Mail>, Option<Notifier>) {
        let mut state = self.state.lock();
        (std::mem::take(&mut state.queue), state.notifier.take())
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().notifier.is_none()
    }
}

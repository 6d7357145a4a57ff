//! How other threads reach a loop.
//!
//! # Invariant
//! `asleep` is set only while the queue is empty, under the lock that senders take. So a sender
//! either queues before the loop decides to sleep, or finds `asleep` set and is handed the alarm.
//! The alarm is shared, so its descriptor stays open until the last such sender has used it. After
//! `close`, mail goes back to its sender.
//!
//! `tests/loom/mailbox.rs` models this.

use std::collections::VecDeque;

use crate::sys::sync::{AtomicBool, Mutex, Ordering};

#[derive(Debug)]
pub struct Mailbox<Mail, Alarm> {
    state: Mutex<State<Mail, Alarm>>,
    /// A hint that spares a busy loop the lock.
    has_mail: AtomicBool,
}

#[derive(Debug)]
struct State<Mail, Alarm> {
    queue: VecDeque<Mail>,
    asleep: bool,
    /// None once closed.
    alarm: Option<Alarm>,
}

impl<Mail, Alarm: Clone> Mailbox<Mail, Alarm> {
    pub fn new(alarm: Alarm) -> Self {
        let state = State { queue: VecDeque::new(), asleep: false, alarm: Some(alarm) };
        Self { state: Mutex::new(state), has_mail: AtomicBool::new(false) }
    }

    /// Queues `mail` if the mailbox is open and `admit` agrees, given the queue. Returns the alarm
    /// if the caller must sound it.
    #[inline]
    pub fn send(
        &self,
        mail: Mail,
        admit: impl FnOnce(&mut VecDeque<Mail>) -> bool,
    ) -> Result<Option<Alarm>, Mail> {
        let mut state = self.state.lock();
        if state.alarm.is_none() || !admit(&mut state.queue) {
            return Err(mail);
        }
        state.queue.push_back(mail);
        self.has_mail.store(true, Ordering::Relaxed);
        Ok(if std::mem::take(&mut state.asleep) { state.alarm.clone() } else { None })
    }

    /// Whether the loop may sleep. If so, the next sender sounds the alarm.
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

    /// Refuses all further mail, and returns what was queued, with the alarm.
    pub fn close(&self) -> (VecDeque<Mail>, Option<Alarm>) {
        let mut state = self.state.lock();
        (std::mem::take(&mut state.queue), state.alarm.take())
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().alarm.is_none()
    }
}

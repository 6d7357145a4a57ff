//! Writes a message and aborts, with no allocation and no new thread, since a handler may hold the
//! locks that those need.

use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::sys::foreign::RawStderr;
use crate::sys::thread;

/// A blocked standard error must not keep the process alive for longer than this.
const WRITE_TIMEOUT: Duration = Duration::from_millis(700);
/// A message of this many bytes needs no allocation.
const PREPARED_BYTES: usize = 4096;

/// Keeps a thread ready to write the message. These are std's locks, which never allocate.
pub struct LastMessage(Arc<(Mutex<MessageState>, Condvar)>);

enum MessageState {
    Empty(Vec<u8>),
    Ready(Vec<u8>),
    /// The writer has the message, or is no longer needed.
    Closed,
}

impl LastMessage {
    pub fn prepare() -> io::Result<Self> {
        let state = MessageState::Empty(Vec::with_capacity(PREPARED_BYTES));
        let shared = Arc::new((Mutex::new(state), Condvar::new()));
        let this = Self(shared.clone());
        thread::spawn_started("abort", move || {
            let is_empty = |state: &mut _| matches!(state, MessageState::Empty(_));
            let state = shared.0.lock().and_then(|state| shared.1.wait_while(state, is_empty));
            let state = state.map(|mut state| std::mem::replace(&mut *state, MessageState::Closed));
            if let Ok(MessageState::Ready(text)) = &state {
                let _ = RawStderr.write_all(text);
                std::process::abort();
            }
        })?;
        Ok(this)
    }

    /// Aborts once the text that `fill` gives has been written, or has had its time. If two threads
    /// call this, the first one's text is written.
    pub fn abort_with(&self, fill: impl FnOnce(&mut Vec<u8>)) -> ! {
        self.change(|state| {
            if let MessageState::Empty(text) = state {
                fill(text);
                *state = MessageState::Ready(std::mem::take(text));
            }
        });
        std::thread::sleep(WRITE_TIMEOUT);
        std::process::abort();
    }

    fn change(&self, change: impl FnOnce(&mut MessageState)) {
        change(&mut self.0.0.lock().unwrap_or_else(PoisonError::into_inner));
        self.0.1.notify_one();
    }
}

impl Drop for LastMessage {
    fn drop(&mut self) {
        self.change(|state| *state = MessageState::Closed);
    }
}

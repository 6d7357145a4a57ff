//! Runs the application's callbacks on a thread of their own, where they can hold nothing up.

use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::{fmt, io};

use crate::record::Stall;
use crate::sys::thread::{self, Priority};
use crate::watch::{Event, Flush, Listener, WatchHandle};

/// How many calls may wait behind a slow callback. Further ones are dropped, and counted.
const QUEUE_SIZE: usize = 1024;

pub type Callback = Arc<dyn Fn(&Stall) + Send + Sync>;

#[derive(Clone, Default)]
pub struct Callbacks {
    pub on_start: Vec<Callback>,
    pub on_end: Vec<Callback>,
}

enum CallbackJob {
    Stall { stall: Arc<Stall>, is_new: bool },
    Flush(#[expect(dead_code, reason = "dropping it is its use")] Flush),
}

struct CallbackQueue {
    calls: SyncSender<CallbackJob>,
    watch: WatchHandle,
    wants_starts: bool,
    wants_ends: bool,
}

impl Callbacks {
    /// Starts the callbacks' thread, unless there are none. The thread ends when the listener is
    /// dropped.
    pub fn start(self, watch: &WatchHandle) -> io::Result<Option<Arc<dyn Listener>>> {
        let (wants_starts, wants_ends) = (!self.on_start.is_empty(), !self.on_end.is_empty());
        if !wants_starts && !wants_ends {
            return Ok(None);
        }
        let (calls, waiting) = mpsc::sync_channel(QUEUE_SIZE);
        thread::spawn("callbacks", Priority::Inherited, move || {
            for call in waiting {
                let CallbackJob::Stall { stall, is_new } = call else { continue };
                let starts = self.on_start.iter().filter(|_| is_new);
                for callback in starts.chain(self.on_end.iter().filter(|_| !stall.ongoing)) {
                    // The panic hook has reported a panic. The thread must survive it, for later
                    // stalls.
                    let _ = thread::as_application(|| callback(&stall));
                }
            }
            // What the callbacks own has destructors, which are the application's code too.
            let _ = thread::as_application(|| drop(self));
        })?;
        Ok(Some(Arc::new(CallbackQueue { calls, watch: watch.clone(), wants_starts, wants_ends })))
    }
}

impl Listener for CallbackQueue {
    fn on_stall(&self, event: &Event) {
        let Event { stall, is_new, .. } = event;
        let is_wanted = stall.pool.is_none()
            && ((*is_new && self.wants_starts) || (!stall.ongoing && self.wants_ends));
        if is_wanted
            && self
                .calls
                .try_send(CallbackJob::Stall { stall: stall.clone(), is_new: *is_new })
                .is_err()
        {
            self.watch.count_dropped();
        }
    }

    fn flush(&self, flush: Flush) {
        let _ = self.calls.try_send(CallbackJob::Flush(flush));
    }
}

impl fmt::Debug for Callbacks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} callbacks", self.on_start.len() + self.on_end.len())
    }
}

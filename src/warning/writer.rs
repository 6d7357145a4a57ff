//! Runs writes that may block for good, so that whoever asked for them can go on.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::sys::procfs::ThreadFiles;
use crate::sys::thread::{self, Priority, Tid};

/// A write whose thread stays runnable is waited for this long. It may be spinning on a lock.
const RUNNABLE_TIMEOUT: Duration = Duration::from_secs(2);

/// A thread that runs one write at a time. Once this is dropped, it ends with its last write.
pub struct WriterThread {
    writes: SyncSender<Box<dyn FnOnce() + Send>>,
    finished: Receiver<()>,
    tid: Arc<OnceLock<Tid>>,
    is_busy: bool,
}

impl WriterThread {
    pub fn start(name: &str) -> io::Result<Self> {
        let (writes, waiting) = mpsc::sync_channel::<Box<dyn FnOnce() + Send>>(1);
        let ((finish, finished), tid) = (mpsc::sync_channel(1), Arc::new(OnceLock::new()));
        let own_tid = tid.clone();
        thread::spawn(name, Priority::Inherited, move || {
            own_tid.get_or_init(Tid::current);
            for write in waiting {
                write();
                let _ = finish.send(());
            }
        })?;
        Ok(Self { writes, finished, tid, is_busy: false })
    }

    /// Hands over a write. The one before it must have finished.
    pub fn begin(&mut self, write: impl FnOnce() + Send + 'static) {
        debug_assert!(!self.is_busy);
        self.is_busy = self.writes.try_send(Box::new(write)).is_ok();
    }

    /// Waits for the write, and returns false if it is blocked after `timeout`. A thread that only
    /// lacks a CPU is given longer.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        let began = Instant::now();
        while self.is_busy {
            if self.finished.recv_timeout(timeout) != Err(RecvTimeoutError::Timeout) {
                self.is_busy = false;
            } else if !self.is_runnable() || began.elapsed() > RUNNABLE_TIMEOUT {
                break;
            }
        }
        self.is_busy = self.is_busy && self.finished.try_recv().is_err();
        !self.is_busy
    }

    fn is_runnable(&self) -> bool {
        let status = self.tid.get().map(|&tid| ThreadFiles::on_demand(tid).status());
        status.is_none_or(|status| status.is_ok_and(|status| status.runnable))
    }
}

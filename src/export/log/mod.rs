//! The log of stalls. One thread takes the records in turn, so they never interleave, and a writer
//! that blocks holds up nothing else.

mod limiter;
mod output;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Instant;

use parking_lot::Mutex;
use tracing::Dispatch;

use crate::record::Stall;
use crate::record::text::{self, News};
use crate::sys::thread::{self, Priority};
use crate::warning::{self, Plain, current_subscriber};
use crate::watch::{Event, Flush, Listener};
use limiter::Limiter;
use output::Output;

/// How many records may wait for a slow writer. Further ones count as suppressed.
const QUEUE_SIZE: usize = 256;

/// The process's log. Its thread ends when the last clone is dropped.
#[derive(Clone)]
pub struct Log {
    entries: SyncSender<(LogEntry, Option<Dispatch>)>,
    limiter: Arc<Mutex<Limiter>>,
    /// The stalls, by id, that are going on and are too young to log. An exit logs them as they are.
    waiting: Arc<Mutex<BTreeMap<u64, Event>>>,
    /// The subscriber that was the default where the runtime was built.
    subscriber: Option<Dispatch>,
}

enum LogEntry {
    Stall(Arc<Stall>, String),
    /// Writes nothing. It wakes the thread, so that it sets a timeout for the end of the new
    /// window.
    Suppressed,
    Flush(#[expect(dead_code, reason = "dropping it is its use")] Flush),
}

impl Log {
    pub fn start() -> io::Result<Self> {
        let (entries, waiting) = mpsc::sync_channel(QUEUE_SIZE);
        let log =
            Self { entries, limiter: Arc::default(), waiting: Arc::default(), subscriber: None };
        let limiter = log.limiter.clone();
        thread::spawn("log", Priority::Background, move || write_entries(&waiting, &limiter))?;
        Ok(log)
    }

    pub fn listener(&self) -> Arc<dyn Listener> {
        Arc::new(Self { subscriber: current_subscriber(), waiting: Arc::default(), ..self.clone() })
    }

    fn send_record(&self, event: &Event, news: News, limiter: &mut Limiter, now: Instant) {
        static HAS_NOTED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];
        // A note explains missing debug information. There is one for sites with a file and one for
        // sites without, and each is logged only once.
        let noted_site = event.stall.site.as_ref().filter(|_| event.stall.note.is_some());
        let is_stale = noted_site.is_some_and(|site| {
            HAS_NOTED[usize::from(site.file.is_some())].swap(true, Ordering::Relaxed)
        });
        let stall = if is_stale {
            Arc::new(Stall { note: None, ..(*event.stall).clone() })
        } else {
            event.stall.clone()
        };
        let record = text::record(&stall, news, event.site_totals);
        if !self.send(LogEntry::Stall(stall, record)) && news == News::First {
            limiter.suppress_admitted(&event.stall, now);
        }
    }

    fn send(&self, entry: LogEntry) -> bool {
        self.entries.try_send((entry, self.subscriber.clone())).is_ok()
    }
}

impl Listener for Log {
    fn on_stall(&self, event: &Event) {
        let (mut limiter, now) = (self.limiter.lock(), Instant::now());
        if let Some(news) = limiter.admit(&event.stall, now) {
            self.send_record(event, news, &mut limiter, now);
        }
        match limiter.is_waiting(&event.stall) {
            true => self.waiting.lock().insert(event.stall.id, event.clone()),
            false => self.waiting.lock().remove(&event.stall.id),
        };
    }

    fn on_lost(&self, count: u64) {
        self.limiter.lock().suppress_unknown(count, Instant::now());
        self.send(LogEntry::Suppressed);
    }

    fn flush(&self, flush: Flush) {
        if flush.is_last {
            let (mut limiter, now) = (self.limiter.lock(), Instant::now());
            for event in std::mem::take(&mut *self.waiting.lock()).into_values() {
                if let Some(news) = limiter.admit_early(&event.stall, now) {
                    self.send_record(&event, news, &mut limiter, now);
                }
            }
        }
        self.send(LogEntry::Flush(flush));
    }
}

fn write_entries(entries: &Receiver<(LogEntry, Option<Dispatch>)>, limiter: &Mutex<Limiter>) {
    let mut output = Output::default();
    let has_ongoing = || limiter.lock().has_ongoing();
    loop {
        let window_ends = limiter.lock().window_ends();
        let entry = match window_ends {
            Some(end) => entries.recv_timeout(end.saturating_duration_since(Instant::now())),
            None => entries.recv().map_err(RecvTimeoutError::from),
        };
        let entry = match entry {
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => None,
            Ok((entry, subscriber)) => {
                output.subscriber = subscriber;
                Some(entry)
            }
        };
        if let Some(LogEntry::Stall(stall, record)) = &entry {
            output.write(record, Some(stall.clone()), has_ongoing());
        }
        if matches!(entry, Some(LogEntry::Flush(_)))
            || window_ends.is_some_and(|end| end <= Instant::now())
        {
            let summary = limiter.lock().end_window();
            for (subject, count) in summary {
                let noun = if count == 1 { "stall" } else { "stalls" };
                let line = format!("suppressed {count} more {noun} {}", Plain(&subject));
                output.write(&line, None, has_ongoing());
            }
        }
    }
}

/// Logs a warning that is not about a stall. A writer that blocks does not hold the caller up.
pub fn warn(text: &str) {
    let (text, subscriber) = (text.to_owned(), current_subscriber());
    warning::write_aside(move || {
        warning::write(&text, subscriber.as_ref(), || output::emit(&text, None));
    });
}

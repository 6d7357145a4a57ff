//! A stack from every thread of the process.

use std::collections::HashMap;
use std::time::Duration;

use super::{RunningSampler, Sources, sample_blocked};
use crate::heartbeat::{Activity, Beat, Role, registry};
use crate::sys::procfs::{self, ThreadFiles};
use crate::sys::thread::{OUR_PREFIX, Tid};
use crate::watch::record::{Thread, ThreadState};
use crate::watch::unwind::{RawStack, Unwinder};

/// Threads in one dump.
const MAX_THREADS: usize = 16_384;
/// Running threads that are sampled at once.
const MAX_RUNNING: usize = 32;
/// A running thread is given this many looks, a millisecond or more apart, to yield a sample.
const LOOKS: usize = 100;

pub struct DumpedThread {
    pub thread: Thread,
    pub state: ThreadState,
    pub syscall: Option<String>,
    pub stack: Result<RawStack, String>,
}

struct Subject {
    files: std::sync::Arc<ThreadFiles>,
    dumped: DumpedThread,
    sampler: RunningSampler,
}

/// With `ours` false, the watch's own threads are left out. The calling thread always is.
pub fn dump(sources: &Sources, ours: bool) -> Vec<DumpedThread> {
    let watched = registry::all().into_iter().filter(|heartbeat| !heartbeat.is_retired());
    let mut watched: Vec<_> =
        watched.filter_map(|it| Some((it.thread()?, it.beat(), it))).collect();
    // A thread that has run loop 0 of several runtimes is shown as the one that it runs now.
    watched.sort_by_key(|(_, beat, heartbeat)| {
        (heartbeat.is_entered(), beat.activity != Activity::IDLE, beat.since)
    });
    let watched: HashMap<_, _> = watched.into_iter().map(|entry| (entry.0.tid, entry)).collect();
    let tids = procfs::threads().unwrap_or_else(|_| watched.keys().copied().collect());
    let mut subjects =
        tids.into_iter().take(MAX_THREADS).filter(|&tid| tid != Tid::current()).filter_map(|tid| {
            let known = watched.get(&tid);
            let files =
                known.map_or_else(|| ThreadFiles::on_demand(tid).into(), |known| known.0.clone());
            let name = files
                .status()
                .ok()
                .map(|status| status.name)
                .filter(|name| ours || !name.starts_with(OUR_PREFIX))?;
            let dumped = describe(
                tid,
                name,
                known.filter(|known| known.2.is_entered()).map(|known| (known.1, &known.2.role)),
            );
            Some(Subject { files, dumped, sampler: RunningSampler::new(tid) })
        });
    let (mut unwinder, mut done, mut running) = (Unwinder::new(), Vec::new(), Vec::new());
    for look in 1..=LOOKS {
        let mut earlier = std::mem::take(&mut running).into_iter();
        while let Some(mut subject) = earlier.next().or_else(|| subjects.next()) {
            let may_wait = look < LOOKS && running.len() < MAX_RUNNING;
            if subject.look(&mut unwinder, sources, may_wait) {
                done.push(subject.dumped)
            } else {
                running.push(subject)
            }
        }
        if running.is_empty() {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    done
}

fn describe(tid: Tid, name: String, watched: Option<(Beat, &Role)>) -> DumpedThread {
    let activity = watched.map(|(beat, _)| beat.activity);
    let handler =
        activity.filter(|&it| it != Activity::IDLE).map(|it| it.name().as_str().to_owned());
    DumpedThread {
        thread: Thread {
            tid: tid.0,
            name,
            loop_number: watched.and_then(|(_, role)| role.loop_number()),
            handler,
        },
        state: if activity == Some(Activity::IDLE) {
            ThreadState::Idle
        } else {
            ThreadState::Running
        },
        syscall: None,
        stack: Err(String::new()),
    }
}

impl Subject {
    /// Returns whether there is no more to learn.
    fn look(&mut self, unwinder: &mut Unwinder, sources: &Sources, may_wait: bool) -> bool {
        if let Some(sample) = self.sampler.collect(unwinder, u64::MAX, sources).pop() {
            self.dumped.stack = Ok(sample.stack);
            return true;
        }
        let Ok(status) = self.files.status() else {
            self.dumped.stack = Err("the thread has exited".to_owned());
            return true;
        };
        match sample_blocked(&self.files, unwinder, u64::MAX, None) {
            Ok(Some(sample)) if !sample.stack.places.is_empty() => {
                (self.dumped.syscall, self.dumped.stack) = (sample.wait.syscall, Ok(sample.stack));
            }
            Err(error) if !status.runnable => self.dumped.stack = Err(super::unreadable(&error)),
            _ => {
                if may_wait {
                    let cpu = self.files.tid.cpu_time().unwrap_or_default();
                    self.sampler.request(
                        Duration::from_micros(250),
                        cpu,
                        status.blocked_signals,
                        sources,
                    );
                }
                self.dumped.stack = Err(self.sampler.excuse());
                return !may_wait;
            }
        }
        if self.dumped.state != ThreadState::Idle {
            self.dumped.state = ThreadState::Blocked;
        }
        true
    }
}

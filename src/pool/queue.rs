//! The queue of jobs that have not started, oldest first.
//!
//! A key is *active* while one of its jobs is ready or running. Later jobs with that key wait
//! behind it, and become ready one at a time.

use std::collections::{BTreeMap, HashSet};

use crate::heartbeat::HandlerName;
use crate::runtime::task::Unstarted;
use crate::sys::clock::Stamp;

/// Jobs with equal keys run one at a time, in the order given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub u64);

/// Identifies a job within its pool. A sequence number is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobId {
    pub sequence: u64,
    pub key: Option<Key>,
}

/// A job that has not started.
pub struct QueuedJob {
    pub task: Unstarted,
    pub name: HandlerName,
    pub arrived: Stamp,
}

pub struct Queue<J> {
    ready: BTreeMap<u64, (Option<Key>, J)>,
    behind_keys: BTreeMap<(Key, u64), J>,
    active_keys: HashSet<Key, foldhash::fast::FixedState>,
    last_sequence: u64,
}

impl<J> Queue<J> {
    pub fn new() -> Self {
        Self {
            ready: BTreeMap::new(),
            behind_keys: BTreeMap::new(),
            active_keys: HashSet::default(),
            last_sequence: 0,
        }
    }

    /// Counts the jobs that need only a thread.
    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    /// Counts the jobs that wait for an earlier job with the same key.
    pub fn behind_keys(&self) -> usize {
        self.behind_keys.len()
    }

    pub fn len(&self) -> usize {
        self.ready() + self.behind_keys()
    }

    pub fn push(&mut self, key: Option<Key>, job: J) -> JobId {
        self.last_sequence += 1;
        match key {
            Some(key) if !self.active_keys.insert(key) => {
                drop(self.behind_keys.insert((key, self.last_sequence), job))
            }
            _ => drop(self.ready.insert(self.last_sequence, (key, job))),
        }
        JobId { sequence: self.last_sequence, key }
    }

    /// Gives an id to a job that skips the queue. No other job may be queued or running.
    pub fn bypass(&mut self, key: Option<Key>) -> JobId {
        self.last_sequence += 1;
        if let Some(key) = key {
            self.active_keys.insert(key);
        }
        JobId { sequence: self.last_sequence, key }
    }

    /// Takes the oldest ready job. Its key stays active until [`Self::release`].
    pub fn pop(&mut self) -> Option<(JobId, J)> {
        let (sequence, (key, job)) = self.ready.pop_first()?;
        Some((JobId { sequence, key }, job))
    }

    /// Records that a job has ended, which makes the next one with its key ready.
    pub fn release(&mut self, ended: JobId) {
        let Some(key) = ended.key else { return };
        match self.behind_keys.extract_if((key, 0)..=(key, u64::MAX), |_, _| true).next() {
            Some(((_, sequence), job)) => drop(self.ready.insert(sequence, (Some(key), job))),
            None => drop(self.active_keys.remove(&key)),
        }
    }

    /// Takes a job out, unless it has started.
    pub fn remove(&mut self, id: JobId) -> Option<J> {
        match self.ready.remove(&id.sequence) {
            Some((_, job)) => {
                self.release(id);
                Some(job)
            }
            None => self.behind_keys.remove(&(id.key?, id.sequence)),
        }
    }

    /// Takes every job out.
    pub fn drain(&mut self) -> Vec<J> {
        let mut jobs: Vec<J> = std::mem::take(&mut self.behind_keys).into_values().collect();
        while let Some((id, job)) = self.pop() {
            self.release(id);
            jobs.push(job);
        }
        jobs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: Option<Key> = Some(Key(1));

    #[test]
    fn a_key_holds_its_later_jobs_and_no_others() {
        let mut queue = Queue::new();
        for (key, job) in [(A, "a1"), (A, "a2"), (None, "free"), (Some(Key(2)), "b1")] {
            queue.push(key, job);
        }
        let started: Vec<_> = std::iter::from_fn(|| queue.pop()).collect();
        assert_eq!(started.iter().map(|it| it.1).collect::<Vec<_>>(), ["a1", "free", "b1"]);
        queue.release(started[2].0);
        assert_eq!(queue.ready(), 0);
        queue.release(started[0].0);
        let (last, job) = queue.pop().unwrap();
        queue.release(last);
        assert_eq!((job, queue.len(), queue.active_keys.len()), ("a2", 0, 0));
    }

    #[test]
    fn removing_a_job_passes_its_key_on() {
        let mut queue = Queue::new();
        let ids = [1, 2, 3].map(|job| queue.push(A, job));
        assert_eq!((queue.remove(ids[1]), queue.remove(ids[0])), (Some(2), Some(1)));
        assert_eq!(queue.pop(), Some((ids[2], 3)));
        assert_eq!(queue.remove(ids[2]), None);
    }

    #[test]
    fn draining_leaves_only_the_keys_of_running_jobs() {
        let mut queue = Queue::new();
        for key in [A, A, Some(Key(2)), Some(Key(2))] {
            queue.push(key, ());
        }
        queue.pop();
        assert_eq!((queue.drain().len(), queue.active_keys.len()), (3, 1));
    }
}
